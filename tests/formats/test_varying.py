"""Values of varying size, and compressed ones, in files."""

import gymnasium as gym
import pytest

import shmreplay as sr
from tests.helpers import rows, tokens
from tests.helpers.envs import check_spelling
from tests.helpers.support import assert_same, contents, need
from tests.replay.test_varying import spelled


@pytest.mark.parametrize("compress", [[], ["tokens", "note", "image"]])
def test_a_checkpoint(varying, tmp_path, compress):
    table = tokens.fill(varying(200, heap_bytes=16384, compress=compress, alpha=1), 500)
    table.save(tmp_path / "saved")
    held = tokens.check(contents(table)).tolist()
    for options in ({}, {"capacity": 30}, {"heap_bytes": 4096}, {"heap_bytes": 1 << 20}):
        with sr.Table.load(tmp_path / "saved", **options) as loaded:
            kept = tokens.check(contents(loaded)).tolist()
            assert kept == held[-len(kept) :] and len(kept) == len(loaded) > 10
            assert (kept == held) == (options in ({}, {"heap_bytes": 1 << 20}))
            for _ in range(20):
                assert tokens.check(contents(tokens.fill(loaded, 9)))[-1] == loaded.added - 1
    with pytest.raises(sr.errors.InputError, match="a quarter of it"):
        sr.Table.load(tmp_path / "saved", heap_bytes=1024)


def test_a_checkpoint_of_values_larger_than_its_chunks(tmp_path):
    blobs = [bytes([n]) * size for n, size in enumerate([5, 3 << 20, 0, 1 << 19, 1 << 19, 7])]
    with sr.Table(9, {"blob": bytes}, heap_bytes=16 << 20) as table:
        table.writer().add_batch({"blob": blobs})
        table.save(tmp_path / "saved")
    with sr.Table.load(tmp_path / "saved") as loaded:
        assert contents(loaded)["blob"].tolist() == blobs


def test_a_checkpoint_of_compressed_frames(make, tmp_path):
    buffer = rows.fill(make(500, frame_stack=4, compress=["obs"], heap_bytes=16384), 300)
    buffer.save(tmp_path / "saved")
    with sr.ReplayBuffer.load(tmp_path / "saved") as loaded:
        assert_same(contents(loaded), contents(buffer))
        rows.check_everything(rows.fill(loaded, 50, 2))


@pytest.mark.slow
def test_any_flipped_bit_or_cut_in_a_checkpoint_is_refused(varying, tmp_path):
    tokens.fill(varying(), 9).save(path := tmp_path / "saved")
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            path.write_bytes(data)
            with pytest.raises(sr.errors.FormatError):
                sr.Table.load(path)


@pytest.mark.parametrize("through_pandas", [False, True])
@pytest.mark.parametrize("options", [{}, {"compress": ["tokens", "image"]}], ids=str)
def test_a_tables_recording(varying, tmp_path, through_pandas, options):
    pa, pq = need("pyarrow"), need("pyarrow.parquet")
    table = varying(9, **options)
    with table.writer(record=sr.Recorder(tmp_path, max_rows_per_file=99)) as writer:
        writer.add(tokens.row(0))
        writer.add_batch(tokens.batch(range(1, 100)))  # the second file has no element at all
    types = pq.read_table(tmp_path).schema
    assert types.field("tokens").type == pa.large_list(pa.int32())
    assert types.field("note").type[0].type == pa.large_string()
    for path in tmp_path.iterdir() if through_pandas else ():
        need("pandas").read_parquet(path).to_parquet(path)
    given = {"into": varying(100, **options)} if through_pandas else options
    with sr.offline.load_parquet(tmp_path, **given) as loaded:
        assert tokens.check(contents(loaded)).tolist() == list(range(100))
        assert through_pandas or loaded.stats()["heap_bytes"] < 100 * 300


@pytest.mark.parametrize("episodes", [False, True])
def test_steps_through_parquet(tmp_path, episodes):
    need("pyarrow")
    with spelled() as buffer:
        buffer.export(sr.Recorder(tmp_path, episodes=episodes))
    with sr.offline.load_parquet(tmp_path) as loaded:
        assert check_spelling(contents(loaded)) == [0, 1, 2, 3] * 6
        assert {len(episode) for episode in loaded.sample_episodes(9)} == {4}


def test_a_missing_text_is_refused(tmp_path):
    need("pandas").DataFrame({"text": ["a", None]}).to_parquet(tmp_path / "file")
    with sr.Table(9, {"text": str}, heap_bytes=4096) as table:
        with pytest.raises(sr.errors.InputError, match="'text': 1 values are missing"):
            sr.offline.load_parquet(tmp_path / "file", table)
        assert not table.added


def test_a_loader_sizes_the_heap_for_compressed_frames():
    steps = rows.stream(1, 0, 300)
    names = "observations", "actions", "rewards", "next_observations", "terminals", "timeouts"
    arrays = dict(zip(names, steps.values(), strict=True))
    with sr.offline.load_arrays(arrays, compress=["obs"], frame_stack=4) as loaded:
        assert_same(contents(loaded), steps)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minigrid_through_minari(tmp_path, monkeypatch):
    minari, _ = need("minari"), need("minigrid")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = gym.make("BabyAI-GoToLocal-v0")
    space = gym.spaces.Dict(
        {
            **env.observation_space,
            "mission": gym.spaces.Text(99, charset="abcdefghijklmnopqrstuvwxyz "),
        }
    )
    collector = minari.DataCollector(env, observation_space=space)
    episodes = sr.collect(collector, lambda obs: 2, episodes=4, seed=0)
    missions = [obs["mission"] for episode in episodes for obs in episode.observations[1:]]
    with sr.offline.load_minari(collector.create_dataset("grid/theirs-v0")) as loaded:
        held = contents(loaded)
        assert held["obs"]["mission"].tolist() == missions and loaded.stats()["broken_links"] == 0
        sr.offline.export_minari(loaded, "grid/ours-v0")
    with sr.offline.load_minari("grid/ours-v0") as again:
        assert contents(again)["obs"]["mission"].tolist() == missions
        assert_same(contents(again)["obs"]["image"], held["obs"]["image"])
    with spelled() as ragged, pytest.raises(sr.errors.InputError, match="no ragged arrays"):
        sr.offline.export_minari(ragged, "grid/ragged-v0")
