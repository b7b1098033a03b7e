"""Files as people really save them load as the clean ones do, or are refused by cause."""

import os
import shutil
import stat

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay import offline
from shmreplay.cli import main
from shmreplay.errors import FormatError, InputError, ShmReplayWarning
from tests.helpers import rows
from tests.helpers.support import WINDOWS, assert_same, contents, need, need_posix, program, succeed

pa, pq, pd = need("pyarrow"), need("pyarrow.parquet"), need("pandas")
NUMBER = spaces.Discrete(99)


@pytest.fixture
def frame():
    """Two episodes of ten steps, whose observations say nothing about their order."""
    t = np.arange(20) % 10
    return pd.DataFrame(
        {
            "obs": 0,
            "new_obs": 0,
            "actions": range(20),
            "rewards": 1.0,
            "eps_id": np.arange(20) // 10,
            "t": t,
        }
    ).assign(terminateds=np.arange(20) == 9, truncateds=np.arange(20) == 19)


@pytest.fixture
def load(make, tmp_path):
    def load(frame=None):
        if frame is not None:
            frame.to_parquet(tmp_path / "data.parquet")
        return offline.load_parquet(tmp_path, make(99, NUMBER, NUMBER))

    return load


def runs(buffer):
    """The actions of each run of linked steps."""
    batch = buffer.sample_sequences(2000, 20, burn_in=20)
    return sorted(
        {tuple(a[m].tolist()) for a, m in zip(batch["action"], batch["mask"], strict=True)}
    )


WHOLE = [tuple(range(10)), tuple(range(10, 20))]


def test_shuffled_rows_are_put_in_order(load, frame):
    buffer = load(frame.sample(frac=1, random_state=0))
    assert runs(buffer) == WHOLE
    assert_same(contents(buffer), contents(load(frame)))
    with pytest.raises(InputError, match="share their 'eps_id' and 't'"):
        load(pd.concat([frame, frame]).sample(frac=1, random_state=0))


def test_gaps_cut(load, frame):
    buffer = load(frame.iloc[[0, 7, 8, 9, *range(10, 20)]])
    assert runs(buffer) == [(0,), (7, 8, 9), WHOLE[1]] and buffer.stats()["broken_links"] == 1
    assert set(map(len, buffer.sample_episodes(30))) == {10}
    assert runs(load(frame.drop(columns="eps_id").iloc[[0, 7, 8]])) == [(0,), (7, 8)]


def test_runs_that_number_their_episodes_alike(load, frame):
    again = frame.assign(actions=frame.actions + 20)
    assert len(runs(load(pd.concat([frame.iloc[:15], again])))) == 4


def test_agents_that_share_an_episode(load, frame):
    both = frame.assign(eps_id=7, agent_id=np.where(frame.eps_id, "red", "blue")).sort_values("t")
    assert runs(load(both)) == WHOLE


@pytest.mark.parametrize("placed", [False, True])
def test_parts_numbered_without_padding(load, frame, tmp_path, placed):
    for n in range(20):
        part = frame if placed else frame.drop(columns=["eps_id", "t"])
        part.iloc[n : n + 1].to_parquet(tmp_path / f"part.{n}.parquet")
    assert runs(load()) == WHOLE


@pytest.mark.parametrize("column", ["eps_id", "terminateds"])
def test_partitions_are_columns(load, frame, tmp_path, column):
    frame.to_parquet(tmp_path, partition_cols=[column])
    assert runs(load()) == WHOLE


def test_a_folder_holds_what_pandas_reads(load, frame, tmp_path, tmp_path_factory):
    frame.to_parquet(tmp_path / "part-0000")
    for hidden in ("_temporary", ".ipynb_checkpoints"):
        (tmp_path / hidden).mkdir()
        frame.to_parquet(tmp_path / hidden / "copy.parquet")
    assert len(load()) == len(pd.read_parquet(tmp_path)) == 20
    frame.to_parquet((elsewhere := tmp_path_factory.mktemp("run")) / "more.parquet")
    if WINDOWS:  # where a link takes a privilege
        elsewhere.rename(tmp_path / "linked")
    else:
        (tmp_path / "linked").symlink_to(elsewhere)
    assert len(load()) == len(pd.read_parquet(tmp_path)) == 40
    (tmp_path / "README.md").write_text("Two runs.")
    assert len(load()) == 40
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "part-0000").read_bytes()[:-5])
    with pytest.raises(FormatError, match="cut.parquet"):
        load()


@pytest.mark.parametrize(
    "name", ["timeouts", "truncated", "TimeLimit.truncated", "is_last", "done"]
)
def test_a_column_that_ends_episodes_is_not_ignored(load, frame, name):
    with pytest.raises(InputError, match=f"'{name}' seems to say where episodes end"):
        load(frame.rename(columns={"truncateds": name}))
    assert runs(load(frame.assign(**{name: frame.truncateds}))) == WHOLE  # it says nothing new


@pytest.mark.parametrize("name", ["next_obs", "task_done", "is_first", "masks"])
def test_one_that_the_rows_do_not_need_is_said_aloud(load, frame, name):
    with pytest.warns(ShmReplayWarning, match=name):
        assert runs(load(frame.assign(**{name: frame.t % 2}))) == WHOLE


def test_dones(load, frame):
    dones = frame.assign(dones=frame.terminateds | frame.truncateds).drop(columns="terminateds")
    assert_same(contents(load(dones)), contents(load(frame)))
    assert contents(load(dones.drop(columns="truncateds")))["terminated"].sum() == 2


def test_tuples_written_as_lists(make, frame, tmp_path):
    hands = [[n, n + 1, n % 2] for n in range(20)]
    frame.assign(obs=hands, new_obs=hands).to_parquet(tmp_path / "data.parquet")
    buffer = offline.load_parquet(tmp_path, make(99, spaces.Tuple([NUMBER] * 3), NUMBER))
    assert np.transpose(contents(buffer)["obs"]).tolist() == hands


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)])
def test_a_tensors_shape_and_permutation(make, frame, tmp_path, axes):
    images = np.arange(20 * 60).reshape(20, 4, 5, 3).transpose(axes)
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    table = pa.table(frame.drop(columns=["obs", "new_obs"]))
    pq.write_table(
        table.append_column("obs", tensors).append_column("new_obs", tensors),
        tmp_path / "a.parquet",
    )
    buffer = offline.load_parquet(
        tmp_path, make(99, spaces.Box(0, 9999, images.shape[1:], int), NUMBER)
    )
    assert_same(contents(buffer)["obs"], images)
    other = make(99, spaces.Box(0, 9999, (3, 5, 4), int), NUMBER)
    buffer.export(tmp_path / "_ours")
    for source in (tmp_path, tmp_path / "_ours"):
        with pytest.raises(InputError, match="expected shape"):
            offline.load_parquet(source, other)
    assert len(other) == 0


ARRAYS = {
    "observations": np.arange(8.0),
    "actions": np.arange(8),
    "rewards": np.ones(8),
    "terminals": np.arange(8) == 7,
}


@pytest.mark.parametrize(
    "more",
    [
        {"timeout": np.arange(8) == 3},
        {"time_outs": np.arange(8) == 3},
        {"infos": {"TimeLimit.truncated": np.arange(8) == 3}},
        {"episode_starts": np.arange(8) == 4},
        {"episode_ends": np.array([4, 8])},
        {"episode_id": np.arange(8) // 4},
        {"agent_id": np.arange(8) % 2},
        {"episode_lengths": np.array([4, 4])},
        {"not_dones": np.arange(8) != 3},
        {"t": np.arange(8) % 4},
        {"next_states": np.arange(8.0)},
        {"obs2": np.arange(8.0)},
    ],
    ids=lambda more: next(iter(more)),
)
def test_an_array_that_ends_episodes_is_refused_by_name(more):
    with pytest.raises(InputError, match=next(iter(more))):
        offline.load_arrays(ARRAYS | more)


def test_arrays_that_say_nothing_new_are_left_out():
    more = {
        "dones": ARRAYS["terminals"],
        "t": np.arange(8) / 50,
        "action_mask": np.zeros(8),
        "eps": np.arange(8),
    }
    assert len(offline.load_arrays(ARRAYS | more)) == 8


SPOILED = {
    "episodes in the index": lambda f: f.set_index([f.index // 4, f.index % 4]),
    "names in the index": lambda f: f.set_index(pd.Index(list("aaaabbbb"))),
    "every other row": lambda f: f[::2],
    "filtered series": lambda f: dict(f.drop([1, 2])),
    "a missing value": lambda f: f.assign(actions=pd.array([1, None] * 4, dtype="Int64")),
}


@pytest.mark.parametrize("change", SPOILED)
def test_a_dataframe_whose_rows_would_be_false(change):
    frame = pd.DataFrame(ARRAYS)
    assert len(offline.load_arrays(frame.set_index(pd.date_range("2020", periods=8)))) == 8
    with pytest.raises(InputError, match="the index shows|actions: 4 values are missing"):
        offline.load_arrays(SPOILED[change](frame))


def test_anothers_file_into_a_table(frame, tmp_path):
    frame.assign(**{"score.value": 1.0}).to_parquet(tmp_path / "a.parquet")
    with sr.Table(99, {"actions": int, "t": int}) as table:
        batch = offline.load_parquet(tmp_path, table).sample_sequences(99, 20, burn_in=20)
        assert set(batch["mask"].sum(1)) == {10}
        frame.drop(columns="eps_id").to_parquet(tmp_path / "_b.parquet")
        with pytest.warns(ShmReplayWarning, match="where episodes end.* columns={'episode'"):
            offline.load_parquet(tmp_path / "_b.parquet", table)
    with (
        sr.Table(99, {"actions": int, "score": {"value": float}}, rewritable=["score"]) as table,
        pytest.raises(InputError, match="column 'score' is missing"),
    ):
        offline.load_parquet(tmp_path, table)


@pytest.mark.slow
def test_a_dataframe_of_arrays_in_little_memory():
    code = """
    import pandas as pd, resource
    pd.DataFrame({"a": [1]})  # Arrow's allocator reserves its address space at the first use
    limit = int(open("/proc/self/statm").read().split()[0]) * 4096 + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for cell in (np.array, list):
        frame = pd.DataFrame({"observations": [cell([n, n % 3]) for n in range(20)], "actions": 1})
        frame = frame.assign(rewards=0.5, terminals=frame.index == 19).set_index(frame.index + 5)
        print(sr.offline.load_arrays(frame).cursor().read()["next_obs"][3].tolist())
    try:
        sr.offline.load_arrays(frame.sample(frac=1, random_state=0))
    except sr.errors.InputError as error:
        print(error)
    """
    first, second, refusal = succeed(program(code)).stdout.splitlines()
    assert first == second == "[4, 1]" and "Sort the rows" in refusal


def test_a_tilde_is_the_home_folder(make, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("USERPROFILE" if WINDOWS else "HOME", str(tmp_path))
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path / "elsewhere"))
    buffer = make(directory="~", name="ring")
    with (
        buffer.writer(record="~/live") as writer,
        sr.SharedWeights({"w": 1}, directory="~", name="w"),
    ):
        writer.add_transitions(**rows.stream(1, 0, 9))
        assert sr.SharedWeights.attach("w", directory="~").version == 1
    buffer.export(sr.Recorder("~/run")), buffer.save("~/saved")
    for opened in (
        offline.load_parquet("~/run"),
        buffer.load("~/saved"),
        buffer.attach("ring", directory="~"),
    ):
        assert len(opened) == 9
    assert main(["ls", "--directory=~"]) == 0 and "ring" in capsys.readouterr().out
    assert (
        sorted(os.listdir(tmp_path)) == ["elsewhere", "live", "ring", "run", "saved"]
        and not os.listdir()
    )


def test_save_replaces_regular_files_only_and_keeps_their_mode(make, tmp_path):
    need_posix("mkfifo")
    buffer = rows.fill(make(), 9)
    os.mkfifo(tmp_path / "fifo")
    for target in (tmp_path / "fifo", tmp_path):
        with pytest.raises(InputError, match="not a regular file"):
            buffer.save(target)
    (tmp_path / "file").touch(0o600)
    buffer.save(tmp_path / "file")
    assert (
        stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600 and (tmp_path / "fifo").is_fifo()
    )


def test_a_minari_that_would_lose_pixels_is_refused(make, tmp_path, monkeypatch):
    need("minari")
    (older := tmp_path / "minari-0.5.3.dist-info").mkdir()
    (older / "METADATA").write_text("Name: minari\nVersion: 0.5.3\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(sr.errors.MissingExtraError, match="0.5.3 .* 0.5.4 or later"):
        offline.export_minari(rows.fill(make(), 9), "test/old-v0")


@pytest.mark.parametrize("episodes", [False, True])
@pytest.mark.parametrize("name", ["agent_id", "agent_index", "dones"])
def test_an_extra_that_is_named_like_anothers_column(make, tmp_path, name, episodes):
    buffer, t = make(99, NUMBER, NUMBER, extras={name: np.dtype((np.int8, 2))}), np.arange(4)
    with buffer.writer(record=sr.Recorder(tmp_path, episodes=episodes)) as writer:
        writer.add_transitions(t, t, t, t + 1, t == 3, t == 3, extras={name: np.eye(2)[t % 2]})
    with offline.load_parquet(tmp_path) as loaded:
        assert_same(contents(loaded), contents(buffer))
        assert len(loaded.sample_episodes(1)[0]) == 4


@pytest.mark.parametrize(
    ("field", "values"),
    [
        (np.float32, [0.5, 1.5]),
        (np.uint64, [2**40, 2**63 + 1]),
        (bool, [False, True]),
        (str, ["007", "008"]),
        (str, ["a b/c", "true"]),
    ],
)
def test_a_partition_has_the_type_of_its_field(tmp_path, field, values):
    pd.DataFrame({"task": values, "x": [1, 2]}).to_parquet(tmp_path, partition_cols=["task"])
    with sr.Table(9, {"task": field, "x": int}, heap_bytes=4096 if field is str else None) as table:
        assert contents(offline.load_parquet(tmp_path, table))["task"].tolist() == values


def test_runs_with_other_spaces_in_one_folder_are_warned_of(tmp_path):
    for run, actions in (("a", spaces.Discrete(2)), ("b", NUMBER)):
        with sr.Recorder(tmp_path / run, NUMBER, actions) as recorder:
            recorder.add_transition(0, 1, 0, 1, True, False)
    with pytest.warns(ShmReplayWarning, match="/b/.* other spaces"):
        offline.load_parquet(tmp_path).close()


@pytest.mark.parametrize("compress", [[], ["text"]])
def test_a_row_that_is_too_large_for_the_heap_is_found_before_any_is_added(tmp_path, compress):
    texts = ["a"] * 5 + ["x" * 5000, np.random.default_rng(0).bytes(2500).hex()]
    for number, text in enumerate(texts):
        pq.write_table(pa.table({"text": [text]}), tmp_path / f"{number}.parquet")
    with sr.Table(9, {"text": str}, heap_bytes=8192, compress=compress) as table:
        with pytest.raises(InputError, match="Nothing was added"):
            offline.load_parquet(tmp_path, table)
        assert table.added == 0
        (tmp_path / "6.parquet").unlink()
        if compress:
            assert contents(offline.load_parquet(tmp_path, table))["text"].tolist() == texts[:6]


@pytest.mark.parametrize("form", ["lists", "frame", "hdf5"])
def test_arrays_keep_text_bytes_ragged_values_and_large_integers(tmp_path, form):
    steps = {"observations": [0, 1], "actions": [0, 1], "rewards": [0, 1], "terminals": [0, 1]}
    extras = {"s": ["é", "3"], "r": [[1], [2, 3]], "h": [2**63 + 1, 1], "b": [b"a\0", b"\0"]}
    declared = {"s": str, "r": sr.Ragged(np.int32), "h": np.uint64, "b": bytes}
    data = pd.DataFrame(steps | extras) if form == "frame" else steps | extras
    if form == "hdf5":
        data = (h5py := need("h5py")).File(tmp_path / "data", "w")
        data.update(steps | {"s": extras["s"], "h": np.uint64(extras["h"])})
        ragged = data.create_dataset("r", (2,), h5py.vlen_dtype(np.int32))
        ragged[0], ragged[1] = extras["r"]
        del extras["b"], declared["b"]
    with offline.load_arrays(data, extras=declared) as loaded:
        held = contents(loaded)["extras"]
    assert [row.tolist() for row in held.pop("r")] == extras.pop("r")
    assert {name: column.tolist() for name, column in held.items()} == extras
    with pytest.raises(InputError, match="expected str"):
        offline.load_arrays(steps | {"s": ["a", np.nan]}, extras={"s": str})
