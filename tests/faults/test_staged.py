"""Faults at every pause point, and proof that the tests notice when a safeguard is taken away."""

import re
import sys
from pathlib import Path

import pytest

from shmreplay import _core
from tests.helpers.builds import STAGED, build
from tests.helpers.support import ROOT, run, succeed

STAGE = [sys.executable, "-m", "tests.faults.staged"]
PYTEST = [sys.executable, "-m", "pytest", "-x", "-q", "--tb=native"]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_kill_or_two_laps_at_every_pause_point(tmp_path):
    sources = "".join(path.read_text() for path in ROOT.glob("shmreplay/csrc/**/*.[ch]"))
    reached = succeed(STAGE, cwd=build(tmp_path, STAGED), timeout=590).stdout.split()
    assert set(reached) == set(re.findall(r'SR_PAUSE\("(.*?)"\)', sources))


def test_the_release_build_has_no_pause_point():
    binary = Path(_core.__file__).read_bytes()
    assert b"sr_pause" not in binary and b"add.claimed" not in binary


SECOND_CHECK = (
    "csrc/table/protocol.h",
    "return sr_id(stamp) == id && sr_state(stamp) != SR_VOID;",
    "return 1;",
)
BREAKAGES = {
    "second stamp check, staged": (SECOND_CHECK, [*STAGE, "sample"], "TornRow"),
    "second stamp check, racing": (
        SECOND_CHECK,
        [*PYTEST, "tests/table/test_concurrency.py"],
        "TornRow|FalseJoin",
    ),
    "link check": (
        ("csrc/table/links.h", "sr_reach(back, across) == gap", "1"),
        [*PYTEST, "tests/faults/test_hostile.py", "-k", "forged"],
        "FalseJoin",
    ),
    "link by compare-and-swap": (
        (
            "csrc/table/write.h",
            "sr_swap(&previous->next, &next, writer->claimer.id);",
            "previous->next = writer->claimer.id;",
        ),
        [*STAGE, "add"],
        "a link was lost",
    ),
    "a guess that names its row": (
        ("csrc/table/protocol.h", "next > id && next - id < ring->capacity", "next > id"),
        [*STAGE, "add"],
        "a link was lost",
    ),
    "stale-priority tag": (
        ("csrc/table/tree.c", "!sr_leaf_is_for(ring, old, id)", "0"),
        [*STAGE, "update"],
        "a stale update landed",
    ),
    "a writer's count of a removal": (
        ("csrc/table/claim.c", "if (sr_is_uncounted(old))", "if (false)"),
        [*STAGE, "removal"],
        "len is wrong",
    ),
    "weights stamp": (
        ("_rollout/weights.py", "mapping.load(self._stamp_of(copy)) == word", "True"),
        [*STAGE, "weights"],
        "another's weights",
    ),
    "a unit's version check": (
        ("csrc/table/units.h", "< SR_UNIT_VERSION;", "< UINT64_MAX;"),
        [*STAGE, "units"],
        "a unit is torn",
    ),
    "an updater's stamp check": (
        ("csrc/table/units.c", "== sr_stamp(id, SR_ROW))", "|| true)"),
        [*STAGE, "units"],
        "landed on another row",
    ),
    "spoiling a held unit": (
        ("csrc/table/units.c", "word | SPOILED", "word"),
        [*STAGE, "units"],
        "landed on another row",
    ),
    "a live holder's claim": (
        ("csrc/table/units.c", "seat < SR_UPDATER_SEATS &&", "false &&"),
        [*STAGE, "units"],
        "a unit is torn|landed on another row",
    ),
    "freeing a dead holder's copy": (
        ("_table/writing/updater.py", "if any(in_the_way) and", "if False and"),
        [*STAGE, "units"],
        "never freed",
    ),
    "writers finishing a clear": (
        ("csrc/table/claim.c", "count)) & SR_CLEARING", "count)) & 0"),
        [*STAGE, "clear"],
        "did not finish the clear",
    ),
    "dropping ids below the floor": (
        ("csrc/table/claim.c", "claimer->next < floor", "false"),
        [*PYTEST, "tests/table/test_clear.py", "-k", "reserved"],
        "an add after the clear is not held",
    ),
    "counting from the floor": (
        ("csrc/table/claim.c", "&& sr_id(old) >= claimer->floor", ""),
        [*STAGE, "clear"],
        "len is wrong",
    ),
    "the limiter's tag": (
        ("csrc/table/floor.c", "&control->inserted, true", "&control->inserted, false"),
        [*STAGE, "clear"],
        "cleared rows are credited",
    ),
    "the tag of the learners' count": (
        ("csrc/table/floor.c", "&control->charged, ring->format_3", "&control->charged, false"),
        [*STAGE, "tags"],
        "a late clear zeroed charged",
    ),
    "the tag of a reservoir's count": (
        ("csrc/table/floor.c", "&control->offered, ring->format_3", "&control->offered, false"),
        [*STAGE, "tags"],
        "a late clear zeroed offered",
    ),
    "a writer's look at the floor": (
        ("csrc/table/claim.c", "ring->has_census && claimer->id <", "false && claimer->id <"),
        [*STAGE, "census"],
        "len is too high after a clear",
    ),
    "summing a log before it is marked": (
        (
            "csrc/table/changes.c",
            'SR_PAUSE("log.reading");',
            'log->summed = range.end; SR_PAUSE("log.reading");',
        ),
        [*STAGE, "logs"],
        "the sums lack a row",
    ),
    "a look at the census's sum": (
        ("csrc/table/tree.h", "sr_mass_in(parent) != SR_FANOUT", "false"),
        [*STAGE, "unnoted-family"],
        "the sums lack a row",
    ),
    "a read-only handle's look at the logs": (
        ("csrc/table/cover.c", "if (!ring->writable) list_changes", "if (false) list_changes"),
        [*PYTEST, "tests/table/test_crowding.py", "-k", "put_off"],
        "the draws are biased",
    ),
    "a subtotal's floor": (
        ("csrc/table/counts.c", "sr_load(&own->floor, acquire) == floor", "floor >= 0"),
        [*STAGE, "subtotals"],
        "cleared rows are credited",
    ),
    "evicting from the end of a run of blocks": (
        ("csrc/table/heap.c", "clear_the_way(claimer, *run);", ""),
        [*PYTEST, "tests/table/test_crowding.py", "-k", "in_runs"],
        "has outlasted newer ones",
    ),
    "opening a run": (
        ("csrc/table/claim.c", "run_end, SR_RUN_OPEN, release)", "run_end, 0, release)"),
        [*STAGE, "vacancy"],
        "a cursor skipped an id",
    ),
    "a scan's look at the writers": (
        ("csrc/table/vacancy.c", "s < used;", "s < used * 0;"),
        [*STAGE, "vacancy"],
        "a cursor skipped an id|a scan skipped a row",
    ),
    "restoring a successor's undelivered bit": (
        ("csrc/table/groups.c", "atomic_fetch_or(word, UINT64_C(1) << bit);", "(void)0;"),
        [*STAGE, "delivery"],
        "a checkpoint lost an undelivered row",
    ),
    "a filter's second look": (
        ("csrc/table/draw.c", "picks[i].row) == versions[i]", "picks[i].row) >= versions[i]"),
        [*STAGE, "filters"],
        "does not pass as it is returned",
    ),
    "counting a draw by compare-and-swap": (
        ("csrc/table/removal.c", "!sr_swap(at, &word, word + 1)", "(*at = word + 1) == 0"),
        [*STAGE, "draws"],
        "drawn too often|draws were lost",
    ),
    "finishing a removal": (
        ("csrc/table/removal.c", "if (gone) sr_unweigh", "if (gone && id < 0) sr_unweigh"),
        [*STAGE, "draws"],
        "never finished",
    ),
    "a reservoir writer's own laps": (
        ("csrc/table/eviction.c", "(claimer->slot - ring->slots)", "0"),
        [*STAGE, "reservoir"],
        "took a live writer's row",
    ),
    "a clear moving a reservoir's head": (
        ("csrc/table/floor.c", "if (ring->eviction) head++;", ""),
        [*STAGE, "reservoir"],
        "len is wrong|did not fill again",
    ),
    "a member's claim": (
        ("csrc/table/cursor.c", "marked || !marking.shared", "true"),
        [*STAGE, "groups"],
        "reached two members",
    ),
    "taking a row by compare-and-swap": (
        (
            "csrc/table/acks.c",
            "!sr_swap(owner, &word, word_for(ring, id, member.number))",
            "!(*owner = word_for(ring, id, member.number))",
        ),
        [*STAGE, "acks"],
        "with two members",
    ),
    "giving back a dead member's rows": (
        ("_table/reading/members.py", "if not segment.is_locked(number):", "if False:"),
        [*STAGE, "acks"],
        "a job was lost",
    ),
    "the lap in an owner's word": (
        ("csrc/table/acks.c", "(uint32_t)(sr_lap(ring, id) + 1) << 8", "256"),
        [*STAGE, "acks"],
        "a job was lost",
    ),
    "a reply area for each server": (
        ("csrc/channel/mailbox.c", "server * channel->reply.bytes", "0 * server"),
        [*STAGE, "channel"],
        "the reply to another call",
    ),
    "a server's second look": (
        ("csrc/channel/mailbox.c", "relaxed) == call->word", "relaxed) || true"),
        [*STAGE, "channel"],
        "a request is torn",
    ),
    "waking before an event goes quiet": (
        ("csrc/table/events.c", "ONE_COUNT, SR_NOTIFYING", "ONE_COUNT, SR_QUIET"),
        [*STAGE, "events"],
        "a wake-up was lost",
    ),
    "wiping a group's seat": (
        ("_table/reading/groups.py", "store.ring.wipe_seat(seat)", "pass"),
        [*STAGE, "groups"],
        "a row was lost|reached two members",
    ),
    "voiding a block's row": (
        ("csrc/table/heap.c", "sr_stamp(owner, SR_VOID)", "stamp"),
        [*STAGE, "heap-writers"],
        "TornRow|damaged",
    ),
    "seeing a row voided during its copy": (
        ("csrc/table/protocol.h", " && sr_state(stamp) != SR_VOID;", ";"),
        [*STAGE, "heap-readers"],
        "TornRow|damaged",
    ),
    "spoiling a row that is being written": (
        ("csrc/table/heap.c", "stamp | SR_SPOILED_BIT", "stamp"),
        [*STAGE, "heap-writers"],
        "TornRow|damaged",
    ),
    "skipping a busy block": (
        ("csrc/table/heap.c", "if (word & 1) return", "if (0) return"),
        [*STAGE, "heap-writers"],
        "TornRow|damaged",
    ),
    "an unread row's blocks": (
        ("csrc/table/heap.c", "if (sr_is_unread(ring, stamp))", "if (0)"),
        [*STAGE, "heap-lossless"],
        "an unread row was evicted",
    ),
    "recovering an eviction": (
        ("csrc/table/claim.c", "evicting > 0 &&", "false &&"),
        [*STAGE, "heap-writers"],
        "len is wrong",
    ),
    "storing endangered frames again": (
        ("csrc/table/heap.c", "return blocks.span &&", "return false &&"),
        [*PYTEST, "tests/replay/test_varying.py", "-k", "slow_stream"],
        "lost its frames",
    ),
    "a fair reservoir": (
        ("csrc/table/reservoir.c", "capacity + 1 +", "capacity +"),
        [*PYTEST, "tests/table/test_keeping.py", "-k", "equally_likely"],
        "the draws are biased",
    ),
    "fair draws from a census": (
        (
            "csrc/table/descent.c",
            "sr_fraction(random) * children",
            "sr_fraction(random) * 0.7 * children",
        ),
        [*PYTEST, "tests/table/test_keeping.py", "-k", "left_are_drawn"],
        "the draws are biased",
    ),
    "fair draws among the newest": (
        ("csrc/table/cover.c", "before + sr_mass_in(word)", "before + 1"),
        [*PYTEST, "tests/table/test_filters.py", "-k", "that_pass"],
        "the draws are biased",
    ),
    "fair draws through a filter": (
        (
            "csrc/table/draw.c",
            "positions[found] = tried[i];",
            "positions[found] = tried[i] &= ~(size_t)(i % 9 == 0);",
        ),
        [*PYTEST, "tests/table/test_filters.py", "-k", "that_pass"],
        "the draws are biased",
    ),
    "fair draws after a scan": (
        ("csrc/table/candidates.c", "target -= sums[node++]", "node++"),
        [
            *PYTEST,
            "tests/table/test_filters.py",
            "tests/replay/test_windows.py",
            "-k",
            "only_a_scan or fairly and window",
        ],
        "the draws are biased",
    ),
    "whole windows": (
        (
            "csrc/table/sequences.c",
            "before + 1 + after < reading->burn_in + reading->length",
            "false",
        ),
        [*PYTEST, "tests/replay/test_windows.py", "-k", "fairly"],
        "TornRow|FalseJoin",
    ),
    "shuffled epochs": (
        ("_table/choosing/recipes.py", "shuffle(order)", "shuffle(order[1:])"),
        [*PYTEST, "tests/table/test_epochs.py", "-k", "equally_likely"],
        "the draws are biased",
    ),
    "a mixture's rounding": (
        ("csrc/bindings/mixing.c", "* sr_fraction(&random)", "* 0.9 * sr_fraction(&random)"),
        [*PYTEST, "tests/table/test_mixture.py", "-k", "on_average"],
        "the draws are biased",
    ),
    "fair uniform draws": (
        (
            "csrc/table/draw.c",
            "sr_below(&self->random, span.count)",
            "sr_below(&self->random, 9 * span.count / 8) % span.count",
        ),
        [*PYTEST, "tests/table/test_sampling.py", "-k", "equally_likely"],
        "the draws are biased",
    ),
    "fair prioritized draws": (
        (
            "csrc/table/descent.c",
            "sr_fraction(random) * children",
            "sr_fraction(random) * 0.98 * children",
        ),
        [*PYTEST, "tests/table/test_priorities.py", "-k", "follow_priority"],
        "the draws are biased",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("safeguard", BREAKAGES)
def test_a_test_fails_without(tmp_path, safeguard):
    edit, command, symptom = BREAKAGES[safeguard]
    done = run(command, cwd=build(tmp_path, STAGED, edit))
    output = done.stdout + done.stderr
    # A traceback also quotes source lines, where the symptom may stand without having happened.
    messages = "\n".join(line for line in output.splitlines() if not line.startswith(" "))
    assert done.returncode == 1 and re.search(symptom, messages), output[-3000:]
