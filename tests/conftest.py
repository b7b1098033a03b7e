import contextlib
import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import shmreplay as sr
from tests.helpers import boards, rows, tokens
from tests.helpers.support import WINDOWS, Children

# These build the C source with GCC, or fork.
collect_ignore = ["weak_memory", "project/test_benchmarks.py"] if WINDOWS else []

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def _our_segments():
    return {segment.path for segment in sr.segments.find() if segment.creator == os.getpid()}


@pytest.fixture(autouse=True)
def no_segment_is_left():
    before = _our_segments()
    yield
    if _our_segments() - before:
        gc.collect()
        assert not _our_segments() - before


@pytest.fixture
def make():
    """Makes seeded buffers, by default for self-checking rows, and closes them afterwards."""
    with contextlib.ExitStack() as closing:

        def make(capacity=64, observation_space=rows.OBS, action_space=rows.ACTION, **options):
            options.setdefault("seed", 0)
            buffer = sr.ReplayBuffer(capacity, observation_space, action_space, **options)
            return closing.enter_context(buffer)

        yield make


@pytest.fixture
def table():
    """The same, for tables of self-checking boards."""
    with contextlib.ExitStack() as closing:
        yield lambda capacity=64, **options: closing.enter_context(
            sr.Table(capacity, boards.FIELDS, seed=0, **options)
        )


@pytest.fixture
def varying():
    """The same, for tables of self-checking rows of varying size."""
    with contextlib.ExitStack() as closing:
        yield lambda capacity=64, **options: closing.enter_context(
            sr.Table(capacity, tokens.FIELDS, seed=0, **{"heap_bytes": 65536} | options)
        )


@pytest.fixture
def children():
    with Children() as started:
        yield started
