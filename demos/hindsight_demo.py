"""Bit flipping, with and without hindsight relabelling. Needs the `torch` extra.

The reward says only whether all bits match the goal, which random play almost never finds.
"""

import argparse
import copy
import json

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr
from shmreplay.integrations.torch import to_tensors

GAMMA = 0.9


def reached(achieved: np.ndarray, desired: np.ndarray, extras=None) -> np.ndarray:
    return (achieved == desired).all(-1)


def reward(achieved: np.ndarray, desired: np.ndarray, extras=None) -> np.ndarray:
    return reached(achieved, desired) - 1.0


class BitFlipping(gym.Env):
    def __init__(self, bits: int) -> None:
        row = gym.spaces.MultiBinary(bits)
        self.observation_space = gym.spaces.Dict(achieved_goal=row, desired_goal=row)
        self.action_space, self.bits = gym.spaces.Discrete(bits), bits

    def observe(self) -> dict:
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(0, 2, (2, self.bits), np.int8)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        pair = self.state, self.goal
        return self.observe(), reward(*pair), reached(*pair), self.steps == self.bits, {}


def q_values(net: nn.Module, obs: dict) -> torch.Tensor:
    return net(torch.cat([obs["achieved_goal"], obs["desired_goal"]], -1) * 2.0 - 1)


def train(bits: int, hindsight: sr.Hindsight | None, rounds: int, seed: int) -> float:
    """Return the greedy policy's success rate."""
    torch.manual_seed(seed)
    env, random = BitFlipping(bits), np.random.default_rng(seed)
    net = nn.Sequential(nn.Linear(2 * bits, 256), nn.ReLU(), nn.Linear(256, bits))
    optimizer, success = torch.optim.Adam(net.parameters(), 1e-3), 0.0
    env.reset(seed=seed)

    @torch.no_grad()
    def greedy(obs: dict) -> int:
        return int(q_values(net, to_tensors(obs)).argmax())

    def explore(obs: dict) -> int:
        return int(random.integers(bits)) if random.random() < 0.2 else greedy(obs)

    with sr.ReplayBuffer.from_env(env, 200_000, seed=seed) as buffer, buffer.writer() as writer:
        for number in range(1, rounds + 1):
            for episode in sr.collect(env, explore, episodes=16):
                writer.add_episode(episode)
            target = copy.deepcopy(net)
            for _ in range(40):
                batch = to_tensors(buffer.sample(128, gamma=GAMMA, hindsight=hindsight))
                future = q_values(target, batch["next_obs"]).detach().amax(1).clamp(max=0)
                q = q_values(net, batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
                optimizer.zero_grad()
                (q - batch["reward"] - batch["discount"] * future).square().mean().backward()
                optimizer.step()
            if number % 20 == 0 or number == rounds:
                played = sr.collect(env, greedy, episodes=200)
                success = float(np.mean([episode.terminated for episode in played]))
                print(f"  {16 * number:5,} episodes  success {success:.0%}")
                if success >= 0.95:
                    break
    return success


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--bits", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=300, help="of 16 episodes and 40 updates")
    parser.add_argument("--strategy", choices=["future", "final"], default="future")
    parser.add_argument("--seed", type=int, default=0)
    args, results = parser.parse_args(), {}
    torch.set_num_threads(1)
    relabelling = sr.Hindsight(reward, strategy=args.strategy, terminated_fn=reached)
    for name, hindsight in (("hindsight", relabelling), ("plain", None)):
        print(f"{name} replay, {args.bits} bits")
        results[name] = train(args.bits, hindsight, args.rounds, args.seed)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
