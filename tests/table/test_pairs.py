"""Every pair of options agrees with a model, or is refused with a reason that the docs list."""

import contextlib
import itertools
import re

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from tests.helpers import rows
from tests.helpers.support import ROOT

CAPACITY, ROUNDS, NEWEST, LENGTH = 400, 40, 90, 4
CREATING = {
    "alpha": {"alpha": 1},
    "frame_stack": {"frame_stack": 4, "frame_leaves": ["frames"]},
    "limiter": {"limiter": sr.RateLimiter(1, tolerance=10**9)},
    "rewritable": {"rewritable": ["extras.task"]},
    "reservoir": {"eviction": "reservoir"},
    "lowest": {"eviction": "lowest", "rank": "extras.task"},
    "max_times_sampled": {"max_times_sampled": 1000},
    "compress": {"compress": ["obs"], "heap_bytes": 1 << 20},
    "Ragged": {"extras": {"task": np.int8, "marks": sr.Ragged(np.int64)}, "heap_bytes": 1 << 20},
}
DRAWING = {
    "length": {"length": LENGTH},
    "across_episodes": {"length": LENGTH, "across_episodes": True},
    "n_step": {"n_step": 3, "gamma": 0.5},
    "replace=False": {"replace": False},
    "step_ids": {"step_ids": True},
    "where": {"where": {"extras.task": 1}},
    "newest": {"newest": NEWEST},
    "epochs": {"epochs": 1},
    "hindsight": {"hindsight": sr.Hindsight(lambda *_: np.full(len(_[0]), -1), probability=1)},
    "sample_parallelism": {"sample_parallelism": 2},
}
QUEUEING = {"cursor": {}, "lossless": {"lossless": True}, "group": {"group": "a"}}
QUEUEING |= {"ack": {"group": "a", "ack": True}}
OTHERS = ["fields", "Mixture", "checkpoint", "remove", "clear"]
GOAL = spaces.Discrete(2**62)
OBS = spaces.Dict(frames=rows.OBS, achieved_goal=GOAL, desired_goal=GOAL)


def merged(table, names):
    return {key: value for name in names for key, value in table.get(name, {}).items()}


def marks_of(codes):
    return [[code] * (code % 3) for code in codes.ravel().tolist()]


def fill(buffer, rounds, ids=None):
    """As rows.fill_unevenly does, with goals and tasks. The rows' ids are added to `ids`."""
    added = []
    with buffer.writer() as writer:
        for t, (number, size) in itertools.product(range(rounds), ((1, 5), (2, 1))):
            step = rows.stream(number, size * t, size * (t + 1))
            for side in ("obs", "next_obs"):
                reached = step[side][:, -1, 0]
                step[side] = {
                    "frames": step[side],
                    "achieved_goal": reached,
                    "desired_goal": 0 * reached,
                }
            extras = {"task": step["action"] % 2, "marks": marks_of(step["action"])}
            new = writer.add_transitions(
                **step, extras={k: extras[k] for k in buffer.extras}, stream=number
            )
            if ids is not None:
                ids += new.tolist()
            added += step["action"].tolist()
    return added


def prepare(names, closing, tmp_path):
    """The buffer, and the codes that the model says it holds."""
    buffer = sr.ReplayBuffer(
        CAPACITY,
        OBS,
        rows.ACTION,
        seed=0,
        **{"extras": {"task": np.int8}} | merged(CREATING, names),
    )
    closing.enter_context(buffer)
    if "clear" in names:
        fill(buffer, 2 * ROUNDS), buffer.clear()
    held = fill(buffer, ROUNDS)
    if "remove" in names:
        unwanted = []
        fill(buffer, 3, unwanted)
        assert buffer.remove(unwanted).all()
    if "checkpoint" in names:
        buffer.save(tmp_path / "saved")
        buffer = closing.enter_context(sr.ReplayBuffer.load(tmp_path / "saved", seed=0))
    return buffer, np.array(held)


def eligible(held, names):
    allowed = held[-NEWEST:] if "newest" in names else held
    if "where" in names:
        allowed = allowed[allowed % 2 == 1]
    if "across_episodes" in names:
        lengths = np.where(rows.stream_of(allowed) == 1, 5 * ROUNDS, ROUNDS)
        allowed = allowed[rows.place_of(allowed) + LENGTH <= lengths]
    return sorted(allowed)


def check(batch, source, names):
    """Returns the drawn rows' codes."""
    drawn = batch["action"].reshape(len(batch["ids"]), -1)[:, 0]
    assert (source.get(batch["ids"])["action"] == drawn).all()
    if "marks" in batch["extras"]:
        assert [marks.tolist() for marks in batch["extras"]["marks"]] == marks_of(batch["action"])
    if "step_ids" in names:
        steps = source.get(batch["step_ids"])
        assert (
            (
                rows.place_of(steps["action"]) - rows.place_of(drawn)[:, None]
                == np.arange(steps["mask"].shape[1])
            )
            == steps["mask"]
        ).all()
    if "fields" in names:
        assert "obs" not in batch
        return drawn
    if "hindsight" in names:
        goals = batch["obs"]["desired_goal"] - drawn
        assert ((goals >= 1) & (goals <= rows.steps_left(drawn)) & (batch["reward"] == -1)).all()
        batch["reward"] = rows.steps(drawn)["reward"]
    batch = batch | {side: batch[side]["frames"] for side in ("obs", "next_obs")}
    if "across_episodes" in names:
        rows.check_windows(batch)
    elif "length" in names:
        rows.check_sequences(batch, 0)
    else:
        rows.check(batch, **merged(DRAWING, {"n_step"} & names))
    return drawn


def try_out(names, tmp_path):
    with contextlib.ExitStack() as closing:
        source, held = prepare(names, closing, tmp_path)
        fields = ["action", "extras"] if "fields" in names else None
        if names & QUEUEING.keys():
            batch = source.cursor(**merged(QUEUEING, names)).take(len(held), 0, fields=fields)
            assert check(batch, source, names & {"fields"}).tolist() == held.tolist()
        if "Mixture" in names:
            source = sr.Mixture([source, prepare(names, closing, tmp_path)[0]], [1, 3])
        batches = source.batches(20, count=300, fields=fields, **merged(DRAWING, names))
        drawn = [check(batch, source, names) for batch in batches]
        if "replace=False" in names:
            assert all(len(set(batch)) >= len(batch) - 5 * ("Mixture" in names) for batch in drawn)
        drawn = np.concatenate(drawn).tolist()
        assert sorted(drawn if "epochs" in names else set(drawn)) == eligible(held, names)


def listed_as_refused(first, second):
    table = (ROOT / "docs/refusals.md").read_text().partition("## Pairs")[2].partition("\n## ")[0]
    for cells in re.findall(r"^\| (.*?) \| (.*?) \|", table, re.M):
        one, other = (
            {
                *re.findall(
                    "`(.*?)`", cell.replace('eviction="', "").replace('"', "").replace("=True", "")
                )
            }
            for cell in cells
        )
        if (first in one and second in other) or (second in one and first in other):
            return True
    return False


NAMES = [*CREATING, *DRAWING, *QUEUEING, *OTHERS]


@pytest.mark.slow
@pytest.mark.parametrize("first", NAMES[:-1])
def test_each_pair(tmp_path, first):
    for second in NAMES[NAMES.index(first) + 1 :]:
        print("with", second)
        if {first, second} == {"reservoir", "lowest"}:  # two values of one option
            continue
        if listed_as_refused(first, second):
            with pytest.raises(
                sr.errors.InputError, match=r"refused.*[:,] |are for transitions|single steps only"
            ):
                try_out({first, second}, tmp_path)
        else:
            try_out({first, second}, tmp_path)
