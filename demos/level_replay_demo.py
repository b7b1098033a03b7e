"""Prioritized level replay: keep the levels that surprise the agent most, and play them again.

A level is a corridor of rooms. Each room has a sign, which says which of its doors leads on, and a
wrong door ends the episode. A few signs are common and most are rare. New levels therefore soon
teach little, while a level that went wrong still has a lesson in it.

The demo trains one agent with level replay and one on new levels only, for each seed.
"""

import argparse

import numpy as np

import shmreplay as sr

ROOMS, DOORS, SIGNS = 10, 12, 2000
LEVELS_KEPT = 100
FIELDS = {"signs": np.dtype((np.int64, ROOMS)), "score": np.float32}


class World:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.right_door = self.random.integers(DOORS, size=SIGNS)

    def new_levels(self, count):
        return self.random.zipf(1.8, (count, ROOMS)) % SIGNS


class Agent:
    """It learns the value of each door under each sign, and starts out hopeful about all."""

    def __init__(self):
        self.values = np.full((SIGNS, DOORS), 0.5)

    def play(self, world, signs):
        """Learn from one episode, and return its largest error as the level's score."""
        score = 0.0
        for sign in signs:
            door = self.values[sign].argmax()
            leads_on = door == world.right_door[sign]
            error = leads_on - self.values[sign, door]
            self.values[sign, door] += error
            score = max(score, abs(error))
            if not leads_on:
                break
        return score

    def share_solved(self, world, levels):
        knows = self.values.argmax(1) == world.right_door
        return knows[levels].all(1).mean()


def train_on_new_levels(world, episodes, seed):
    agent = Agent()
    for signs in world.new_levels(episodes):
        agent.play(world, signs)
    return agent


def train_with_level_replay(world, episodes, seed):
    agent = Agent()
    options = {"eviction": "lowest", "rank": "score", "rewritable": ["score"], "alpha": 1}
    with sr.Table(LEVELS_KEPT, FIELDS, seed=seed, **options) as levels, levels.writer() as writer:
        for new_signs in world.new_levels(episodes):
            if len(levels) and world.random.random() < 0.5:
                old = levels.sample(1)
                score = agent.play(world, old["signs"][0])
                levels.update(old["ids"], {"score": [score]})
                levels.update_priorities(old["ids"], score + 1e-3)
            else:
                score = agent.play(world, new_signs)
                writer.add({"signs": new_signs, "score": score}, priority=score + 1e-3)
    return agent


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--episodes", type=int, default=6000, help="for each agent")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    print("share of 100,000 new levels that each agent fails")
    for seed in range(args.seeds):
        failed = []
        for train in (train_with_level_replay, train_on_new_levels):
            world = World(seed)
            unseen = world.new_levels(100_000)
            failed.append(1 - train(world, args.episodes, seed).share_solved(world, unseen))
        print(f"seed {seed}: level replay {failed[0]:.1%}, uniform {failed[1]:.1%}")


if __name__ == "__main__":
    main()
