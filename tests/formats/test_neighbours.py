"""Files that other libraries wrote, and ours in their hands."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay import offline
from shmreplay.errors import InputError
from tests.helpers.support import assert_same, contents, need

pa, pq, pd = need("pyarrow"), need("pyarrow.parquet"), need("pandas")
NUMBER, PAIR, GRID = spaces.Discrete(99), spaces.Box(0, 9, (2,)), spaces.Box(0, 99, (2, 3))
STEPS = {
    "obs": [[n, n] for n in range(6)],
    "new_obs": [[n + 1, n + 1] for n in range(6)],
    "actions": list(range(6)),
    "rewards": [0.5] * 6,
    "terminateds": [False, False, True] * 2,
    "eps_id": [1, 1, 1, 2, 2, 2],
}


def assert_loads(source, buffer):
    loaded = offline.load_parquet(source, buffer)
    assert contents(loaded)["action"].tolist() == STEPS["actions"]
    assert loaded.list_episodes()["length"].tolist() == [3, 3]


def test_partitions_whose_column_is_in_the_files_too(make, tmp_path):
    need("polars").DataFrame(STEPS).write_parquet(tmp_path / "polars", partition_by="eps_id")
    with need("duckdb").connect() as database:
        database.register("steps", pa.table(STEPS))
        options = "FORMAT parquet, PARTITION_BY (eps_id), WRITE_PARTITION_COLUMNS true"
        database.execute(f"COPY steps TO '{tmp_path / 'duckdb'}' ({options})")
    for name in ("polars", "duckdb"):
        assert_loads(tmp_path / name, make(9, PAIR, NUMBER))


def test_an_empty_part_with_no_columns(make, tmp_path):
    pd.DataFrame().to_parquet(tmp_path / "0.parquet")
    pd.DataFrame(STEPS).to_parquet(tmp_path / "1.parquet")
    assert_loads(tmp_path, buffer := make(9, PAIR, NUMBER))
    (tmp_path / "1.parquet").unlink()
    buffer.export(tmp_path)
    assert_loads(tmp_path, None)


@pytest.mark.parametrize("episodes", [False, True])
def test_nan_survives_pandas(make, tmp_path, episodes):
    buffer, obs = make(9, PAIR, NUMBER, extras={"all": np.float32}), [[np.nan, 1]] * 3
    extras = {"all": [np.nan] * 3}
    with buffer.writer(record=sr.Recorder(tmp_path / "ours", episodes=episodes)) as writer:
        writer.add_transitions(obs, [0] * 3, [1, np.nan, 2], obs, [0, 0, 1], [0] * 3, extras=extras)
    frame = pd.read_parquet(tmp_path / "ours")
    frame.to_parquet(tmp_path / "again.parquet")
    assert "None" in str(pq.read_table(tmp_path / "again.parquet")["obs"].to_pylist())
    loaded = offline.load_parquet(
        tmp_path / "again.parquet", make(9, PAIR, NUMBER, extras={"all": np.float32})
    )
    np.testing.assert_equal(contents(loaded), contents(buffer))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_dataframe(library):
    columns = STEPS | {"rewards": [0.5, None, np.nan, 1, 1, 1]}
    names = {"obs": "obs", "next_obs": "new_obs", "terminated": "terminateds", "episode": "eps_id"}
    make_frame = need(library).DataFrame
    options = {"strict": False} if library == "polars" else {}
    with offline.load_arrays(make_frame(columns, **options), columns=names) as buffer:
        loaded = contents(buffer)
    assert loaded["next_obs"].tolist() == STEPS["new_obs"]
    assert np.isnan(loaded["reward"]).tolist() == [0, 1, 1, 0, 0, 0]
    with pytest.raises(InputError, match="terminateds: 3 values are missing"):
        offline.load_arrays(make_frame(STEPS | {"terminateds": [True, None] * 3}), columns=names)


def test_polars_arrays_and_structs():
    polars = need("polars")
    frame = polars.DataFrame(STEPS).with_columns(polars.col("obs").list.to_array(2))
    frame = frame.select(
        "actions", "rewards", terminals="terminateds", observations=polars.struct("obs")
    )
    with offline.load_arrays(frame) as buffer:
        assert contents(buffer)["obs"]["obs"].tolist() == STEPS["obs"]


@pytest.mark.parametrize("nested", [False, True])
def test_the_shape_that_ray_recorded(make, tmp_path, nested):
    metadata = {"ARROW:extension:name": "ray.data.arrow_tensor_v2"}
    metadata["ARROW:extension:metadata"] = json.dumps([2, 3])
    field = pa.field("obs", pa.large_list(pa.float32()), metadata=metadata)
    values = np.arange(36, dtype=np.float32).reshape(6, 6)
    column = pa.array(values.tolist(), field.type)
    if nested:
        column = pa.StructArray.from_arrays([column], fields=[field])
        field = pa.field("obs", column.type)
    table = pa.table(STEPS).drop_columns(["obs", "new_obs"]).append_column(field, column)
    pq.write_table(table.append_column(field.with_name("new_obs"), column), tmp_path / "a.parquet")

    def load(shape):
        obs = spaces.Box(0, 99, shape)
        buffer = make(9, spaces.Dict(obs=obs) if nested else obs, NUMBER)
        loaded = contents(offline.load_parquet(tmp_path, buffer))["obs"]
        return loaded["obs"] if nested else loaded

    assert_same(load((2, 3)), values.reshape(6, 2, 3))
    with pytest.raises(InputError, match=r"expected shape \(3, 2\), but Ray wrote \(2, 3\)"):
        load((3, 2))


@pytest.fixture
def grids(make):
    buffer, obs = make(9, GRID, NUMBER, extras={"cost": np.float32}), np.arange(24).reshape(4, 2, 3)
    extras = {"cost": [0.5, 1.5, 2.5]}
    buffer.writer().add_transitions(
        obs[:-1], [1] * 3, [1] * 3, obs[1:], [0, 0, 1], [0] * 3, extras=extras
    )
    return buffer


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [False, True])
def test_hugging_face_opens_a_recording_of_lists(grids, tmp_path, episodes):
    grids.export(sr.Recorder(tmp_path / "run", episodes=episodes, tensors=False))
    files = [str(path) for path in (tmp_path / "run").iterdir()]
    dataset = need("datasets").Dataset.from_parquet(files, cache_dir=tmp_path / "cache")
    assert (dataset[0]["obs"][1] if episodes else dataset[1]["obs"]) == [[6, 7, 8], [9, 10, 11]]
    with offline.load_parquet(tmp_path / "run") as loaded:
        assert_same(contents(loaded), contents(grids))


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_reads_a_scalar_extra_in_each_format(grids, tmp_path, monkeypatch, data_format):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari = need("minari")
    offline.export_minari(grids, "test/ours-v0", data_format=data_format)
    assert list(minari.load_dataset("test/ours-v0")[0].infos["cost"]) == [0, 0.5, 1.5, 2.5]
    with offline.load_minari("test/ours-v0", extras={"cost": np.float32}) as loaded:
        assert_same(contents(loaded), contents(grids))
