"""Games whose agents take turns, against what a plain loop sees."""

import collections
import functools
import importlib

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._base.tree import tree_leaves, tree_take
from shmreplay.errors import InputError, ShmReplayWarning
from tests.helpers.support import contents, need, until

pettingzoo = need("pettingzoo")
need("pygame")
from shmreplay.integrations.pettingzoo import AECWriteToBuffer, ParallelWriteToBuffer  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

GAMES = [
    "pettingzoo.classic.tictactoe_v3",
    "pettingzoo.classic.connect_four_v3",
    "pettingzoo.classic.rps_v2",
    pytest.param("pettingzoo.classic.go_v6", marks=pytest.mark.slow),
    pytest.param("mpe2.simple_spread_v4", marks=pytest.mark.slow),
]


def tictactoe():
    return importlib.import_module(GAMES[0]).env()


def choose(obs, random):
    if isinstance(obs, dict):
        return int(random.choice(np.flatnonzero(obs["action_mask"])))
    return int(random.integers(3))


def flat(step):
    step = tuple(dict(sorted(part.items())) if isinstance(part, dict) else part for part in step)
    return np.concatenate([np.float32(leaf).ravel() for leaf in tree_leaves(step)]).tolist()


def stored(buffer):
    held = tuple(contents(buffer).values())[:6]
    return [flat(tree_take(held, row)) for row in range(len(buffer))]


def play(env, seed):
    """PettingZoo's own loop. Returns the steps, and each agent's return, summed move by move."""
    random, moves, steps = np.random.default_rng(seed), {}, []
    returns = collections.Counter()
    env.reset(seed=seed)
    for agent in env.agent_iter():
        obs, reward, terminated, truncated, _ = env.last()
        if agent in moves:
            steps.append(flat((*moves[agent], reward, obs, terminated, truncated)))
        if terminated or truncated:
            env.step(None)
            continue
        moves[agent] = obs, choose(obs, random)
        env.step(moves[agent][1])
        for mover in moves:
            returns[mover] += env.rewards[mover]
    return steps, returns


@pytest.mark.parametrize("game", GAMES)
def test_the_wrapper_stores_what_a_plain_loop_sees(game):
    options = {"board_size": 5} if "go_" in game else {}
    make_env = functools.partial(need(game).env, **options)
    with (
        sr.ReplayBuffer.from_env(make_env(), 999, seed=0) as buffer,
        AECWriteToBuffer(make_env(), buffer) as env,
    ):
        for seed in range(3):
            buffer.clear()
            steps, returns = play(make_env(), seed)
            play(env, seed)
            assert stored(buffer) == steps
            totals = {episode.total_reward for episode in buffer.sample_episodes(60)}
            assert sorted(totals) == pytest.approx(sorted(set(returns.values())), 1e-5)
        assert not buffer.stats()["broken_links"]


@pytest.mark.parametrize("then", ["reset", "close"])
def test_a_loop_that_stops_at_the_first_end_loses_no_reward(then):
    with sr.ReplayBuffer.from_env(tictactoe(), 99) as buffer:
        env = AECWriteToBuffer(tictactoe(), buffer)
        env.reset()
        for action in (0, 3, 1, 4, 2):
            env.step(action)
        getattr(env, then)()
        rows = contents(buffer)
        assert rows["action"].tolist() == [0, 3, 1, 4, 2]
        assert rows["reward"].tolist() == [0, 0, 0, -1, 1]
        assert rows["terminated"].tolist() == [False] * 3 + [True] * 2
        env.close()


def test_an_illegal_move_ends_the_game():
    with (
        sr.ReplayBuffer.from_env(tictactoe(), 99) as buffer,
        AECWriteToBuffer(tictactoe(), buffer) as env,
    ):
        env.reset()
        for action in (4, 4, None, None):
            env.step(action)
        rows = contents(buffer)
        assert sorted(rows["reward"]) == [-1, 0] and rows["terminated"].all() and not env.agents


class Relay(pettingzoo.AECEnv):
    """Three agents take turns, and each move pays all of them 1. "b" ends at move 5, the rest at 9.

    It reuses its array and its infos. With `rude`, it removes "b" without a flag or a last turn.
    """

    possible_agents, metadata = ("a", "b", "c"), {}

    def __init__(self, rude=False):
        self.rude, self.clock = rude, np.zeros(1, np.int64)

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,), np.int64)

    def action_space(self, agent):
        return spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list(self.possible_agents), "a"
        self.clock[0] = 0
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {"clock": self.clock} for agent in self.agents}

    def observe(self, agent):
        return self.clock

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.clock += 1
        self._cumulative_rewards[mover] = 0
        self.rewards = dict.fromkeys(self.agents, 1)
        self._accumulate_rewards()
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        if self.clock == 5 and self.rude:
            self.agents.remove("b")
        elif self.clock == 5:
            self.terminations["b"] = True
        elif self.clock == 9:
            self.terminations = dict.fromkeys(self.agents, True)
        self._deads_step_first()


#: The clock at each move and at the next turn or the end, in the order of the rows.
RELAY = [(0, 3), (1, 4), (4, 5), (2, 5), (3, 6), (5, 7), (6, 8), (8, 9), (7, 9)]


def spans(rows):
    assert (rows["reward"] == rows["next_obs"][:, 0] - rows["obs"][:, 0]).all()
    assert (rows["action"] == rows["obs"][:, 0]).all()
    return list(zip(rows["obs"][:, 0].tolist(), rows["next_obs"][:, 0].tolist(), strict=True))


def relay(env, turns=99):
    env.reset()
    for _ in env.agent_iter(turns):
        obs, _, terminated, _, _ = env.last()
        env.step(None if terminated else obs[0])


def test_a_step_has_the_reward_between_two_turns_and_none_from_before_the_first():
    with (
        sr.ReplayBuffer.from_env(Relay(), 99, extras={"clock": int}) as buffer,
        AECWriteToBuffer(Relay(), buffer) as env,
    ):
        relay(env)
        rows = contents(buffer)
        assert spans(rows) == RELAY and (rows["extras"]["clock"] == rows["next_obs"][:, 0]).all()


def test_a_reward_that_a_reset_or_a_removal_drops_is_said_aloud():
    with sr.ReplayBuffer.from_env(Relay(), 99) as buffer:
        with AECWriteToBuffer(Relay(), buffer) as env:
            relay(env, 4)
            with pytest.warns(ShmReplayWarning, match="do not sum.*truncate"):
                relay(env)
        assert spans(contents(buffer)) == RELAY[:2] + RELAY and not buffer.stats()["broken_links"]
        buffer.clear()
        with (
            AECWriteToBuffer(Relay(rude=True), buffer) as env,
            pytest.warns(ShmReplayWarning, match="'b' has no further turn"),
        ):
            relay(env)
        assert spans(contents(buffer)) == [span for span in RELAY if span != (4, 5)]


def test_a_move_has_the_observation_that_its_caller_saw():
    class Noisy(Relay):
        looks = 0

        def observe(self, agent):
            self.looks += 1
            return np.array([self.looks % 10])

    with sr.ReplayBuffer.from_env(Noisy(), 99) as buffer, AECWriteToBuffer(Noisy(), buffer) as env:
        relay(env)
        rows = contents(buffer)
        assert len(buffer) == 9 and (rows["action"] == rows["obs"][:, 0]).all()


def test_a_pool_plays_tictactoe():
    def make_policy(worker):
        random = np.random.default_rng(worker.seed)

        def policy(obs):
            ((mover, seen),) = obs.items()
            action = choose(seen, random)
            return {mover: action}, {mover: {"action": action, "player": int(mover[-1])}}

        return policy

    extras = {"action": int, "player": int}
    with sr.ReplayBuffer.from_env(tictactoe(), 200_000, extras=extras) as buffer:
        with sr.RolloutPool(buffer, tictactoe, make_policy, seed=0) as pool:
            until(lambda: pool.check() or len(buffer) > 200)
            with pytest.raises(InputError, match="run is refused.*take turns"):
                pool.run(1)
        rows, reports = tree_take(contents(buffer), slice(200)), pool.episodes()
    assert (rows["extras"]["action"] == rows["action"]).all()
    assert rows["obs"]["action_mask"][np.arange(200), rows["action"]].all()

    # Play the same games again in a plain loop. A game's last two rows end it.
    ends = np.flatnonzero(rows["terminated"])[1::2] + 1
    assert len(ends) > 20
    for number, game in enumerate(np.split(np.arange(200), ends)[:-1]):
        env, returns = tictactoe(), collections.Counter()
        env.reset()
        for row in sorted(game, key=lambda row: rows["obs"]["observation"][row].sum()):
            assert env.agent_selection == f"player_{rows['extras']['player'][row]}"
            assert (env.last()[0]["observation"] == rows["obs"]["observation"][row]).all()
            env.step(rows["action"][row])
            returns.update(env.rewards)
        assert {r.agent: r.total_reward for r in reports[2 * number :][:2]} == dict(returns)
        for player in (1, 2):
            own = game[rows["extras"]["player"][game] == player]
            assert rows["reward"][own].sum() == returns[f"player_{player}"]


@pytest.mark.slow
def test_a_pool_steps_the_agents_that_have_ended_and_reports_each():
    class Policy:
        games = 0

        def reset(self):
            self.games += 1

        def __call__(self, obs):
            actions = {mover: seen[0] for mover, seen in obs.items()}
            return actions, {mover: {"game": self.games} for mover in obs}

    with sr.ReplayBuffer.from_env(Relay(), 10**6, extras={"game": int}) as buffer:
        with sr.RolloutPool(buffer, Relay, lambda _: Policy(), info_keys=["clock"]) as pool:
            until(lambda: pool.check() or len(buffer) > 18)
        rows = tree_take(contents(buffer), slice(18))
        reports = [(r.agent, r.total_reward, r.length, r.info["clock"]) for r in pool.episodes()]
    assert spans(rows) == RELAY * 2 and rows["extras"]["game"].tolist() == [1] * 9 + [2] * 9
    assert reports[:6] == [("b", 4, 2, 5), ("a", 9, 4, 9), ("c", 7, 3, 9)] * 2


def test_a_game_presented_as_parallel_keeps_the_losers_reward():
    def converted():
        return pettingzoo.utils.conversions.turn_based_aec_to_parallel(tictactoe())

    wrapped = pettingzoo.utils.BaseParallelWrapper(converted())
    with (
        sr.ReplayBuffer.from_env(wrapped, 99) as buffer,
        ParallelWriteToBuffer(wrapped, buffer) as env,
    ):
        env.reset()
        for turn, action in enumerate((0, 3, 1, 4, 2)):
            env.step({f"player_{turn % 2 + 1}": action})
        rows = contents(buffer)
        assert rows["action"].tolist() == [0, 3, 1, 4, 2] and not buffer.stats()["broken_links"]
        assert rows["reward"].tolist() == [0, 0, 0, -1, 1] and rows["terminated"].sum() == 2
        assert {(len(e), e.total_reward) for e in buffer.sample_episodes(60)} == {(3, 1), (2, -1)}

        buffer.clear()
        env.reset()
        for action in (0, 3, 1, 4, 2):  # with an action for each agent, each has a row
            env.step(dict.fromkeys(env.agents, action))
        assert contents(buffer)["reward"].tolist() == [0] * 8 + [1, -1]


def test_each_wrapper_names_the_other():
    with sr.ReplayBuffer.from_env(Relay(), 9) as buffer:
        with pytest.raises(InputError, match="Use AECWriteToBuffer"):
            ParallelWriteToBuffer(Relay(), buffer)
        with pytest.raises(InputError, match="ParallelWriteToBuffer"):
            AECWriteToBuffer(need("mpe2.simple_spread_v4").parallel_env(), buffer)
