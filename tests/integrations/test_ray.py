"""Everything that starts Ray runs in a child process that has no network but loopback."""

import sys

import pytest

from tests.helpers.support import need, succeed

OFFNET = [sys.executable, "-m", "tests.helpers.offnet", sys.executable]
pytestmark = pytest.mark.timeout(600)


@pytest.mark.slow
@pytest.mark.parametrize("cases", ["shards", "rllib"])
def test_cases(cases):
    need("ray")
    succeed(
        [*OFFNET, "-m", "pytest", "-q", f"tests/integrations/ray_cases/{cases}.py"], timeout=590
    )


def test_demo():
    need("ray")
    assert (
        "Solved"
        in succeed([*OFFNET, "demos/ray_demo.py", "--stop-reward", 150], timeout=590).stdout
    )
