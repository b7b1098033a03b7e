"""Envs with the habits of real ones: they edit actions, reuse arrays, and declare nothing."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

NUMBER = spaces.Box(-99, 99, (1,), np.float32)


class Counter(gym.Env):
    """Counts 0, 1, 2, 3 in one array, and doubles each action in place."""

    observation_space = action_space = NUMBER

    def __init__(self):
        self.state = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        action *= 2
        self.state += 1
        return self.state, 1.0, bool(self.state[0] == 3), False, {}


class Speller(gym.Env):
    """Spells "abcd". Its observations are the word so far, a mark for each letter, and a count."""

    observation_space = spaces.Dict(
        word=spaces.Text(4, min_length=0, charset="abcd"),
        marks=spaces.Sequence(spaces.Box(0, 9, (2,), np.int8), stack=True),
        count=spaces.Discrete(5),
    )
    action_space = spaces.Text(1, charset="abcd")

    @staticmethod
    def policy(obs):
        letters = np.array(list("abcda"))[obs["count"]].tolist()
        return tuple(letters) if isinstance(letters, list) else letters

    def observe(self):
        marks = np.full((len(self.word), 2), len(self.word), np.int8)
        return {"word": self.word, "marks": marks, "count": len(self.word)}

    def reset(self, *, seed=None, options=None):
        self.word = ""
        return self.observe(), {}

    def step(self, action):
        self.word += action
        return self.observe(), 1.0, len(self.word) == 4, False, {}


def check_spelling(batch):
    """Returns each step's place in its episode."""
    places = batch["obs"]["count"].tolist()
    for side, counts in (("obs", places), ("next_obs", [place + 1 for place in places])):
        assert list(batch[side]["word"]) == ["abcd"[:count] for count in counts]
        assert [marks.tolist() for marks in batch[side]["marks"]] == [[[n, n]] * n for n in counts]
    assert list(batch["action"]) == ["abcd"[place] for place in places]
    return places


class Simulator:
    """Two counters in a vector env that derives from nothing and declares no mode.

    `report` makes the infos from the final observations; `cast` gives each array its type.
    """

    num_envs, single_observation_space, single_action_space = 2, NUMBER, NUMBER

    def __init__(self, same_step=True, report=lambda final: {}, cast=np.copy, reward=1.0):
        self.same_step, self.report, self.cast, self.reward = same_step, report, cast, reward

    def reset(self, *, seed=None, options=None):
        self.state = np.float32([[0], [0]])
        return self.cast(self.state), {}

    def step(self, actions):
        actions *= 2
        resetting = self.state[:, 0] == 3
        self.state = np.where(resetting[:, None], 0, self.state + 1)
        ended, infos = self.state[:, 0] == 3, {}
        if self.same_step and ended.any():
            infos, self.state = self.report(self.cast(self.state)), 0 * self.state
        results = self.state, self.reward * ~resetting, ended, np.zeros(2, bool)
        return *map(self.cast, results), infos

    def close(self):
        pass


def run_by_hand(envs, writer, steps, actions, change=lambda obs, t: obs, shift=0):
    """The loop of docs/writing.md, with a user's own changes to observations and rewards."""
    obs, _ = envs.reset(seed=0)
    for t in range(steps):
        next_obs, rewards, terminated, truncated, infos = envs.step(actions())
        step = change(obs, t), actions(), rewards + shift, change(next_obs, t)
        writer.add_step(*step, terminated, truncated, infos)
        obs = next_obs
