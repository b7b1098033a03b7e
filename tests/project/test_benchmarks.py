"""The benchmarks run. How fast is not tested."""

import json
import sys

import pytest

from tests.helpers.support import need, succeed


@pytest.mark.timeout(600)
def test_every_target_is_measured(tmp_path):
    for module in ("cpprb", "torchrl", "stable_baselines3", "ray", "ale_py", "matplotlib"):
        need(module)
    from benchmarks.report import TARGETS

    succeed(
        [sys.executable, "-m", "benchmarks", "--effort", 0.01, "--output", tmp_path], timeout=590
    )
    rows = json.loads((tmp_path / "results.json").read_text())["microseconds"]
    assert all(rows[row][name]["median"] > 0 for row, *names, _ in TARGETS for name in names)
    assert len(list(tmp_path.glob("*.png"))) == 3
