import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.support import assert_same, contents, need

pettingzoo, supersuit = need("pettingzoo"), need("supersuit")
spread, adversary = need("mpe2.simple_spread_v4"), need("mpe2.simple_adversary_v3")
from shmreplay.integrations.pettingzoo import ParallelWriteToBuffer  # noqa: E402

#: For each agent, the spans of the clock in which it acts.
LIVES = {"ann": [(0, 9)], "bo": [(0, 2), (4, 7)], "cy": [(3, 9)]}


class Shifts(pettingzoo.ParallelEnv):
    """Agents join, die and come back. Each sees its number and the clock, in an array it reuses."""

    possible_agents, metadata = list(LIVES), {}

    def __init__(self, final_obs=True, keeps_listed=False):
        self.final_obs, self.keeps_listed = final_obs, keeps_listed

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,), np.int64)

    def action_space(self, agent):
        return spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        self.clock, self.agents = -1, []
        self.arrays = {agent: np.array([n, 0]) for n, agent in enumerate(LIVES)}
        return self.step({})[0], {}

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        self.clock += 1
        alive = [a for a, spans in LIVES.items() if any(s <= self.clock < e for s, e in spans)]
        present = sorted({*self.agents, *alive})
        self.agents = present if self.keeps_listed else alive
        for array in self.arrays.values():
            array[1] = self.clock
        dead = {agent: agent not in alive for agent in present}
        obs = {a: self.arrays[a] for a in present if self.final_obs or a in alive}
        infos = {agent: {"clock": self.clock} for agent in present}
        return obs, dict.fromkeys(present, 1), dead, dict.fromkeys(present, False), infos


def by_clock(obs):
    return {agent: seen[1] for agent, seen in obs.items()}


def lives_in(buffer):
    lives = set()
    for episode in buffer.sample_episodes(200):
        agent, start = episode.observations[0]
        clock = start + np.arange(len(episode))
        assert (episode.actions == clock).all() and (episode.extras["clock"] == clock + 1).all()
        lives.add((list(LIVES)[agent], start, start + len(episode)))
    return lives


EXPECTED = {(agent, *span) for agent, spans in LIVES.items() for span in spans}


@pytest.mark.filterwarnings("ignore:the env gives an agent")
@pytest.mark.parametrize("habit", [{}, {"final_obs": False}, {"keeps_listed": True}], ids=str)
def test_agents_join_die_and_come_back(habit):
    with (
        sr.ReplayBuffer.from_env(Shifts(), 99, extras={"clock": int}, seed=0) as buffer,
        ParallelWriteToBuffer(Shifts(**habit), buffer) as env,
    ):
        for steps in (9, 1, 9):
            obs, _ = env.reset()
            for _ in range(steps):
                obs, *_ = env.step(by_clock({agent: obs[agent] for agent in env.agents}))
        assert lives_in(buffer) == EXPECTED
        assert (len(buffer), buffer.stats()["broken_links"]) == (2 * 20 + 2, 0)


def test_a_pool_of_agents():
    options = {"workers": 2, "info_keys": ["clock"], "paused": True}
    with (
        sr.ReplayBuffer.from_env(Shifts(), 999, extras={"clock": int}, seed=0) as buffer,
        sr.RolloutPool(buffer, Shifts, lambda _: by_clock, **options) as pool,
    ):
        ids = pool.run(18)
        acting = [
            [any(s <= t % 9 < e for s, e in spans) for t in range(18)] for spans in LIVES.values()
        ]
        assert (ids >= 0).tolist() == acting * 2 and lives_in(buffer) == EXPECTED
        reports = [(r.agent, r.info["clock"] - r.length, r.info["clock"]) for r in pool.episodes()]
        assert sorted(reports) == sorted([*EXPECTED] * 4)


@pytest.mark.slow
def test_a_pool_on_mpe2_with_each_agents_extras():
    def make_policy(worker):
        return lambda obs: (
            {agent: worker.action_space.sample() for agent in obs},
            {agent: {"number": int(agent[-1])} for agent in obs},
        )

    with (
        sr.ReplayBuffer.from_env(spread.parallel_env(), 999, extras={"number": int}) as buffer,
        sr.RolloutPool(buffer, spread.parallel_env, make_policy, paused=True) as pool,
    ):
        batch = buffer.get(pool.run(50))
        assert (batch["extras"]["number"].T == [0, 1, 2]).all() and batch["truncated"][:, 24].all()
        assert_same(batch["obs"][:, 1:25], batch["next_obs"][:, :24])
        totals = [report.total_reward for report in pool.episodes()]
        assert totals == pytest.approx(batch["reward"].reshape(3, 2, 25).sum(2).T.ravel(), 1e-5)


@pytest.mark.slow
def test_what_is_refused_has_its_remedy():
    with pytest.raises(sr.errors.InputError, match="differ.*supersuit.pad_observations_v0"):
        sr.ReplayBuffer.from_env(adversary.parallel_env(), 9)
    with pytest.raises(sr.errors.InputError, match="differ.*supersuit.pad_observations_v0"):
        sr.ReplayBuffer.from_env(adversary.env(), 9)
    padded = supersuit.pad_observations_v0(adversary.parallel_env())
    with sr.ReplayBuffer.from_env(padded, 9) as buffer:
        for use in (WriteToBuffer, lambda env, _: sr.collect(env, by_clock, steps=1)):
            with pytest.raises(sr.errors.InputError, match="ParallelWriteToBuffer"):
                use(padded, buffer)
        with (
            sr.RolloutPool(buffer, lambda: padded, lambda _: lambda obs: {}) as pool,
            pytest.raises(sr.errors.InputError, match="no action for"),
        ):
            pool.run(1)


@pytest.mark.slow
def test_extras_that_are_not_by_agent_are_refused():
    def policy(obs):
        return by_clock(obs), {"value": dict.fromkeys(obs, 7)}

    with (
        sr.ReplayBuffer.from_env(
            Shifts(), 9, extras={"value": int}, rewritable=["extras"]
        ) as buffer,
        sr.RolloutPool(buffer, Shifts, lambda _: policy, paused=True) as pool,
        pytest.raises(sr.errors.InputError, match="agent: {name: value"),
    ):
        pool.run(1)


def test_an_info_that_supersuits_resets_overwrite_is_refused():
    class Informative(pettingzoo.utils.BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            return self.env.reset(seed)[0], {agent: {"score": 0} for agent in self.env.agents}

    envs = supersuit.pettingzoo_env_to_vec_env_v1(Informative(spread.parallel_env()))
    with (
        sr.ReplayBuffer.from_env(envs, 9, extras={"score": int}) as buffer,
        pytest.raises(sr.errors.InputError, match="overwrites .'score'"),
    ):
        VectorWriteToBuffer(envs, buffer).reset()


def vectorized(copies):
    envs = supersuit.pettingzoo_env_to_vec_env_v1(spread.parallel_env(max_cycles=5))
    return supersuit.concat_vec_envs_v1(envs, copies) if copies else envs


@pytest.mark.slow
@pytest.mark.parametrize("copies", [0, 2])
def test_supersuits_vector_envs_give_the_rows_of_the_env_itself(copies):
    env = spread.parallel_env(max_cycles=5)
    with (
        sr.ReplayBuffer.from_env(env, 99) as direct,
        sr.ReplayBuffer.from_env(vectorized(copies), 99) as buffer,
    ):
        env, envs = (
            ParallelWriteToBuffer(env, direct),
            VectorWriteToBuffer(vectorized(copies), buffer),
        )
        env.reset(seed=0), envs.reset(seed=0)
        for t in range(12):
            env.step(dict.fromkeys(env.agents, t % 5)), envs.step(np.full(envs.num_envs, t % 5))
            if not env.agents:
                env.reset()
        first_copy = np.arange(12 * envs.num_envs).reshape(12, -1)[:, :3].ravel()
        assert_same({k: v[first_copy] for k, v in contents(buffer).items()}, contents(direct))
        with sr.RolloutPool(
            buffer,
            lambda: vectorized(copies),
            lambda _: lambda obs: np.zeros(len(obs), int),
            paused=True,
        ) as pool:
            assert buffer.get(pool.run(10))["truncated"][:, [4, 9]].all()
            assert [report.length for report in pool.episodes()] == [5] * 2 * envs.num_envs
