"""Faults at every pause point, and proof that the tests notice when a safeguard is taken away."""

import re
import sys
from pathlib import Path

import pytest

from shmreplay import _core
from tests.helpers.builds import STAGED, build
from tests.helpers.support import ROOT, run, succeed

STAGE = [sys.executable, "-m", "tests.faults.staged"]
PYTEST = [sys.executable, "-m", "pytest", "-x", "-q"]


@pytest.mark.timeout(600)
def test_a_kill_or_two_laps_at_every_pause_point(tmp_path):
    sources = "".join(path.read_text() for path in ROOT.glob("shmreplay/csrc/**/*.[ch]"))
    reached = succeed(STAGE, cwd=build(tmp_path, STAGED), timeout=590).stdout.split()
    assert set(reached) == set(re.findall(r'SR_PAUSE\("(.*?)"\)', sources))


def test_the_release_build_has_no_pause_point():
    binary = Path(_core.__file__).read_bytes()
    assert b"sr_pause" not in binary and b"add.claimed" not in binary


SECOND_CHECK = "csrc/protocol.h", "return sr_id(sr_load(&row->stamp, relaxed)) == id;", "return 1;"
BREAKAGES = {
    "second stamp check, staged": (SECOND_CHECK, [*STAGE, "sample"], "TornRow"),
    "second stamp check, racing": (
        SECOND_CHECK,
        [*PYTEST, "tests/table/test_concurrency.py"],
        "TornRow|FalseJoin",
    ),
    "link check": (
        ("csrc/links.h", "target.back != step->next - step->id", "0"),
        [*PYTEST, "tests/faults/test_hostile.py", "-k", "forged"],
        "FalseJoin",
    ),
    "link by compare-and-swap": (
        ("csrc/write.c", "sr_swap(&previous->next, &unlinked, id);", "previous->next = id;"),
        [*STAGE, "add"],
        "Arrays are not equal",
    ),
    "stale-priority tag": (
        ("csrc/tree.c", "!sr_leaf_is_for(ring, old, id)", "0"),
        [*STAGE, "update"],
        "a stale update landed",
    ),
    "weights stamp": (
        ("_weights.py", "mapping.load(self._stamp_of(copy)) == word", "True"),
        [*STAGE, "weights"],
        "another's weights",
    ),
    "fair uniform draws": (
        (
            "csrc/draw.c",
            "sr_below(&self->random, extent)",
            "sr_below(&self->random, 9 * extent / 8) % extent",
        ),
        [*PYTEST, "tests/table/test_sampling.py", "-k", "equally_likely"],
        "pvalue",
    ),
    "fair prioritized draws": (
        ("csrc/tree.c", "sr_unit(random) *", "sr_unit(random) * 0.98 *"),
        [*PYTEST, "tests/table/test_priorities.py", "-k", "follow_priority"],
        "pvalue",
    ),
}


@pytest.mark.parametrize("safeguard", BREAKAGES)
def test_a_test_fails_without(tmp_path, safeguard):
    edit, command, symptom = BREAKAGES[safeguard]
    done = run(command, cwd=build(tmp_path, STAGED, edit))
    assert done.returncode == 1 and re.search(symptom, done.stdout + done.stderr)
