import sys

import pytest

from tests.faults.torture import FAULTS
from tests.helpers.support import succeed


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_torture_finds_nothing():
    command = [sys.executable, "-m", "tests.faults.torture", "--kills", 72, "--rows", 1_000_000]
    lines = succeed(command, timeout=590).stdout.splitlines()
    figures = dict(line.rsplit(maxsplit=1) for line in lines)
    assert list(figures.values())[:7] == ["72", "18", "12", "3", "36", "36", "36"]
    assert {figures[fault] for fault in FAULTS} == {"0"}
