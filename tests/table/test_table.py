"""A Table's rows, and the calls that it shares with ReplayBuffer: get, newest, fields and ids."""

import json
import pickle

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.cli import main
from shmreplay.errors import FormatError, InputError
from tests.helpers import boards, rows
from tests.helpers.support import assert_frequencies, assert_same, contents, need


def test_rows_come_back_in_any_process(table, children):
    made = table(8)
    children.join(children.start(lambda: made.writer().add_batch(boards.batch(range(5)))))
    with pickle.loads(pickle.dumps(made)) as attached, attached.writer() as writer:
        assert [writer.add(boards.row(n)) for n in range(5, 11)] == list(range(5, 11))
        assert type(attached) is sr.Table and attached.fields == boards.FIELDS
    assert_same(contents(made), boards.batch(range(3, 11)))
    assert (len(made), made.added, made.nbytes) == (8, 11, sr.Table.bytes_needed(8, boards.FIELDS))
    batch = made.sample(8000)
    assert list(batch) == [*boards.FIELDS, "ids"]
    assert_frequencies(boards.check(batch), range(3, 11), np.ones(8))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "at least one"),
        ([np.float32], "fields: expected a dict"),
        ({"mask": bool}, "mask: .* 'loss_mask'"),
        ({"a": {"b": "nonsense"}}, r"a\.b: expected a space"),
        ({"a": {"b": object}}, r"a\.b: .*'object'.* boolean or numeric"),
    ],
)
def test_bad_fields(fields, message):
    with pytest.raises(InputError, match=message):
        sr.Table(8, fields)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"board": np.zeros((2, 3))}, r"board: expected shape \(2, 3, 3\)"),
        ({"score": {"value": [1, 2]}}, r"^score\.ready: missing"),
        ({"score": {"value": [1, 2], "ready": [0, 2]}}, r"^score\.ready: 2 cannot"),
        ({"ids": [0, 1]}, "^ids: unknown key"),
        ({"code": 3}, "^code: expected a leading axis"),
    ],
)
def test_a_refused_add_names_the_path_and_changes_nothing(table, change, message):
    with (made := table()).writer() as writer:
        with pytest.raises(InputError, match=message):
            writer.add_batch(boards.batch([0, 1]) | change)
        with pytest.raises(InputError, match="row: expected a dict"):
            writer.add([1, 2])
    assert made.added == 0


def test_each_kind_says_which_it_is(table, make, tmp_path):
    for made, other in ((table(), sr.ReplayBuffer), (make(), sr.Table)):
        made.save(tmp_path / "file")
        for open_as in (lambda: other.attach(made.name), lambda: other.load(tmp_path / "file")):  # noqa: B023
            with pytest.raises(FormatError, match=f"holds {type(made).__name__}, not"):
                open_as()


def test_get(table):
    made = boards.fill(table(8), 11)
    ids = np.array([[10, 2, -1], [3, 11, 2**54 + 10]])
    batch, held = made.get(ids), np.array([[1, 0, 0], [1, 0, 0]], bool)
    assert_same((batch.pop("ids"), batch.pop("mask")), (ids, held))
    assert_same(boards.take(batch, held), boards.batch([10, 3]))
    assert not any(np.any(leaf) for leaf in boards.leaves(boards.take(batch, ~held)))
    assert made.get(5)["board"].shape == (3, 3) and made.get([])["board"].shape == (0, 3, 3)
    assert made.get(np.int32([4, 9, 5])[::2])["code"].tolist() == [4, 5]
    for wrong in ([1.0], [True], "1"):
        with pytest.raises(InputError, match="ids: expected"):
            made.get(wrong)


def test_newest(table):
    made = table(8)
    assert made.newest(3)["board"].shape == (0, 3, 3)
    boards.fill(made, 11)
    for count, expected in ((0, []), (3, [8, 9, 10]), (10**12, list(range(3, 11)))):
        batch = made.newest(count)
        assert (
            boards.check(batch).tolist() == batch["ids"].tolist() == expected
            and "mask" not in batch
        )


def test_newest_finds_rows_that_unused_ids_left_in_place(table):
    made = boards.fill(table(1024), 1024)
    with made.cursor(lossless=True), pytest.raises(TimeoutError):
        (idle := made.writer(timeout=0)).add_batch(boards.batch(range(64)))
    boards.fill(made, 100)
    assert_same(made.newest(1024), contents(made, ids=True))
    idle.close()


READINGS = {
    "sample": lambda it, **options: it.sample(9, **options),
    "sequences": lambda it, **options: it.sample_sequences(9, 4, burn_in=2, **options),
    "batches": lambda it, **options: next(it.batches(9, count=1, **options)),
    "get": lambda it, **options: it.get([1, 20, 63], **options),
    "newest": lambda it, **options: it.newest(9, **options),
    "cursor": lambda it, **options: it.cursor().read(9, **options),
}


@pytest.mark.parametrize("reading", READINGS)
def test_fields_are_the_same_rows_with_less_in_them(table, make, reading):
    for create, fields, keys in (
        (lambda: boards.fill(table(40, alpha=1), 64), ["score.ready", "board"], {"board", "score"}),
        (lambda: rows.fill(make(40, frame_stack=4), 64), ["action"], {"action"}),
        (lambda: rows.fill(make(40, frame_stack=4), 64), ("next_obs",), {"next_obs"}),
    ):
        whole, some = (READINGS[reading](create(), fields=f) for f in (None, fields))
        whole.get("score", {}).pop("value", None)
        assert_same(some, {k: whole[k] for k in whole.keys() & {*keys, "ids", "mask", "weights"}})


def test_paths():
    fields = {"a.b": int, "a": {"b": int, "c": int}, "pair": spaces.Tuple([spaces.Discrete(9)] * 2)}
    with sr.Table(4, fields) as made:
        made.writer().add({"a.b": 1, "a": {"b": 2, "c": 3}, "pair": (4, 5)})
        assert made.get(0, fields=["a", "pair.1"]) == {
            "a": {"b": 2, "c": 3},
            "pair": {1: 5},
            "ids": 0,
            "mask": True,
        }
        assert list(made.sample(1, fields=[])) == ["ids"]
        for wrong, message in (
            (["a.b"], "several"),
            (["piar"], "no field 'piar'.*'pair'"),
            ("a", "a list"),
        ):
            with pytest.raises(InputError, match=f"fields: .*{message}"):
                made.sample(1, fields=wrong)


def test_out_with_fields(table):
    made = boards.fill(table(), 9)
    out = made.sample(5, fields=["code"])
    assert made.sample(5, fields=["code"], out=out) is out
    with pytest.raises(InputError, match=r"out\.board: missing"):
        made.sample(5, out=out)


def test_streams_and_sequences(table):
    made = table()
    with made.writer() as writer:
        writer.add_batch(boards.batch(range(6)), streams=["x", "y", "x", "y", "x", "y"])
        writer.end_episode("y")
        writer.add(boards.row(6), stream="x"), writer.add(boards.row(7), stream="y")
    batch = made.sample_sequences(200, 4, burn_in=3, step_ids=True)
    assert_same(batch["step_ids"], np.where(batch["mask"], batch["code"], -1))
    assert {tuple(ids[ids >= 0]) for ids in batch["step_ids"]} == {(0, 2, 4, 6), (1, 3, 5), (7,)}
    with pytest.raises(InputError, match="step_ids needs length"):
        made.batches(4, step_ids=True)


def test_priorities_and_the_limiter(table):
    made = table(alpha=1, limiter=sr.RateLimiter(1000, min_size=3, tolerance=0))
    writer = made.writer(timeout=0)
    writer.add(boards.row(0), priority=2)
    with pytest.raises(TimeoutError):
        made.sample(1, timeout=0)
    ids = writer.add_batch(boards.batch([1, 2, 3]), priority=[1, 5, 1])
    with pytest.raises(TimeoutError):
        writer.add(boards.row(4))
    assert made.update_priorities(ids[-1:], 0) == 1 and len(made.newest(9)["ids"]) == 4
    assert_frequencies(made.sample(9000)["code"], range(4), [2, 1, 5, 0])


def test_checkpoints(table, tmp_path):
    made = boards.fill(table(8, alpha=1, rewritable=["score"]), 11)
    made.update([9], {"score": {"value": [-1], "ready": [True]}})
    made.save(tmp_path / "file")
    for options in ({}, {"capacity": 99, "rewritable": ["board"]}, {"rewritable": []}):
        with sr.Table.load(tmp_path / "file", **options) as loaded:
            assert_same(loaded.newest(9), made.newest(9))
            assert loaded.rewritable == tuple(options.get("rewritable", ["score"]))
            assert loaded.sample_sequences(9, 8, burn_in=7)["mask"].sum(1).tolist() == [8] * 9


@pytest.mark.filterwarnings("ignore:the data has no 'later'")
@pytest.mark.parametrize("live", [False, True])
def test_parquet(tmp_path, make, live):
    pandas = need("pandas")
    fields = boards.FIELDS | {"t": np.dtype(np.int8)}
    with sr.Table(99, fields) as made:
        with made.writer(record=tmp_path / "ours" if live else None) as writer:
            writer.add_batch(boards.batch(range(8)) | {"t": [5] * 8}, streams=[0] * 3 + [1] * 5)
            writer.add(boards.row(8) | {"t": 5}, stream=1)
        assert live or made.export(tmp_path / "ours") == 9
        frame = pandas.read_parquet(tmp_path / "ours")
        assert frame["_t"].tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 5]
        frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "shuffled.parquet")
        into = sr.Table(9, fields | {"later": np.float32}, rewritable=["later"])
        for loaded in (
            sr.offline.load_parquet(tmp_path / "ours"),
            sr.offline.load_parquet(tmp_path / "shuffled.parquet", into),
        ):
            with loaded:
                assert_same(loaded.newest(9, fields=list(fields)), made.newest(9))
                assert set(loaded.sample_sequences(99, 6, burn_in=5)["mask"].sum(1)) == {3, 6}
        with pytest.raises(InputError, match="rows of a Table, not of a ReplayBuffer"):
            sr.offline.load_parquet(tmp_path / "ours", make())
        with pytest.raises(InputError, match="episodes=True is refused"):
            made.export(sr.Recorder(tmp_path / "no", episodes=True))
        with pytest.raises(InputError, match="needs a ReplayBuffer"):
            sr.offline.load_arrays({}, made)


def test_the_torch_helpers(table):
    torch = need("torch")
    from shmreplay.integrations.torch import ReplayDataset

    dataset = ReplayDataset(boards.fill(table(), 9), 4, count=3, length=2, fields=["board"])
    loader = torch.utils.data.DataLoader(dataset, batch_size=None, num_workers=1)
    assert [batch["board"].shape for batch in loader] == [(4, 2, 3, 3)] * 3


def test_the_command(table, tmp_path, capsys):
    boards.fill(table(name="it", directory=tmp_path, rewritable=["score"]), 9)
    printed = []
    for command in (
        "ls",
        "inspect it --json",
        "top it --count 1 --interval 0",
        f"save it {tmp_path}/file",
    ):
        assert main([*command.split(), "--directory", str(tmp_path)]) == 0
        printed.append(capsys.readouterr().out)
    facts = json.loads(printed[1])
    assert "Table" in printed[0] and "9 of 64 rows" in printed[2]
    assert (facts["rewritable"], facts["fields"][-1]["path"]) == (["score"], "score.ready")
    assert len(sr.Table.load(tmp_path / "file")) == 9


def test_no_masked_value_is_taken_for_data():
    fields = {"x": np.float32, "r": sr.Ragged(np.float32)}
    pair, ids = np.ma.masked_equal(np.float32([1, -999]), -999), np.ma.masked_equal([0, 1], 1)
    with sr.Table(9, fields, alpha=1, rewritable=["x"], heap_bytes=4096) as table:
        writer = table.writer()
        writer.add_batch({"x": np.ma.array([1, 2]), "r": [[], []]})
        for call in (
            lambda: writer.add_batch({"x": pair, "r": [[], []]}),
            lambda: writer.add({"x": np.ma.masked, "r": []}),
            lambda: writer.add({"x": 0, "r": pair}),
            lambda: writer.add({"x": 0, "r": []}, priority=np.ma.masked),
            lambda: table.get(ids),
            lambda: table.update(ids, {"x": [7, 7]}),
            lambda: table.update_priorities(ids, [1, 1]),
            lambda: table.update_priorities(np.arange(2), abs(pair)),
        ):
            with pytest.raises(InputError, match="masked"):
                call()
        assert table.newest(9)["x"].tolist() == [1, 2]


def test_an_iterator_of_paths_is_not_used_up_by_its_check(table):
    with pytest.raises(InputError, match="^rewritable: expected a list"):
        table(rewritable=iter(["score"]))
    with pytest.raises(InputError, match="^fields: expected a list"):
        table().batches(1, fields=iter(["score"]))


def test_a_dataframe_is_no_list_of_texts():
    frame = need("pandas").DataFrame({"prompt": ["a", "b"]})
    with sr.Table(9, {"text": str}, heap_bytes=4096) as table:
        with pytest.raises(InputError, match="got one DataFrame"):
            table.writer().add_batch({"text": frame[["prompt"]]})
        assert len(table.writer().add_batch({"text": frame["prompt"]})) == 2
