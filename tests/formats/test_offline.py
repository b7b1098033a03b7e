import ast
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay import errors, offline
from tests.helpers import boards, rows
from tests.helpers.support import assert_same, contents, need

pa, pq = need("pyarrow"), need("pyarrow.parquet")
IMAGE = spaces.Box(0, 255, (2, 3), np.uint8)
NUMBER = spaces.Discrete(9)


@pytest.fixture
def source(make):
    buffer, frames = make(64, IMAGE, NUMBER), np.arange(66).reshape(11, 2, 3)
    ends = np.arange(10) == 4
    buffer.writer().add_transitions(
        frames[:-1], [1] * 10, np.arange(10) / 10, frames[1:], ends, ends[::-1]
    )
    return buffer


@pytest.fixture
def frame(source, tmp_path):
    source.export(tmp_path / "ours")
    return need("pandas").read_parquet(tmp_path / "ours")


def load_frame(frame, tmp_path, into):
    frame.to_parquet(tmp_path / "pandas.parquet")
    return offline.load_parquet([tmp_path / "pandas.parquet"], into)


HARMLESS = {
    "nothing": lambda f: f,
    "float64 lists": lambda f: f.assign(obs=[np.float64(x).tolist() for x in f.obs]),
    "nested lists": lambda f: f.assign(new_obs=[x.reshape(2, 3).tolist() for x in f.new_obs]),
    "numbers": lambda f: f.astype(
        {"rewards": float, "actions": float, "terminateds": int, "truncateds": float}
    ),
    "reordered": lambda f: f[f.columns[::-1]].assign(note="text").set_index(f.index + 5),
    "categories": lambda f: f.astype({"eps_id": "category", "actions": "category"}),
    "no ids": lambda f: f.drop(columns=["eps_id", "t"]),
}


@pytest.mark.parametrize("change", HARMLESS)
def test_a_trip_through_pandas_changes_nothing(make, source, frame, tmp_path, change):
    loaded = load_frame(HARMLESS[change](frame), tmp_path, make(64, IMAGE, NUMBER))
    assert_same(contents(loaded), contents(source))
    assert {len(episode) for episode in loaded.sample_episodes(40)} == {5, 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="new_obs"), "'new_obs' is missing"),
        (lambda f: f.assign(actions=0.5), "'actions': 0.5 cannot be stored"),
        (lambda f: f.assign(terminateds=2), "'terminateds': 2 cannot"),
        (lambda f: f.assign(actions=[1] * 9 + [None]), "'actions': 1 values are missing"),
        (
            lambda f: f.assign(terminateds=[True] * 9 + [None]),
            "'terminateds': 1 values are missing",
        ),
        (
            lambda f: f.assign(obs=[[1] * n for n in range(10)]),
            "'obs': expected lists of one length",
        ),
        (
            lambda f: f.assign(obs=[x.reshape(3, 2).tolist() for x in f.obs]),
            "'obs': expected shape",
        ),
        (lambda f: f.assign(obs=b"\x80\x05"), r"'obs' holds .* output_compress_columns=\[\]"),
    ],
)
def test_otherwise_the_column_is_named_and_nothing_is_added(make, frame, tmp_path, change, message):
    into = make(64, IMAGE, NUMBER)
    change(frame).to_parquet(tmp_path / "z.parquet")
    with pytest.raises(errors.InputError, match=f"z.parquet: column {message}"):
        offline.load_parquet(tmp_path, into)
    assert len(into) == 0


def test_files_that_cannot_be_loaded(source, tmp_path):
    with pytest.raises(errors.NotFoundError):
        offline.load_parquet(tmp_path)
    source.export(tmp_path)
    (path,) = tmp_path.iterdir()
    whole, table = path.read_bytes(), pq.read_table(path)
    at = whole.index(np.float32([0.3, 0.4]).tobytes())
    for damaged in (whole[:-9], b"obs,actions\n", whole[:at] + b"\0" + whole[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(errors.FormatError, match="damaged"):
            offline.load_parquet(path)
    for metadata, message in (({"shmreplay": '{"version": 2}'}, "format 2"), ({}, "into=")):
        pq.write_table(table.replace_schema_metadata(metadata), path)
        with pytest.raises(ValueError, match=message):
            offline.load_parquet(path)


D4RL = {
    "observations": np.float32([[0], [1], [2], [10], [11], [12], [20], [21]]),
    "actions": np.arange(8),
    "rewards": np.ones(8),
    "terminals": np.float32([0, 0, 1, 0, 0, 0, 0, 0]),
    "timeouts": [0, 0, 0, 0, 0, 1, 0, 0],
}


def test_d4rl_without_next_observations_invents_no_transition():
    held = contents(offline.load_arrays(D4RL))
    assert held["action"].tolist() == [0, 1, 2, 3, 4, 6]
    assert held["next_obs"].ravel().tolist() == [1, 2, 2, 11, 12, 21]
    assert (held["terminated"].nonzero()[0].tolist(), held["truncated"].nonzero()[0].tolist()) == (
        [2],
        [4],
    )


def test_d4rl_with_next_observations_from_hdf5(tmp_path):
    with need("h5py").File(tmp_path / "data.hdf5", "w") as file:
        file.update(D4RL | {"next_observations": D4RL["observations"] + 1, "cost": np.arange(8)})
        buffer = offline.load_arrays(file, extras={"cost": np.uint8}, alpha=1)
    assert_same(contents(buffer)["extras"]["cost"], np.arange(8, dtype=np.uint8))
    assert {tuple(episode.actions) for episode in buffer.sample_episodes(40)} == {
        (0, 1, 2),
        (3, 4, 5),
    }
    with pytest.raises(errors.InputError, match="actions: expected 8 rows"):
        offline.load_arrays(D4RL | {"actions": np.arange(9)})


@pytest.mark.filterwarnings("ignore:frame_stack")
def test_a_new_buffer_holds_everything_even_if_frames_do_not_overlap():
    obs = np.random.default_rng(0).random((2, 200, 4, 3))
    arrays = dict.fromkeys(["actions", "rewards", "terminals"], np.zeros(200))
    buffer = offline.load_arrays(
        arrays | {"observations": obs[0], "next_observations": obs[1]}, frame_stack=4
    )
    assert_same(contents(buffer)["obs"], obs[0])


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return need("minari")


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minari_reads_what_we_export(make, minari):
    space = spaces.Dict(
        image=spaces.Box(0, 255, (84, 84, 4), np.uint8), pair=spaces.Tuple([NUMBER] * 2), seed=0
    )
    buffer, seen = (
        make(64, space, NUMBER, extras={"x": np.int16}),
        [space.sample() for _ in range(8)],
    )
    with buffer.writer() as writer:
        for t in range(7):
            writer.add_transition(seen[t], t, t, seen[t + 1], t == 3, False, extras={"x": t})
    for name, metadata in (("no version", {}), ("test/ours-v0", {"author": 3})):
        with pytest.raises(errors.InputError):
            offline.export_minari(buffer, name, **metadata)
    offline.export_minari(buffer, "test/ours-v0", progress=True)
    dataset = minari.load_dataset("test/ours-v0")
    assert [(len(episode), episode.truncations[-1]) for episode in dataset] == [
        (4, False),
        (3, True),
    ]
    assert_same(dataset[1].observations["image"], np.array([obs["image"] for obs in seen[4:]]))
    expected = contents(buffer)
    expected["truncated"][-1] = True
    assert_same(contents(offline.load_minari("test/ours-v0", extras={"x": np.int16})), expected)
    with pytest.raises(errors.NameInUseError):
        offline.export_minari(buffer, "test/ours-v0")
    with pytest.raises(errors.NotFoundError):
        offline.load_minari("test/absent-v0")


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize(
    ("extras", "value", "next_obs", "reason"),
    [
        ({"x": int}, 0, 5, "not the next step's obs"),
        ({"reward/ctrl": int}, 0, 0, "'/' in a key"),
        ({"x": spaces.Tuple([NUMBER])}, (0,), 0, "no Tuple"),
    ],
)
def test_what_minari_would_change_is_refused(make, minari, extras, value, next_obs, reason):
    buffer = make(9, NUMBER, NUMBER, extras=extras)
    with buffer.writer(link="flags") as writer:
        for end in (False, True):
            writer.add_transition(
                0, 0, 0, next_obs, end, False, extras=dict.fromkeys(extras, value)
            )
    with pytest.raises(errors.InputError, match=reason):
        offline.export_minari(buffer, "test/ours-v0")
    assert not minari.list_local_datasets()


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_we_read_what_minari_writes(minari):
    env = gym.make("CartPole-v1")
    (episode,) = sr.collect(env, lambda obs: 0, episodes=1, seed=0, to_numpy=True)
    steps = episode.transitions()
    theirs = minari.data_collector.EpisodeBuffer(
        observations=episode.observations,
        actions=steps["action"],
        rewards=steps["reward"],
        terminations=steps["terminated"],
        truncations=steps["truncated"],
    )
    dataset = minari.create_dataset_from_buffers("test/theirs-v0", [theirs], env=env)
    (loaded,) = offline.load_minari(dataset).sample_episodes(1)
    assert_same(loaded.observations, episode.observations)
    assert loaded.terminated


def test_loaded_rows_are_free_of_the_limiter(make, tmp_path):
    rows.fill(make(), 60).export(sr.Recorder(tmp_path, max_rows_per_file=20))
    limiter = sr.RateLimiter(8, min_size=10, tolerance=0)
    for buffer in (
        offline.load_parquet(tmp_path, make(limiter=limiter), timeout=0),
        offline.load_parquet(tmp_path, limiter=limiter),
    ):
        assert len(buffer) == 60
        buffer.sample(1, timeout=0)
        buffer.writer(timeout=0).add_transitions(**rows.stream(2, 0, 1))


@pytest.mark.parametrize(
    ("load", "message"),
    [
        (lambda: offline.load_parquet([]), "source"),
        (lambda: offline.load_arrays("data.npz"), "mapping"),
        (lambda: offline.load_arrays(D4RL | {"next_obs": 0}), "columns={'next_obs': 'next_obs'}"),
        (lambda: offline.load_arrays(D4RL, action_space=NUMBER), "into="),
        (lambda: offline.load_arrays(D4RL, alhpa=1), "^alhpa: unknown option"),
    ],
)
def test_common_mistakes(load, message):
    with pytest.raises(errors.InputError, match=message):
        load()


def test_a_tail_of_an_episode_is_not_taken_for_a_whole_one(make, tmp_path):
    rows.fill(make(), 31).export(sr.Recorder(tmp_path, max_rows_per_file=4))
    buffer = offline.load_parquet(sorted(tmp_path.iterdir())[1:])
    assert {len(episode) for episode in buffer.sample_episodes(60)} == {1, 23}


def test_an_option_that_a_loader_cannot_honour_is_named(table, tmp_path):
    boards.fill(table := table(), 3).export(tmp_path)
    with pytest.raises(errors.InputError, match="^alpha is refused with into="):
        offline.load_parquet(tmp_path, table, alpha=1)
    with pytest.raises(errors.InputError, match="^frame_stack: .* a Table"):
        offline.load_parquet(tmp_path, frame_stack=2)


def test_each_refusal_of_natural_column_names_shows_what_to_declare(tmp_path):
    steps = {"obs": [0, 2], "action": 0, "reward": 1.0, "next_obs": [1, 3], "terminated": False}
    need("pandas").DataFrame(steps | {"truncated": True}).to_parquet(tmp_path / "steps.parquet")
    columns = {}
    with sr.ReplayBuffer(9, spaces.Discrete(9), spaces.Discrete(2)) as buffer:
        for _ in range(2):
            with pytest.raises(errors.InputError) as refusal:
                offline.load_parquet(tmp_path, buffer, columns=columns)
            columns = ast.literal_eval(re.search("columns=({.*?})", str(refusal.value))[1])
        loaded = contents(offline.load_parquet(tmp_path, buffer, columns=columns))
    assert loaded["next_obs"].tolist() == [1, 3] and loaded["truncated"].all()
