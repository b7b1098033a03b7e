"""What a user's type checker sees."""

import inspect
import sys

import pytest

import shmreplay as sr
from shmreplay._formats import checkpoint
from shmreplay._table.layout import Layout
from tests.helpers.support import need, succeed


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_mypy_accepts_right_code_and_catches_wrong_code():
    for module in ("mypy", "stable_baselines3", "ray", "pettingzoo"):
        need(module)
    command = [sys.executable, "-m", "mypy", "tests/project/user_code.py"]
    assert "no issues found in 1 source file" in succeed(command, timeout=590).stdout


@pytest.mark.parametrize(
    ("options", "call"),
    [
        (sr.typing.TableOptions, sr.Table.__init__),
        (sr.typing.BufferOptions, sr.ReplayBuffer.__init__),
        (sr.typing.WriterOptions, sr.ReplayBuffer.writer),
        (sr.typing.VectorWriterOptions, sr.ReplayBuffer.vector_writer),
        (sr.typing.BatchOptions, sr.ReplayBuffer.batches),
    ],
    ids=lambda value: value.__name__,
)
def test_the_options_are_the_keywords_of_their_call(options, call):
    parameters = inspect.signature(call).parameters.values()
    expected = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert {
        name: kind.__forward_arg__ for name, kind in options.__annotations__.items()
    } == expected


def test_the_options_of_load():
    taken = {*Layout.CHANGEABLE, *checkpoint._PLACEMENT, "progress"}
    assert sr.typing.LoadOptions.__annotations__.keys() == taken
