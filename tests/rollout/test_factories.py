"""A factory is given its required parameters, and keeps its defaults."""

import functools

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._rollout.factories import make_envs
from shmreplay.errors import InputError, ShmReplayWarning
from tests.helpers.envs import NUMBER, Counter

INFO = sr.WorkerInfo(1, 70, 1, NUMBER, NUMBER)


class Given(Counter):
    def __init__(self, *given):
        super().__init__()
        self.given = given


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        return function(*arguments, **options)

    return wrapper


def wrapping(function, wrapper):
    return functools.wraps(function)(wrapper)


def of_seed(seed):
    return Given(seed)


def of_two(name, size):
    return Given(name, size)


FACTORIES = {
    "nothing": (lambda: Given(), ()),
    "a class": (Given, ()),
    "any one name": (lambda worker: Given(worker), (INFO,)),
    "numbers": (lambda seed, *, index: Given(index, seed), (1, 70)),
    "another default": (lambda size=3: Given(size), (3,)),
    "a seed of None": (lambda seed=None: Given(seed), (None,)),
    "a chosen seed": (functools.partial(of_seed, seed=5), (5,)),
    "a wrapper that passes on": (passing_on(of_seed), (70,)),
    "a wrapper of no argument": (wrapping(of_seed, lambda: of_seed(5)), (5,)),
    "the same around two": (wrapping(of_two, lambda: of_two("a", 5)), ("a", 5)),
    "the same inside another": (passing_on(wrapping(of_seed, lambda: of_seed(5))), (5,)),
    "a wrapper that asks for more": (wrapping(lambda: None, lambda index: Given(index)), (1,)),
    "a wrapper with a default": (wrapping(of_seed, lambda seed=0: of_seed(seed)), (70,)),
}


@pytest.mark.parametrize(("factory", "given"), FACTORIES.values(), ids=FACTORIES)
def test_what_a_factory_is_given(factory, given):
    assert make_envs(factory, INFO).given == given


def test_a_default_that_all_envs_share_is_said_aloud():
    with pytest.warns(ShmReplayWarning, match="every env is made with seed=0.*remove the default"):
        assert make_envs(lambda seed=0: Given(seed), INFO).given == (0,)


@pytest.mark.slow
@pytest.mark.parametrize("when", ["made", "reset"])
def test_an_env_that_takes_the_info_for_a_number_gets_the_remedy(make, when):
    class Ranked(Counter):
        def __init__(self, rank):
            super().__init__()
            self.rank = rank + 0 if when == "made" else rank

        def reset(self, **options):
            return np.float32([self.rank * 2]), {}

    with (
        sr.RolloutPool(make(9, NUMBER, NUMBER), Ranked, lambda _: np.copy, paused=True) as pool,
        pytest.raises(InputError, match=r"'rank' was given the WorkerInfo.*rank=index"),
    ):
        pool.run(1)
