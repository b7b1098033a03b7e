import sys

import pytest

from tests.helpers.support import succeed


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_torture_finds_nothing():
    command = [sys.executable, "-m", "tests.faults.torture", "--kills", 72, "--rows", 1_000_000]
    figures = [line.split()[-1] for line in succeed(command, timeout=590).stdout.splitlines()]
    assert figures[:4] == ["72", "18", "12", "3"] and figures[5:] == ["0"] * 9
