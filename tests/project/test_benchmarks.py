"""The benchmarks compare like with like, and report what they measured. How fast is not tested."""

import json
import re
import sys

import numpy as np
import pytest

from benchmarks import peers, report, sharing, workloads
from benchmarks.timing import Results
from tests.helpers.support import LOGS_AND_SUBTOTALS, ROOT, need, succeed

CONTENDERS = {
    "shmreplay": (None, peers.ShmReplay),
    "NumPy columns": (None, peers.PlainNumPy),
    "NumPy records": (None, peers.NumPyRecords),
    "cpprb": ("cpprb", lambda workload: peers.Cpprb(workload, "ReplayBuffer")),
    "cpprb multi-process": ("cpprb", lambda workload: peers.Cpprb(workload, "MPReplayBuffer")),
    "cpprb prioritized": ("cpprb", lambda w: peers.Cpprb(w, "PrioritizedReplayBuffer")),
    "SB3": ("stable_baselines3", peers.StableBaselines),
    "TorchRL": ("torchrl", peers.TorchRL),
}
SB3_NAMES = ["observations", "actions", "rewards", "next_observations", "dones"]


def as_rows(columns):
    return {tuple(row) for row in np.column_stack([np.asarray(c) for c in columns]).tolist()}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["added", "filled"])
@pytest.mark.parametrize("name", CONTENDERS)
def test_each_contender_stores_every_step_and_samples_whole_batches_of_them(name, how):
    module, make = CONTENDERS[name]
    if module:
        need(module)
    peer = make(workload := workloads.vector(capacity=20, steps=10))
    if how == "filled":
        peer.filled()
    else:
        peer.add_steps(workload.steps), peer.add_steps(workload.steps)
    keys, drawn = workloads.KEYS[: 5 if name == "SB3" else 6], set()
    for _ in range(4):  # the chance that a row is never drawn is below 1e-45
        batch = peer.sample()
        columns = (
            [getattr(batch, k) for k in SB3_NAMES] if name == "SB3" else [batch[k] for k in keys]
        )
        assert {len(column) for column in columns} == {workload.batch}
        drawn |= as_rows(columns)
    assert drawn == as_rows(workload.columns()[key] for key in keys)


def test_a_bare_copy_moves_the_bytes_of_a_batch():
    workload = workloads.vector(100)
    batch, bare = peers.PlainNumPy(workload).sample(), peers.BareCopy(workload)
    bare.sample()
    assert bare.outputs[0].all() and bare.outputs[0].size == sum(a.nbytes for a in batch.values())


def test_a_ratio_is_taken_turn_by_turn_against_the_fastest_way():
    results, row = Results(), "vector sample"
    times = {"shmreplay": [1, 10, 2], "NumPy, slow": [9, 90, 18], "NumPy, fast": [2, 20, 8]}
    results.record(row, times)
    results.keep_best(row, "NumPy")
    assert list(results.rows[row]) == ["shmreplay", "NumPy"]
    assert results.ratio(row, "shmreplay", "NumPy") == 2  # the medians' ratio would be 4
    assert report.verdicts(results).split()[:4] == ["2", "of", "3", "MISSED"]


@pytest.mark.slow
def test_sixteen_writers_take_a_cache_line_from_each_other_once_in_eight_rows_at_most(tmp_path):
    """These are counts, which no load on the machine can change."""
    sharing.build(tmp_path)
    counts = sharing.count(tmp_path, 16, ["plain", "limiter", "heap with room", "priorities"])
    assert len(counts) == 4
    for count in counts:
        assert 0 < count["busiest"] <= count["writes"] < 1 / 8, count


def compared_in(page):
    return set(
        re.findall(r"^\| ([^|]+) \| ([^|]+) \| ([^|]+) \| [\d.,e-]+ \|$", page.read_text(), re.M)
    )


def test_the_published_results_have_every_comparison():
    assert {target[:3] for target in report.TARGETS} <= compared_in(
        ROOT / "docs/results/results.md"
    )


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_run_makes_every_comparison_and_finds_the_known_sizes(tmp_path):
    for module in ("cpprb", "torchrl", "stable_baselines3", "ray", "ale_py", "matplotlib"):
        need(module)
    succeed(
        [sys.executable, "-m", "benchmarks", "--effort", 0.01, "--output", tmp_path], timeout=590
    )
    assert compared_in(tmp_path / "results.md") == {target[:3] for target in report.TARGETS}
    assert len(list(tmp_path.glob("*.png"))) == 3
    notes = json.loads((tmp_path / "results.json").read_text())["notes"]
    assert 84 * 84 < notes["Pong bytes per step"] < 7400
    assert notes["Pong bytes per step, compressed"] - LOGS_AND_SUBTOTALS / 2000 <= 700
    assert notes["MsPacman bytes per step, compressed"] <= 2600
    assert 85 <= notes["Percent of the heap that is tokens"] <= 100


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_run_beside_sb3_has_each_part(tmp_path):
    for module in ("stable_baselines3", "matplotlib"):
        need(module)
    command = [sys.executable, "-m", "benchmarks.sb3", "--effort", 0.005, "--output", tmp_path]
    succeed(command, timeout=590)
    headings = [
        re.findall("^## .*", (folder / "sb3.md").read_text(), re.M)
        for folder in (tmp_path, ROOT / "docs/results")
    ]
    assert headings[0] == headings[1] and (tmp_path / "sb3.png").exists()
