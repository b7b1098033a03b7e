"""Infos in any form give the right result or a clear error."""

import types

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay.errors import InputError
from shmreplay.integrations.gymnasium import VectorWriteToBuffer, WriteToBuffer
from tests.helpers.envs import NUMBER, Counter
from tests.helpers.support import contents, need


def objects(items):
    array = np.empty(len(items), object)
    for row, item in enumerate(items):
        array[row] = item
    return array


class Counters(gym.vector.VectorEnv):
    """Three counters to 3, out of step. `form` makes its infos from the counts and the ends."""

    num_envs, single_observation_space, single_action_space = 3, NUMBER, NUMBER

    def __init__(self, form, mode="SameStep"):
        self.form, self.autoreset_mode = form, mode

    def reset(self, *, seed=None, options=None):
        self.counts = np.float32([0, 1, 2])
        return self.counts[:, None], None

    def step(self, actions):
        reached = self.counts + 1
        self.counts, ended = reached % 3, reached == 3
        infos = self.form(reached, ended)
        return self.counts[:, None], np.ones(3), ended, np.zeros(3, bool), infos


def by_row(counts, ended):
    return [
        {"count": 0, "final_info": {"count": n}, "final_obs": [n]} if end else {"count": n}
        for n, end in zip(counts, ended, strict=True)
    ]


def columns(counts, ended):
    return {"count": counts, "final_obs": counts[:, None]}


def with_tensors(counts, ended):
    tensor = need("torch").tensor
    finals = {"final_observation": tensor(counts[:, None]), "_final_observation": tensor(ended)}
    last = {
        "final_info": {"count": tensor(counts), "fps": tensor(60)},
        "_final_info": tensor(ended),
    }
    return {"count": tensor(counts % 3)} | finals | last


GOOD = {
    "a list": by_row,
    "a tuple": lambda *step: tuple(by_row(*step)),
    "an array of dicts": lambda *step: objects(by_row(*step)),
    "columns": columns,
    "a mapping": lambda *step: types.MappingProxyType(columns(*step)),
    "one mask for all": lambda *step: columns(*step) | {"_count": True, "_final_obs": np.True_},
    "masks of None": lambda *step: columns(*step) | {"_count": None, "final_info": None},
    "finals by row number": lambda counts, ended: {
        "count": counts,
        "final_obs": {row: [3] for row in np.flatnonzero(ended)},
    },
    "Gymnasium 0.29": lambda counts, ended: {
        "count": counts % 3,
        "final_observation": objects([[3] if end else None for end in ended]),
        "final_info": objects([{"count": 3} if end else None for end in ended]),
    },
    "figures of the whole env": lambda counts, ended: (
        columns(counts, ended) | {"final_info": {"log": np.zeros(1), "name": "x", "all": []}}
    ),
    "tensors": pytest.param(with_tensors, marks=pytest.mark.slow),
}

BAD = {
    "None": (lambda *_: None, "extras.count: missing"),
    "an empty list": (lambda *_: [], "extras.count: missing"),
    "a list of None": (lambda *_: [None] * 3, "extras.count: missing"),
    "text": (lambda *_: "done", "infos: expected a dict, got str"),
    "a list of numbers": (lambda counts, _: list(counts), r"infos\[0\]: expected a dict"),
    "a short list": (lambda *step: by_row(*step)[:2], "each of 3 rows, got 2"),
    "a short column": (lambda *step: columns(*step) | {"count": [1, 2]}, "extras.count"),
    "a short mask": (lambda *step: columns(*step) | {"_count": [True] * 2}, "infos._count"),
    "a final_info of numbers": (
        lambda *step: columns(*step) | {"final_info": np.ones(3)},
        "final_info: expected a dict",
    ),
    "only the finals that ended": (
        lambda counts, ended: {"count": counts, "final_obs": counts[ended, None]},
        "final_obs: expected an entry for each row",
    ),
    "a dict for finals": (
        lambda counts, _: {"count": counts, "final_obs": {"policy": counts}},
        "final_obs: expected an entry for each row",
    ),
}


@pytest.fixture
def buffer(make):
    return make(99, NUMBER, NUMBER, extras={"count": np.float32})


@pytest.mark.parametrize("mode", ["SameStep", None])
@pytest.mark.parametrize("form", GOOD.values(), ids=GOOD)
def test_a_form_that_is_understood(buffer, form, mode):
    with VectorWriteToBuffer(Counters(form, mode), buffer) as envs:
        envs.reset()
        for _ in range(6):
            envs.step(np.zeros((3, 1)))
    rows = contents(buffer)
    assert len(buffer) == 18 and (rows["next_obs"] == rows["obs"] + 1).all()
    assert (rows["extras"]["count"] == rows["next_obs"][:, 0]).all()


@pytest.mark.parametrize(("form", "message"), BAD.values(), ids=BAD)
def test_a_form_that_is_refused(buffer, form, message):
    with VectorWriteToBuffer(Counters(form), buffer) as envs:
        envs.reset()
        with pytest.raises(InputError, match=message):
            envs.step(np.zeros((3, 1)))
    assert not len(buffer)


def test_one_value_for_all_rows(buffer):
    with VectorWriteToBuffer(Counters(lambda *step: columns(*step) | {"count": 7}), buffer) as envs:
        envs.reset()
        envs.step(np.zeros((3, 1)))
    assert contents(buffer)["extras"]["count"].tolist() == [7] * 3


@pytest.mark.parametrize("infos", [None, [], [None] * 2, objects([{}, {}]), "", (1, 2)], ids=repr)
def test_infos_that_nothing_needs_may_be_anything(make, infos):
    envs = gym.make_vec("CartPole-v1", 2, "vector_entry_point")
    buffer = make(99, envs.single_observation_space, envs.single_action_space)
    obs, _ = envs.reset(seed=0)
    next_obs, *outcome, _ = envs.step(np.array([0, 1]))
    with buffer.vector_writer(envs) as writer:
        writer.add_step(obs, [0, 1], outcome[0], next_obs, *outcome[1:], infos)
    assert len(buffer) == 2


def test_a_single_env_with_no_info(make):
    class Silent(Counter):
        def step(self, action):
            return *super().step(action)[:4], None

    with WriteToBuffer(Silent(), buffer := make(9, NUMBER, NUMBER)) as env:
        sr.collect(env, np.copy, episodes=1)
    assert len(buffer) == 3


@pytest.mark.slow
def test_reports_have_what_is_about_the_whole_env_whole(make):
    def form(counts, ended):
        return columns(counts, ended) | {"log": {"mean": np.float32(2), "pair": np.array([4, 5])}}

    options = {"info_keys": ["count", "log"], "paused": True}
    buffer = make(99, NUMBER, NUMBER)
    with sr.RolloutPool(buffer, lambda: Counters(form), lambda _: np.copy, **options) as pool:
        pool.run(3)
        infos = [report.info for report in pool.episodes()]
    found = [(info["count"], info["log"]["mean"], info["log"]["pair"].tolist()) for info in infos]
    assert found == [(3, 2, [4, 5])] * 3
