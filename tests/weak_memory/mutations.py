"""Each barrier, weakened in a copy of the core, and what a scenario must then find."""

from typing import NamedTuple


class Mutation(NamedTuple):
    scenario: str
    symptom: str | None  # None: the scenario must pass. docs/internals.md says why
    edits: tuple[tuple[str, str, str], ...]  # (a file in csrc/table, old text, new text)


def relax(name, code):
    """An edit that makes the one atomic operation or fence in `code` relaxed."""
    for strong, weak in (
        ("sr_swap(", "relaxed_swap("),
        ("atomic_load(", "relaxed_load("),
        ("atomic_store(", "relaxed_store("),
        ("atomic_fetch_add(", "sr_add("),
        ("atomic_fetch_or(", "relaxed_or("),
        ("acquire", "relaxed"),
        ("release", "relaxed"),
    ):
        if strong in code:
            return name, code, code.replace(strong, weak)
    raise ValueError(f"nothing to relax in {code!r}")


def fails(scenario, symptom, *edits):
    return Mutation(scenario, symptom, edits)


def passes(scenario, *edits):
    return Mutation(scenario, None, edits)


W1 = relax("claim.c", "sr_store(&slot->noted, id + 1, release)")
W2_LOAD = relax("claim.c", "uint64_t old = sr_load(&row->stamp, acquire)")
W2 = relax("claim.c", "sr_swap(&row->stamp, &old,")
W3 = relax("claim.c", "atomic_thread_fence(memory_order_release)")
W5 = relax("claim.c", "sr_store(&claimer->row->stamp, done, release)")
W5_SWAP = relax("claim.c", "sr_swap(&claimer->row->stamp, &busy, done)")
W6 = relax("claim.c", "sr_load(&slot->count_after, relaxed), release)")
W7 = relax("write.h", "sr_swap(&previous->next,")
R1 = relax("protocol.h", "(sr_load(&row->stamp, acquire) & ~SR_SEEN_BITS)")
R1_DRAW = relax("draw.c", "sr_load(&row->stamp, acquire); /* R1 */")
R3 = relax("protocol.h", "atomic_thread_fence(memory_order_acquire)")
L1 = relax("links.h", "sr_load(&row->next, acquire)")
C1 = relax("counts.c", "sr_load(&slot->count, acquire); /* C1 */")
V1 = relax("claim.c", "sr_stamp(id, SR_VOID), release); /* V1 */")
S1 = relax("cursor.c", "sr_swap(&row->stamp, &stamp, stamp | bit)")
T1 = relax("tree.c", "atomic_load(node); /* T1 */")
T2 = relax("tree.c", "sr_swap(node, word,")
T3 = relax("tree.c", "atomic_fetch_add(node, 0)")
P1 = relax("changes.c", "family, release); /* P1 */")
P2 = relax("changes.c", "entry + 1, release); /* P2 */")
P3_SUMMED = relax("changes.c", "first = sr_load(&log->summed, acquire)")
P3_APPENDED = relax("changes.c", "sr_load(&log->appended, acquire)")
P4 = relax("changes.c", "sr_swap(&log->summed,")
P4_NO_ROOM = ("changes.c", ">= SR_LOG_ENTRIES) sr_sum_log", "> SR_LOG_ENTRIES) sr_sum_log")
B1_LEFT_OUT = ("limiter.c", "granted, lot, claimer->floor", "granted, 0, claimer->floor")
B2 = relax("limiter.c", "credited, release); /* B2 */")
B3 = relax("counts.c", "sr_load(&own->counts[which], acquire)")
B4 = relax("claim.c", "floor, release); /* B4 */")
U1 = relax("units.c", "sr_swap(at, &word, claimed)")
U2 = relax("units.c", "atomic_load(&row->stamp)")
U3 = relax("units.c", "atomic_thread_fence(memory_order_release)")
U4 = relax("units.c", "sr_swap(at, &word, freed(word) ^ 1)")
G1 = relax("units.h", "sr_load(sr_unit_word(unit, row), acquire)")
G3 = relax("units.h", "atomic_thread_fence(memory_order_acquire)")
N1 = relax("units.c", "uint64_t word = atomic_load(at);")
H2_LOAD = relax("heap.c", "uint64_t word = sr_load(at, acquire)")
H2 = relax("heap.c", "sr_swap(at, &stamp, sr_stamp(owner, SR_VOID))")
H3 = relax("heap.c", "sr_swap(at, &word, sr_owner_word(claimer->id, true))")
H4 = relax("heap.c", "atomic_thread_fence(memory_order_release)")
H4_DONE = relax("heap.c", "sr_owner_word(claimer->id, false), release)")
F1 = relax("floor.c", "atomic_fetch_or(&ring->control->head,")
F3 = relax("floor.c", "sr_swap(&control->floor,")
F4 = relax("floor.c", "sr_swap(&control->head,")
TAKING_IDS = relax("claim.c", "atomic_fetch_add(&ring->control->head,")
F2 = relax("floor.c", "sr_swap(count, &word,")
F2_TAG = ("floor.c", "&control->charged, ring->format_3", "&control->charged, false")
F5 = relax("floor.c", "atomic_load(&sr_record_at(ring, position)->stamp)")
F6 = relax("claim.c", "atomic_load(&ring->control->floor)) /* F6 */")
A1 = relax("claim.c", "SR_RUN_OPEN, release); /* A1 */")
A1_LEFT_OUT = ("claim.c", "sr_store(&claimer->slot->run_end, SR_RUN_OPEN, release);", "")
A2_START = relax("claim.c", "run_start, first, release)")
A3_START = relax("vacancy.c", "sr_load(&slot->run_start, acquire)")
A3_NOTED = relax("vacancy.c", "sr_load(&slot->noted, acquire)")
SETTING_BITS = relax("groups.c", "atomic_fetch_or(word_of(ring, seat, rows->first),")
D1 = relax("removal.c", "sr_swap(&row->stamp, &stamp, gone)")
D2 = relax("tree.c", "sr_swap(at, &old, leaf >> 32 << 32)")
X1 = relax("removers.c", "release); /* X1 */")
X2 = relax("removers.c", "sr_swap(&row->stamp, &stamp, tagged)")
X3 = relax("removers.c", "acquire); /* X3 */")
X3_CHECK = ("removers.c", "if (sr_load(&row->stamp, acquire) != tagged) return;", "")
X4 = relax("removers.c", "sr_swap(&row->stamp, &tagged,")
NO_HELP = ("claim.c", "if (sr_is_uncounted(old))", "if (false)")
ANY_VICTIM = ("eviction.c", "victim.id != SR_ANY_RECORD && sr_id(old) != victim.id", "false")
K1 = relax("acks.c", "sr_load(owner, acquire); /* K1 */")
K2_LEFT_OUT = (
    "acks.c",
    "!sr_swap(owner, &word, word_for(ring, id, member.number))",
    "!(atomic_store(owner, word_for(ring, id, member.number)), true)",
)
K3 = relax("acks.c", "sr_swap(owner, &ours, word_for(ring, id, 0))")
K4 = relax("acks.c", "atomic_fetch_add(&member.group->returned,")
K5 = relax("acks.h", "sr_load(&member.group->returned, acquire)")
E1 = relax("events.c", "sr_swap(event, &word, ticket)")
E2 = ("events.c", "atomic_thread_fence(memory_order_seq_cst);", "")
E3 = relax("events.h", "atomic_load(event) & SR_EVENT_STATE")
E4_EARLY = ("events.c", "ONE_COUNT, SR_NOTIFYING", "ONE_COUNT, SR_QUIET")
MAILBOX_C, MAILBOX_H = "../channel/mailbox.c", "../channel/mailbox.h"
Q1_LEFT_OUT = (MAILBOX_C, "atomic_store(&mailbox->call, idle);", "")
Q2 = relax(MAILBOX_C, "atomic_thread_fence(memory_order_release)")
Q3 = relax(MAILBOX_C, "atomic_store(&mailbox->call, idle | SR_POSTED)")
Q4 = relax(MAILBOX_C, "acquire); /* Q4 */")
Q5 = relax(MAILBOX_C, "atomic_thread_fence(memory_order_acquire)")
Q6_LEFT_OUT = (MAILBOX_C, "relaxed) == call->word", "relaxed) || true")
Q7_SHARED = (MAILBOX_C, "server * channel->reply.bytes", "0 * server")
Q8 = relax(MAILBOX_C, "sr_swap(&mailbox->call, &taken, answered)")
Q9 = relax(MAILBOX_H, "call, acquire)")
LOAD = relax("words.h", "atomic_load(word)")
LOAD_FENCE = relax("words.h", "atomic_thread_fence(memory_order_acquire)")
STORE = relax("words.h", "atomic_store(word, value)")
STORE_FENCE = relax("words.h", "atomic_thread_fence(memory_order_release)")
SWAP = relax("words.h", "sr_swap(word,")

# A name starts with the label of the barrier.
MUTATIONS = {
    "W1": passes("recovery", W1),
    "W2": fails("records", "two writers' stores race", W2, W2_LOAD),
    "W2, against an update": fails("units", "a unit has an earlier row's bytes", W2),
    "W3": fails("records", "a row has bytes from after it", W3),
    "W5": fails("records", "a row has bytes from before it", W5),
    "W5, by a swap": fails("heap", "a row has bytes from before it", W5_SWAP),
    "W6": fails("counts", "a counted row cannot be read", W6),
    "W7": fails("links", "a link leads to no row", W7),
    "R1": fails("records", "a row has bytes from before it", R1),
    "R1, in a draw": fails("records", "a row has bytes from before it", R1_DRAW),
    "R3": fails("records", "a row has bytes from after it", R3),
    "L1": passes("links", L1),
    "L1 and R3": fails("links", "a link leads to no row", L1, R3),
    "C1": fails("counts", "a counted row cannot be read", C1),
    "V1": fails("recovery", "two writers' stores race", V1),
    "S1": fails("lossless", "a store races with a copy", S1),
    "T1": fails("tree", "a sum has lost a leaf's change", T1),
    "T2": fails("tree", "a sum has lost a leaf's change", T2),
    "T3": fails("tree", "a sum has lost a leaf's change", T3),
    "T3, a level up": fails("tree", "a sum has lost a lower sum's change", T3),
    "T3, in a repair": fails("tree_repair", "a sum has lost a leaf's change", T3),
    "P1": fails("changes", "a read-only handle lacks a row", P1),
    "P2": fails("changes", "a sum has lost a leaf's change", P2),
    "P3": fails("changes", "a sum has lost a leaf's change", P3_APPENDED),
    "P3, on summed": fails("changes", "the mass lacks a row", P3_SUMMED),
    "P4": fails("changes", "the mass lacks a row", P4),
    "P4, in a full log": fails("changes", "a sum has lost a leaf's change", P4_NO_ROOM),
    "B1, left out": fails("subtotals", "a credit is missing", B1_LEFT_OUT),
    "B2": fails("subtotals", "a credit came before its row", B2),
    "B3": fails("subtotals", "a credit came before its row", B3),
    "B4": fails("subtotals", "a credit outlived the clear", B4),
    "U1": fails("units", "a unit has an earlier row's bytes", U1),
    "U2": fails("units", "a unit has an earlier row's bytes", U2),
    "U3": fails("units", "a unit is torn", U3),
    "U4": fails("units", "a unit is torn", U4),
    "G1": fails("units", "a unit is torn", G1),
    "G3": fails("units", "a unit is torn", G3),
    "N1": fails("units", "a unit has an earlier row's bytes", N1),
    "H2": passes("heap", H2, H2_LOAD),
    "H3": fails("heap", "a reader took a sound heap for damaged", H3),
    "H4": fails("heap", "a value has another row's bytes", H4),
    "H4, the store": fails("heap", "two writers' stores race", H4_DONE),
    "F1": passes("clear", F1),
    "F3": fails("clear", "a writer took a sound ring for damaged", F3),
    "F4": fails("clear", "the count is wrong after a clear", F4),
    "F4, the writer's side": fails("clear", "the count is wrong after a clear", TAKING_IDS),
    "F2": passes("limiter", F2),
    "F2, the tag": fails("limiter", "a charge after the clear was lost", F2_TAG),
    "F2, the tag in a refund": fails("limiter", "a refund crossed the clear", F2_TAG),
    "F3, against a commit": fails("clear_census", "the census counts a cleared row", F3),
    "F5": fails("clear_census", "the census counts a cleared row", F5),
    "F6": fails("clear_census", "the census counts a cleared row", F6),
    "F6, the commit": fails("clear_census", "the census counts a cleared row", W5_SWAP),
    "A1": passes("vacancy", A1),
    "A1, left out": fails("vacancy", "a scan passed over an id", A1_LEFT_OUT),
    "A2": fails("vacancy", "a scan passed over an id", TAKING_IDS),
    "A2, the run": passes("vacancy", A2_START),
    "A3, the run": fails("vacancy", "a scan passed over an id", A3_START),
    "A3, the note": fails("vacancy", "a scan passed over an id", A3_NOTED),
    "W1, against a scan": fails("vacancy", "a scan passed over an id", W1),
    "D1": passes("removal", D1),
    "D2": passes("removal", D2),
    "X1": fails("removers", "the count of rows is wrong", X1),
    "X2": fails("removers", "the count of rows is wrong", X2),
    "X3": fails("removers", "the count of rows is wrong", X3),
    "X3, no second look": fails("removers", "the count of rows is wrong", X3_CHECK),
    "X4": fails("removers", "the count of rows is wrong", X4),
    "a writer's help": fails("removers", "the count of rows is wrong", NO_HELP),
    "the victim's id": fails("lowest", "the highest row was given up", ANY_VICTIM),
    "K1": fails("acks", "a row was delivered after it was done", K1),
    "K2, with no swap": fails("acks", "a row is with two members", K2_LEFT_OUT),
    "K3": fails("acks", "a row was delivered after it was done", K3),
    "K4": fails("returns", "a returned row was never found", K4),
    "K5": fails("returns", "a returned row was never found", K5),
    "E1": fails("events", "a wake-up was lost", E1),  # as Relacy orders no access against E2
    "E2": fails("events", "a wake-up was lost", E2),
    "E3": fails("events", "a wake-up was lost", E3),
    "E4, quiet too early": fails("events", "a wake-up was lost", E4_EARLY),
    "Q1, left out": fails("channel", "a request is not that of its call", Q1_LEFT_OUT),
    "Q2": fails("channel", "a request is not that of its call", Q2),
    "Q3": fails("channel", "a request is not that of its call", Q3),
    "Q4": fails("channel", "a request is not that of its call", Q4),
    "Q5": fails("channel", "a request is not that of its call", Q5),
    "Q6, left out": fails("channel", "a request is not that of its call", Q6_LEFT_OUT),
    "Q7, into one area": fails("channel", "a reply is not that of its call", Q7_SHARED),
    "Q8": fails("channel", "a reply is not that of its call", Q8),
    "Q9": fails("channel", "a reply is not that of its call", Q9),
    "undelivered bits": passes("undelivered", SETTING_BITS),
    "word load": fails("weights", "weights are from an earlier publish", LOAD),
    "word store": fails("pause", "a paused worker went on", STORE),
    "word swap": passes("weights", SWAP),
    "word swap and fence": fails(
        "weights", "weights are from an earlier publish", SWAP, STORE_FENCE
    ),
    # In Relacy a sequentially consistent load never misses such a store, which hides the fences.
    "word fences": passes("weights", LOAD_FENCE, STORE_FENCE),
    "word store, with both fences": passes("weights", STORE),
    "word fence, acquire": fails("weights", "weights are from a later publish", STORE, LOAD_FENCE),
    "word fence, release": fails("weights", "weights are from a later publish", STORE, STORE_FENCE),
}

# Numbered steps with no order to weaken: copies, tests of values, and relaxed operations.
NOT_BARRIERS = {"W4", "R2", "R4", "L2", "G2", "N2", "H1"}
