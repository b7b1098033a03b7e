"""Values of varying size: what comes back, what is refused, and what goes when room runs out."""

import operator
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import shmreplay as sr
from tests.helpers import tokens
from tests.helpers.support import FORK, assert_frequencies, assert_same, contents, until, waiting

EVERYTHING = ["tokens", "boxes", "note", "image"]


@pytest.fixture(params=[[], EVERYTHING], ids=["plain", "compressed"])
def compress(request):
    return request.param


def test_every_way_of_reading(varying, compress):
    table = tokens.fill(varying(compress=compress, alpha=1), 50)
    assert tokens.check(contents(table)).tolist() == list(range(50))
    assert len(set(tokens.check(table.sample(2000)))) == 50
    assert tokens.check(table.get([[3, -1], [99, 2]])).tolist() == [3, 2]
    assert tokens.check(table.get(2)).tolist() == [2]
    assert tokens.check(table.newest(3)).tolist() == [47, 48, 49]
    assert len(tokens.check(table.sample_sequences(40, 9, burn_in=9))) < 40 * 18
    assert tokens.check(table.sample(20, where={"code": (5, 9)}, newest=44)).min() >= 6
    epoch = [tokens.check(batch) for batch in table.batches(16, epochs=1, sample_parallelism=3)]
    assert sorted(np.concatenate(epoch)) == list(range(50))
    for batch in table.batches(64, count=5, sample_parallelism=3):
        assert len(tokens.check(batch)) == 64
    assert list(table.sample(1, fields=["note.text"])["note"]) == ["text"]
    assert len(table.newest(0)["tokens"]) == 0


def test_a_mixture(varying, compress):
    one, other = tokens.fill(varying(compress=compress), 5), tokens.fill(varying(alpha=1), 50)
    mixture = sr.Mixture([one, other], [1, 1])
    batch = mixture.sample(64)
    assert tokens.check(batch)[batch["source"] == 0].max() == 4
    assert_same(tokens.check(mixture.get(batch["ids"].reshape(8, 8))), batch["code"])
    assert len(tokens.check(mixture.sample_sequences(8, 3))) > 8


def test_a_ragged_array():
    rows = sr.RaggedArray([1, 2, 3, 4], [0, 3, 3, 4])
    assert (len(rows), rows.lengths.tolist(), rows[-1].tolist()) == (3, [3, 0, 1], [4])
    assert [row.tolist() for row in rows[[2, 0]]] == [[4], [1, 2, 3]]
    padded, mask = pickle.loads(pickle.dumps(rows)).padded(fill=-1)
    assert padded.tolist() == [[1, 2, 3], [-1] * 3, [4, -1, -1]] and (mask == (padded > 0)).all()
    for wrong in (lambda: rows.padded(0.5), lambda: sr.RaggedArray([1], [0, 2])):
        with pytest.raises(sr.errors.InputError):
            wrong()
    with pytest.raises(TypeError, match="padded"):
        np.asarray(rows)


def test_sequences_keep_their_axes(varying):
    ragged = (batch := tokens.fill(varying(), 7).sample_sequences(5, 3))["tokens"]
    assert_same(ragged.lengths, np.array(tokens.LENGTHS)[batch["code"]] * batch["mask"])
    assert ragged.offsets.dtype == np.int64 and ragged.values.flags.c_contiguous
    assert len(ragged) == 15 and ragged.padded()[1].shape == (5, 3, ragged.lengths.max())


def test_the_forms_that_an_add_takes(varying, compress):
    table = tokens.fill(varying(compress=compress), 7)
    writer, held = table.writer(), contents(table)
    writer.add_batch(held)
    writer.add_batch(held | {"tokens": [row.tolist() for row in held["tokens"]]})
    writer.add_batch(
        held | {"tokens": [row.repeat(2)[::2].astype(">i8") for row in held["tokens"]]}
    )
    writer.add(tokens.row(4) | {"note": {"text": np.str_(""), "blob": bytearray([4, 0] * 4)}})
    assert tokens.check(contents(table)).tolist() == [*range(7)] * 4 + [4]
    assert len(writer.add_batch({k: v for k, v in table.newest(0).items() if k != "ids"})) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tokens": np.arange(1025)}, "row 1 .* a quarter of heap_bytes"),
        ({"tokens": [0.5]}, "tokens: 0.5 cannot be stored"),
        ({"tokens": 3}, "tokens: expected any number"),
        ({"tokens": "abc"}, "tokens: expected"),
        ({"boxes": np.zeros((2, 3))}, r"boxes: expected shape \(any length, 2, 2\)"),
        ({"note": {"text": "a\ud800", "blob": b""}}, "note.text: .* surrogate"),
        ({"note": {"text": b"", "blob": b""}}, "note.text: expected str"),
        ({"note": {"text": "", "blob": ""}}, "note.blob: expected bytes"),
        ({"note": {"text": None, "blob": b""}}, "note.text: expected str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_add_writes_nothing(varying, change, message):
    table = tokens.fill(varying(heap_bytes=16384), 3)
    rows = tokens.tree_map(lambda *values: list(values), tokens.row(3), tokens.row(4) | change)
    with pytest.raises(sr.errors.InputError, match=message):
        table.writer().add_batch(rows)
    assert tokens.check(contents(tokens.fill(table, 1))).tolist() == [0, 1, 2, 3]


def test_one_text_is_not_taken_for_a_batch_of_letters():
    with sr.Table(9, {"text": str}, heap_bytes=4096) as table:
        with pytest.raises(sr.errors.InputError, match="a value for each row"):
            table.writer().add_batch({"text": "abc"})
        assert table.added == 0


def test_a_row_may_fill_a_quarter_of_the_heap():
    with sr.Table(9, {"blob": bytes}, heap_bytes=4000) as table, table.writer() as writer:
        for number in range(30):
            blob = bytes([number]) * 1000
            assert table.get(writer.add({"blob": blob}))["blob"].item() == blob
        assert len(table) == 4
        with pytest.raises(sr.errors.InputError, match="1001 bytes"):
            writer.add({"blob": bytes(1001)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heap_bytes": None}, "heap_bytes: 'tokens' varies in size"),
        ({"heap_bytes": 2**39}, "heap_bytes: expected an integer"),
        ({"eviction": "reservoir"}, "the heap evicts"),
        ({"rewritable": ["note"]}, "may not fit"),
        ({"rewritable": ["image"], "compress": ["image"]}, "may not fit"),
        ({"compress": ["imag"]}, "nearest are .'image"),
        ({"compress": "image"}, "a list of paths"),
    ],
    ids=str,
)
def test_refused_options(varying, options, message):
    with pytest.raises(sr.errors.InputError, match=message):
        varying(**options)


def test_refused_uses(varying, table):
    with pytest.raises(sr.errors.InputError, match="nothing would lie in a heap"):
        table(heap_bytes=4096)
    held = tokens.fill(varying(compress=["code"]), 9)
    for options, message in (
        ({"where": {"tokens": 1}}, "no field of one"),
        ({"where": {"code": 1}}, "it is compressed"),
        ({"out": held.sample(2)}, "varies in size"),
    ):
        with pytest.raises(sr.errors.InputError, match=message):
            held.sample(2, **options)
    out = held.sample(2, fields=["code", "image"])
    assert held.sample(2, fields=["code", "image"], out=out) is out
    assert_same(out["image"], np.array(tokens.batch(out["code"])["image"]))


@settings(max_examples=150)
@given(
    st.integers(1, 30),
    st.lists(st.none() | st.lists(st.integers(0, 512), max_size=9), max_size=30),
)
def test_the_oldest_rows_go_when_rows_or_heap_run_out(capacity, calls):
    """None stands for a clear. A row goes once 16 newer blocks have been taken since its first."""
    with sr.Table(capacity, {"blob": bytes}, heap_bytes=2048) as table, table.writer() as writer:
        model, head = [], 0
        for sizes in calls:
            if sizes is None:
                table.clear(), model.clear()
                continue
            blobs = [bytes([(table.added + n) % 256]) * size for n, size in enumerate(sizes)]
            writer.add_batch({"blob": blobs})
            for blob in blobs:
                model.append((head, blob))
                head += -(-len(blob) // 128)
            held = [blob for first, blob in model[-capacity:] if not blob or head - first <= 16]
            assert contents(table)["blob"].tolist() == held == table.newest(99)["blob"].tolist()
            assert (len(table), table.stats()["heap_used"]) == (len(held), sum(map(len, held)))


@pytest.mark.parametrize("alpha", [None, 1])
def test_draws_are_fair_where_the_heap_holds_few_of_the_rows(varying, alpha):
    table = varying(100_000, heap_bytes=16384, alpha=alpha)
    codes = np.arange(900)
    table.writer().add_batch(tokens.batch(codes), priority=alpha and 1.0 + codes % 3)
    held = contents(table)["code"]
    assert 40 < len(held) == len(table) < 128
    drawn = table.sample(50_000, fields=["code"])["code"]
    assert_frequencies(drawn, held, 1 + held % 3 * (alpha or 0))


def test_stats_say_what_evicts(varying):
    def limit(table):
        return table.stats()["limited_by"], table.stats()["heap_evicted"] > 0

    by_rows, by_heap = varying(20), varying(1000, heap_bytes=4096)
    assert limit(tokens.fill(by_rows, 20)) == limit(tokens.fill(by_heap, 5)) == (None, False)
    assert limit(tokens.fill(by_rows, 2000)) == ("rows", False)
    assert limit(tokens.fill(by_heap, 2000)) == ("heap", True)
    by_heap.wait_for(1000, timeout=0)  # it will never hold more
    by_heap.clear()
    assert limit(by_heap) == (None, False) and by_heap.stats()["heap_used"] == 0


def test_a_full_heap_holds_writers_for_a_lossless_group(varying, children):
    table = varying(1000, heap_bytes=2048)
    with table.cursor(group="a", lossless=True) as cursor:

        def write(start):
            table.writer().add_batch(tokens.batch(range(start, start + 300)))

        children.start(write, 0), children.start(write, 300)
        until(lambda: waiting(table, "cursor"))
        assert table.added < 40
        codes = np.concatenate([tokens.check(cursor.take(200, 60)) for _ in range(3)])
        assert sorted(codes) == list(range(600)) and cursor.missed == 0


def test_a_timed_out_take_keeps_its_values(varying, compress):
    table = tokens.fill(varying(compress=compress), 3)
    with table.cursor() as cursor:
        with pytest.raises(TimeoutError):
            cursor.take(5, 0)
        tokens.fill(table, 9)
        assert [tokens.check(cursor.take(n, 0)).tolist() for n in (2, 3)] == [[0, 1], [2, 3, 4]]


def test_limited_draws(varying):
    table = tokens.fill(varying(max_times_sampled=2), 9)
    assert sorted(tokens.check(table.sample(18))) == sorted([*range(9)] * 2) and not len(table)


@pytest.mark.slow
def test_no_torn_value_in_a_heap_that_laps_all_the_time(varying, children, compress):
    table = tokens.fill(varying(64, heap_bytes=4096, compress=compress), 9)

    def write(start):
        writer, rows = table.writer(), tokens.batch(range(start, start + 500))
        while True:
            writer.add_batch(rows)

    for start in (1000, 2000, 3000):
        children.start(write, start)
    seen = set()
    while table.added < 400_000 or len(seen) < 500:
        seen.update(tokens.check(table.sample(64)), tokens.check(table.newest(9)))


@pytest.mark.slow
def test_batches_do_not_leak(varying, compress):
    table = tokens.fill(varying(compress=compress), 50)
    rows = tokens.batch(range(50))

    def work():
        for _ in range(200):
            table.writer().add_batch(rows), table.sample(50), table.get([1, 2])
        return sys.getallocatedblocks()

    assert -work() + work() < 150


@pytest.mark.slow
def test_writers_whose_rows_together_exceed_the_heap_all_get_through(children):
    with sr.Table(99, {"blob": bytes}, heap_bytes=128 << 20) as table:
        barrier = FORK.Barrier(8)

        def write(number):
            writer, blob = table.writer(), bytes([number]) * (30 << 20)
            barrier.wait()
            writer.add({"blob": blob})

        children.join(*(children.start(write, number) for number in range(8)))
        assert table.added == 8 and len(set(table.newest(1)["blob"][0])) == 1


def test_a_draw_does_not_wait_for_writers_whom_its_own_cursor_keeps_out_of_the_heap(
    varying, children
):
    table = varying(1000, heap_bytes=2048, limiter=sr.RateLimiter(min_size=500))
    with table.cursor(lossless=True) as one, table.cursor(lossless=True) as other:
        one.read(), other.read()
        children.start(tokens.fill, table, 999)
        with pytest.raises(sr.errors.EmptyError, match="a lossless cursor that this thread reads"):
            table.sample(1, timeout=60)


def test_newest_counts_afresh_where_empty_rows_outlast_newer_ones():
    with sr.Table(9000, {"blob": bytes}, heap_bytes=1000 * 128, seed=0) as table:
        writer = table.writer()
        for blobs in ([b""] * 3000 + [b"x"] * 900, [bytes(30_000)] * 4):
            writer.add_batch({"blob": blobs})
            drawn = table.sample(30_000, newest=1000, fields=[])["ids"]
            assert_same(np.unique(drawn), table.newest(1000)["ids"])


def test_wait_for_waits_again_once_draws_have_emptied_a_full_heap(varying):
    table = tokens.fill(varying(heap_bytes=2048, max_times_sampled=1), 50)
    table.sample(len(table))
    with pytest.raises(TimeoutError):
        table.wait_for(1, timeout=0)


def test_an_index_picks_the_same_steps_from_a_ragged_field_as_from_the_others(varying):
    batch = tokens.fill(varying(), 50).sample_sequences(4, 3)
    held = batch["mask"].all(1)
    assert held.any()
    for index in np.s_[1:3], [3, 0], batch["mask"], np.s_[:, 0], held:
        picked, (padded, mask) = batch["tokens"][index], batch["tokens"].padded()
        assert picked.lengths.shape == batch["code"][index].shape
        assert picked.values.tolist() == padded[index][mask[index]].tolist()


@pytest.mark.parametrize(
    "element", [spaces.Box(0, 1, (3,)), spaces.MultiDiscrete([3]), sr.Ragged(int), str, None]
)
def test_no_declaration_loses_its_shape(element):
    with pytest.raises(sr.errors.InputError, match="^Ragged: expected one element's dtype"):
        sr.Ragged(element)
    foreign_space = SimpleNamespace(dtype=np.dtype(np.float32), shape=(3,))
    with pytest.raises(sr.errors.InputError, match="^a: .* can carry a shape"):
        sr.Table(9, {"a": foreign_space})


def test_a_ragged_array_is_not_taken_for_a_padded_one(varying):
    ragged = sr.RaggedArray([1, 2, 3], [0, 1, 3])
    for index in (2, np.s_[:, :-1]):
        with pytest.raises(IndexError, match=r"\.padded\(\)"):
            ragged[index]
    for compare, other in ((operator.eq, 2), (operator.ne, np.array(2))):
        with pytest.raises(TypeError, match=r"\.padded\(\)"):
            compare(ragged, other)
    assert ragged in {ragged} and ragged not in [None]
    with pytest.raises(sr.errors.InputError, match=r"^tokens: .*\(any length\), got \(1, 3\)"):
        varying().writer().add(tokens.row(1) | {"tokens": [[1, 2, 3]]})
