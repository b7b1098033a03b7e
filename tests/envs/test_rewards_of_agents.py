"""An agent's stored rewards sum to its pay since its first action, or a warning says so."""

import collections
import warnings

import numpy as np
import pytest
from gymnasium import spaces

from shmreplay.errors import ShmReplayWarning
from tests.helpers.support import contents, need

pettingzoo = need("pettingzoo")
from shmreplay.integrations.pettingzoo import ParallelWriteToBuffer  # noqa: E402

AGENTS = range(3)

#: For one step: who is given an action, who is paid what, who ends, and who is listed afterwards.
Line = collections.namedtuple("Line", "acting rewards ending listed")


class Scripted(pettingzoo.ParallelEnv):
    """Each agent sees its own number."""

    possible_agents, metadata = list(AGENTS), {}

    def __init__(self, first, script):
        self.first, self.script = first, script

    def observation_space(self, agent):
        return spaces.Discrete(3)

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.agents, self.lines = list(self.first), iter(self.script)
        return {agent: agent for agent in AGENTS}, {}

    def step(self, actions):
        line = next(self.lines)
        self.agents = list(line.listed)
        terminated = {agent: agent in line.ending for agent in AGENTS}
        return {agent: agent for agent in AGENTS}, line.rewards, terminated, {}, {}


def play(buffer, first, script):
    """Returns each agent's stored sum, what it was paid since its first action, and any warning."""
    paid, acted = [0] * 3, set()
    buffer.clear()
    with (
        ParallelWriteToBuffer(Scripted(first, script), buffer) as env,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", ShmReplayWarning)
        env.reset()
        for line in script:
            env.step(dict.fromkeys(line.acting, 0))
            acted.update(line.acting)
            for agent in acted:
                paid[agent] += line.rewards.get(agent, 0)
    rows = contents(buffer)
    sums = [rows["reward"][rows["obs"] == agent].sum() for agent in AGENTS]
    return sums, paid, [str(warning.message) for warning in caught]


@pytest.fixture
def buffer(make):
    return make(999, spaces.Discrete(3), spaces.Discrete(3))


def test_a_reward_between_two_spells_is_said_aloud(buffer):
    script = [
        Line([0, 1], {0: 1, 1: 0}, [], [1]),
        Line([1], {0: 5, 1: 0}, [], [0, 1]),
        Line([0, 1], {0: 1, 1: 0}, [0, 1], []),
    ]
    sums, paid, (message,) = play(buffer, [0, 1], script)
    assert (sums[0], paid[0]) == (2, 7) and "0 got 5" in message and "keep each agent" in message


def test_the_last_reward_of_an_env_that_lists_only_the_mover_is_said_aloud(buffer):
    script = [Line([0], {0: 0, 1: 0}, [], [1]), Line([1], {0: -1, 1: 1}, [0, 1], [])]
    (message,) = play(buffer, [0], script)[2]
    assert "0 got -1" in message and "AECWriteToBuffer" in message


def random_script(random):
    def some(agents, chance):
        return [agent for agent in agents if random.random() < chance]

    first = listed = some(AGENTS, 0.8)
    script, paid_while_away = [], random.choice([0, 0.1, 0.5])
    for _ in range(random.integers(1, 9)):
        acting = some(listed, 0.95)
        rewards = dict.fromkeys(some(AGENTS, 0.5), 0)
        for agent in acting + some(AGENTS, paid_while_away):
            rewards[agent] = int(random.integers(1, 9))
        ending = some(AGENTS, 0.15)
        listed = [a for a in some(AGENTS, 0.8) if a not in ending or random.random() < 0.2]
        script.append(Line(acting, rewards, ending, listed))
    return first, script


def test_random_scripts_of_joining_leaving_and_ending(buffer):
    random, outcomes = np.random.default_rng(0), collections.Counter()
    for _ in range(300):
        first, script = random_script(random)
        sums, paid, messages = play(buffer, first, script)
        assert len(messages) == (sums != paid), (first, script)
        assert all("do not sum" in message for message in messages)
        outcomes[sums == paid] += 1
    assert min(outcomes[True], outcomes[False]) > 60
