import pickle
import signal

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay import errors
from shmreplay.offline import load_parquet
from tests.helpers import rows
from tests.helpers.support import (
    assert_same,
    contents,
    need,
    program,
    succeed,
    until,
    with_small_mount,
)
from tests.replay.test_schema import DTYPES, NESTED

pq = need("pyarrow.parquet")


def tables(directory):
    return [pq.read_table(path) for path in sorted(directory.iterdir())]


def recorded(directory):
    return [code for table in tables(directory) for code in table["actions"].to_pylist()]


def recorder_in(directory, **options):
    return sr.Recorder(directory, rows.OBS, rows.ACTION, **options)


@pytest.mark.parametrize("singly", [False, True])
@pytest.mark.parametrize(
    ("limit", "sizes"), [(30, [30, 30, 30, 10]), (None, [100]), (50, [50, 50])]
)
def test_each_step_is_written_once(tmp_path, limit, sizes, singly):
    recorder, batch = recorder_in(tmp_path, max_rows_per_file=limit), rows.stream(1, 0, 100)
    for step in rows.one_by_one(batch) if singly else ():
        recorder.add_transition(*step)
    if not singly:
        recorder.add_transitions(**batch)
    recorder.stop()
    recorder.stop()
    assert [len(table) for table in tables(tmp_path)] == sizes
    assert recorded(tmp_path) == batch["action"].tolist()
    assert (
        np.concatenate([table["t"] for table in tables(tmp_path)]).tolist()
        == rows.time_of(batch["action"]).tolist()
    )
    assert tables(tmp_path)[0].column_names == [
        "obs",
        "actions",
        "rewards",
        "new_obs",
        "terminateds",
        "truncateds",
        "eps_id",
        "t",
    ]
    with pytest.raises(errors.ClosedError):
        recorder.add_transitions(**batch)


def test_episode_files_count_episodes_and_stop_writes_the_unfinished_one(tmp_path):
    with recorder_in(tmp_path, episodes=True, max_rows_per_file=2) as recorder:
        recorder.add_transitions(**rows.stream(1, 0, 40))
        assert [len(table) for table in tables(tmp_path)] == [2, 2]
    assert [len(actions) for actions in recorded(tmp_path)] == [7, 1, 23, 2, 7]
    assert len(tables(tmp_path)[0]["obs"][0]) == 8
    assert_same(contents(load_parquet(tmp_path)), rows.stream(1, 0, 40))


@pytest.mark.parametrize("episodes", [False, True])
@pytest.mark.parametrize(
    ("columns", "compressed"),
    [
        (["actions"], {"actions": "ZSTD"}),
        ({"obs": "snappy", "next_obs": "gzip"}, {"obs": "SNAPPY", "new_obs": "GZIP"}),
        ((), {}),
    ],
)
def test_compression_is_column_by_column(tmp_path, columns, compressed, episodes):
    if episodes and "new_obs" in compressed:
        with pytest.raises(errors.InputError, match="no 'new_obs'"):
            recorder_in(tmp_path, compress_columns=columns, episodes=True)
        return
    with recorder_in(tmp_path, compress_columns=columns, episodes=episodes) as recorder:
        recorder.add_transitions(**rows.stream(1, 0, 9))
    group = pq.read_metadata(next(tmp_path.iterdir())).row_group(0).to_dict()["columns"]
    codecs = {column["path_in_schema"].split(".")[0]: column["compression"] for column in group}
    assert {name: codec for name, codec in codecs.items() if codec != "UNCOMPRESSED"} == compressed


@pytest.mark.parametrize("episodes", [False, True])
def test_dtypes_shapes_and_nesting_survive(make, tmp_path, episodes):
    extras = {dtype: np.dtype((dtype, (2, 1))) for dtype in DTYPES} | {
        "half": np.float16,
        "tree": NESTED,
    }
    buffer = make(64, NESTED, NESTED["z"], extras=extras)
    NESTED.seed(0)
    values = {dtype: [[1], [0]] for dtype in DTYPES} | {"half": np.nan, "tree": NESTED.sample()}
    with buffer.writer(record=sr.Recorder(tmp_path, episodes=episodes)) as writer:
        obs = NESTED.sample()
        for t in range(9):
            writer.add_transition(
                obs, obs["z"], t, obs := NESTED.sample(), t == 4, False, extras=values
            )
    loaded = load_parquet(tmp_path)
    assert_same(contents(loaded), contents(buffer))
    assert (loaded.observation_space, loaded.extras) == (NESTED, buffer.extras)


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [False, True])
@pytest.mark.parametrize("live", [False, True])
def test_interleaved_streams_keep_their_episodes_across_files(make, tmp_path, episodes, live):
    buffer, recorder = (
        make(9000, frame_stack=4),
        sr.Recorder(tmp_path, episodes=episodes, max_rows_per_file=17),
    )
    with buffer.vector_writer(rows.Envs(5), record=recorder if live else None) as writer:
        rows.fill_interleaved(writer, range(5), 0, 200)
    if not live:
        assert buffer.export(recorder, progress=True) == 1000
    loaded = load_parquet(tmp_path, frame_stack=4, seed=0, progress=True)
    held = contents(loaded)["action"]
    assert sorted(held) == sorted(contents(buffer)["action"])
    batch = loaded.sample(1000, n_step=2, gamma=1, replace=False)
    assert_same(rows.check(batch, 2, 1) == 2, np.isin(batch["action"] + 1, held))


def test_chunks_of_an_episode_share_its_id(make, tmp_path):
    buffer = rows.fill(make(), 7)
    (episode,) = buffer.sample_episodes(1)
    for target in (recorder_in(tmp_path / "a"), buffer.writer(record=tmp_path / "b")):
        with target:
            target.add_transitions(**rows.stream(2, 0, 2))
            target.end_episode()
            target.add_transitions(**rows.stream(2, 2, 3))
            target.add_episode(episode[:3])
            target.add_episode(sr.Episode.from_arrays(episode.observations[:2], [0], [0]))
            target.add_episode(episode[3:])
    for name in "ab":
        (table,) = tables(tmp_path / name)
        assert [int(text[-1]) for text in table["eps_id"].to_pylist()] == [
            0,
            0,
            1,
            2,
            2,
            2,
            3,
            2,
            2,
            2,
            2,
        ]


@pytest.mark.slow
@pytest.mark.parametrize("envs", [1, 2])
def test_a_pools_stop_flushes_every_worker(tmp_path, envs):
    def make_env():
        env = gym.make("CartPole-v1")
        return (
            env if envs == 1 else gym.vector.SyncVectorEnv([lambda: gym.make("CartPole-v1")] * envs)
        )

    with sr.ReplayBuffer.from_env(make_env(), 10**6) as buffer:
        with sr.RolloutPool(
            buffer,
            make_env,
            lambda _: lambda obs: np.zeros(obs.shape[:-1], int)[()],
            workers=2,
            record=tmp_path,
        ):
            until(lambda: [slot["rows"] > 50 for slot in buffer.stats()["slots"]] == [True] * 2)
        assert len(list(tmp_path.iterdir())) == 2
        on_disk, held = (
            np.unique(contents(b)["next_obs"], axis=0) for b in (load_parquet(tmp_path), buffer)
        )
        assert_same(on_disk, held)


@pytest.mark.slow
@pytest.mark.parametrize("block", ["with recorder", "if True"])
@pytest.mark.parametrize("ending", ["exit", "exception", "ctrl-c"])
def test_every_way_out_flushes(children, tmp_path, block, ending):
    code = f"""
    recorder = sr.Recorder(sys.argv[1], rows.OBS, rows.ACTION)
    {block}:
        recorder.add_transitions(**rows.stream(1, 0, 9))
        if not os.fork():
            sys.exit()
        os.wait()
        print(flush=True)
        assert input() == "exit"
    """
    child = children.launch(program(code, tmp_path))
    child.stdout.readline()
    if ending == "ctrl-c":
        child.send_signal(signal.SIGINT)
    child.communicate(ending + "\n")
    assert recorded(tmp_path) == rows.codes(1, 0, 9).tolist()


def test_a_forked_child_flushes_as_it_ends(children, tmp_path):
    recorder = recorder_in(tmp_path)
    children.join(children.start(lambda: recorder.add_transitions(**rows.stream(1, 0, 9))))
    assert recorded(tmp_path) == rows.codes(1, 0, 9).tolist()


def test_a_full_disk_raises_and_keeps_the_rows(tmp_path):
    code = """
    ballast = sys.argv[1] + "/ballast"
    open(ballast, "wb").write(bytes(1 << 20))
    recorder = sr.Recorder(sys.argv[1], rows.OBS, rows.ACTION, max_rows_per_file=60)
    for attempt in (lambda: recorder.add_transitions(**rows.stream(1, 0, 100)), recorder.stop):
        try:
            attempt()
        except sr.errors.NoSpaceError:
            print(os.listdir(sys.argv[1]))
    os.unlink(ballast)
    recorder.stop()
    held = sr.offline.load_parquet(sys.argv[1]).cursor().read()
    print((held["action"] == rows.codes(1, 0, 100)).all())
    """
    printed = succeed(with_small_mount(tmp_path, "1m", program(code, tmp_path))).stdout
    assert printed.split() == ["['ballast']", "['ballast']", "True"]


def test_a_copy_starts_empty_and_shares_the_directory(tmp_path):
    with recorder_in(tmp_path) as recorder:
        recorder.add_transitions(**rows.stream(1, 0, 3))
        with pickle.loads(pickle.dumps(recorder)) as copy:
            copy.add_transitions(**rows.stream(2, 0, 4))
    assert sorted(map(len, tables(tmp_path))) == [3, 4]


def test_refusals_come_before_any_row(make, tmp_path):
    for options in (
        {"max_rows_per_file": 0},
        {"compress_columns": "obs"},
        {"compress_columns": {"obs": "zip"}},
    ):
        with pytest.raises(errors.InputError, match=next(iter(options))):
            recorder_in(tmp_path, **options)
    for extras in ({"t": int}, {"z": complex}):
        with pytest.raises(errors.InputError, match=f"{next(iter(extras))}: "):
            make(extras=extras, max_writers=1).writer(record=tmp_path)
    with pytest.raises(errors.InputError, match="other spaces"):
        make(extras={"x": int}).writer(record=recorder_in(tmp_path))
    with pytest.raises(errors.InputError, match="two spaces"):
        sr.Recorder(tmp_path).add_transitions(**rows.stream(1, 0, 1))


def test_rows_keep_their_order_between_a_plain_and_a_compressed_table(tmp_path):
    fields, recorder = {"x": np.dtype((np.int64, 8))}, sr.Recorder(tmp_path)
    with (
        sr.Table(64, fields) as plain,
        sr.Table(64, fields, compress=["x"], heap_bytes=65536) as compressed,
        plain.writer(record=recorder) as one,
        compressed.writer(record=recorder) as other,
    ):
        for n in range(10):
            writer = other if n % 2 else one
            writer.add({"x": np.full(8, n)})
    (written,) = tables(tmp_path)
    assert [row[0] for row in written["x"].to_pylist()] == list(range(10))
