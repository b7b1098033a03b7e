"""A family of envs is one file, and the rest of the package knows no family."""

import ast
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import shmreplay as sr
from tests.helpers.conveyor import Conveyor
from tests.helpers.envs import run_by_hand
from tests.helpers.support import ROOT, contents, succeed

PACKAGE = Path(sr.__file__).parent


def assert_true_steps(buffer, count):
    rows = contents(buffer)
    assert len(buffer) == count and (rows["next_obs"] == rows["obs"] + 1).all()
    assert (rows["terminated"] == (rows["next_obs"] == 3)).all() and rows["terminated"].any()


def test_a_new_family_in_the_vector_writer():
    envs = Conveyor()
    with sr.ReplayBuffer.from_env(envs, 99) as buffer:
        run_by_hand(envs, buffer.vector_writer(envs), 9, lambda: [0, 0])
        assert_true_steps(buffer, 18)


@pytest.mark.slow
def test_a_new_family_in_the_pool():
    with (
        sr.ReplayBuffer.from_env(Conveyor(), 99) as buffer,
        sr.RolloutPool(buffer, Conveyor, lambda _: np.copy, paused=True) as pool,
    ):
        assert (pool.run(6) >= 0).all()
        assert [report.length for report in pool.episodes()] == [2, 3, 3, 3]
        assert_true_steps(buffer, 12)


@pytest.mark.slow
def test_a_file_in_the_folder_needs_no_other_change(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "shmreplay", ignore=shutil.ignore_patterns("csrc"))
    shutil.copy(ROOT / "tests/helpers/conveyor.py", tmp_path / "shmreplay/_envs")
    script = "import shmreplay; print(shmreplay._envs.adapter.Adapter.families)"
    assert "ConveyorAdapter" in succeed([sys.executable, "-c", script], cwd=tmp_path).stdout


def test_the_other_layers_name_no_family():
    """Messages and docstrings, which have spaces in them, may."""
    family = re.compile(r"envpool|ale_py|\bale\b|supersuit|pettingzoo|syncvectorenv", re.I)
    for layer in ("_rollout", "_api", "_replay"):
        for path in (PACKAGE / layer).glob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                for _, value in ast.iter_fields(node):
                    if isinstance(value, str) and " " not in value:
                        assert not family.search(value), (path, value)


def test_the_pool_uses_only_the_stated_private_names_of_writers():
    source = "".join(path.read_text() for path in (PACKAGE / "_rollout").glob("*.py"))
    assert set(re.findall(r"writer\.(_\w+)", source)) == {
        *("_adapter", "_after_reset", "_was_reset", "_may_be_reset", "_on_late_ids", "_flush"),
        *("_leave_no_gaps", "_keeps_rows_back"),
    }
