"""Files of every format version still open whole."""

import json
import pickle

import numpy as np
import pytest

import shmreplay as sr
from shmreplay._replay import format1
from tests.helpers import boards, calls, rows, tokens
from tests.helpers.support import (
    ROOT,
    assert_frequencies,
    assert_same,
    contents,
    need,
    unpack_fixture,
)


def opened(fixture, kind, directory):
    path = unpack_fixture(fixture.stem, directory / "file")
    if fixture.stem.startswith("segment"):
        return kind.attach(path.name, directory=directory)
    return (kind.load if fixture.stem.startswith("checkpoint") else sr.offline.load_parquet)(path)


FIXTURES = [
    fixture
    for kind in ("checkpoint", "recording", "segment")
    for fixture in sorted(ROOT.glob(f"tests/fixtures/{kind}-*.gz"))
]
TABLES = [fixture for fixture in FIXTURES if fixture.stem.endswith("table")]
HEAPS = [fixture for fixture in FIXTURES if fixture.stem.endswith("heap")]


@pytest.mark.parametrize("fixture", HEAPS, ids=lambda path: path.stem)
def test_a_fixture_with_a_heap(tmp_path, fixture):
    with opened(fixture, sr.Table, tmp_path) as table:
        assert tokens.check(contents(table)).tolist() == list(range(30, 60))
        tokens.check(tokens.fill(table, 20).sample(200))


@pytest.mark.parametrize("fixture", TABLES, ids=lambda path: path.stem)
def test_a_tables_fixture(tmp_path, fixture):
    with opened(fixture, sr.Table, tmp_path) as table:
        assert_same(contents(table), boards.batch(range(30, 60)))
        assert len(table) == 30 == table.sample_sequences(1, 30, burn_in=29)["mask"].sum()
        boards.check(boards.fill(table, 20).sample(200))


@pytest.mark.parametrize(
    "fixture", [f for f in FIXTURES if f not in TABLES + HEAPS], ids=lambda path: path.stem
)
def test_fixture(tmp_path, fixture):
    with opened(fixture, sr.ReplayBuffer, tmp_path) as buffer:
        full = fixture.stem.endswith("full")
        assert_same(contents(buffer), rows.stream(1, 27 if full else 20, 60))
        assert {len(episode) for episode in buffer.sample_episodes(40)} == {2, 12}
        if full:
            codes = rows.codes(1, 27, 60)
            assert_frequencies(buffer.sample(9000)["action"], codes, (1 + codes % 5) ** 0.5)
        rows.check_everything(rows.fill(buffer, 30, 2))


def test_nested_weights_of_format_3(tmp_path):
    unpack_fixture("weights-3", tmp_path / "it")
    with sr.SharedWeights.attach("it", directory=tmp_path) as weights:
        pulled = weights.pull()
        assert_same(pulled["actor"], {"w": np.arange(6, dtype=np.float32).reshape(2, 3)})
        assert (pulled["epsilon"], weights.version, weights.publish(pulled)) == (0.5, 7, 8)


def test_a_channel_of_format_3(tmp_path):
    unpack_fixture("channel-3", tmp_path / "it")
    with sr.Channel.attach("it", directory=tmp_path) as channel, channel.serve(calls.negate):
        calls.call(channel, [3, 4, 5])
        assert channel.stats()["calls"] == 2


def test_the_offsets_of_format_1_are_those_of_its_release():
    checked = 0
    for case in json.loads((ROOT / "tests/fixtures/layouts-1.json").read_text()):
        for golden in case["layouts"]:
            placed = format1.segment_placement(golden["settings"] | {"schema": case["schema"]})
            fields = [[field["offset"], *field.get("frame", [0, 0])] for field in placed["fields"]]
            size = placed["regions"]["records"] + golden["settings"]["capacity"] * placed["stride"]
            assert (fields, size) == (golden["fields"], golden["nbytes"])
            assert (placed["stride"], placed["slots"]) == (golden["stride"], golden["slots"])
            checked += 1
    assert checked > 100


def test_objects_that_users_pickled_with_the_first_release():
    episode, *others = pickle.loads((ROOT / "tests/fixtures/objects-1.pickle").read_bytes())
    assert (episode.id, episode.total_reward, episode.terminated) == (7, 3, True)
    limiter, info = sr.RateLimiter(2, min_size=3), sr.WorkerInfo(1, 2, 3, None, None)
    assert others == [limiter, sr.Hindsight(max), (1, 2, 3), info]


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot unpickle the arrays of NumPy 2")
def test_handles_that_users_pickled_with_the_first_release(tmp_path, monkeypatch):
    need("torch"), need("pyarrow")
    monkeypatch.chdir(tmp_path), (tmp_path / "run").mkdir()
    opened(ROOT / "tests/fixtures/segment-1-plain.gz", sr.ReplayBuffer, tmp_path).close()
    saved = (ROOT / "tests/fixtures/handles-1.pickle").read_bytes()
    buffer, dataset, unbound, bound, *classes = pickle.loads(saved)
    assert classes == [sr.ReplayBuffer, sr.SharedWeights]
    with buffer, bound, unbound:
        assert len(buffer) == 40 and [len(batch["ids"]) for batch in dataset] == [2, 2, 2]
        bound.add_transition(1, 2, 3, 4, True, False, extras={"x": 5})
        with sr.offline.load_parquet("run") as loaded:
            assert contents(loaded)["extras"]["x"].tolist() == [5]
        assert buffer.export(unbound) == 40


@pytest.mark.skipif(np.__version__ < "2", reason="NumPy 1 cannot unpickle the arrays of NumPy 2")
def test_objects_that_users_pickled_with_the_second_release(tmp_path, monkeypatch):
    need("pyarrow")
    monkeypatch.chdir(tmp_path), (tmp_path / "run").mkdir()
    saved = (ROOT / "tests/fixtures/objects-2.pickle").read_bytes()
    episode, limiter, hindsight, report, info, ragged, array, recorder, names = pickle.loads(saved)
    assert (episode.id, episode.total_reward, episode.terminated) == (7, 3, True)
    assert (limiter, hindsight) == (sr.RateLimiter(2, min_size=3), sr.Hindsight(max))
    assert (*report, report.agent, report.info) == (1, 2, 3, "x", {"k": 1})
    assert (info.seed, ragged, array[1].tolist()) == (2, sr.Ragged(np.int32), [2, 3])
    assert {sr.Table, sr.Mixture, sr.VectorWriter, sr.collect, sr.segments.find} < set(names)
    with recorder:
        recorder.add_transition(1, 2, 3, 4, True, False, extras={"x": 5, "text": "six"})
    with sr.offline.load_parquet("run") as loaded:
        assert contents(loaded)["extras"]["text"].tolist() == ["six"]
