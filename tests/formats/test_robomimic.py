import numpy as np
import pytest
from gymnasium import spaces

from shmreplay.errors import FormatError, InputError, NotFoundError
from shmreplay.offline import load_robomimic
from tests.helpers.support import contents, need

h5py = need("h5py")


def write(path, with_next_obs=True):
    """Twelve demos of three steps. Demo N sees 10 N + t, and the even ones succeed early."""
    with h5py.File(path, "w") as file:
        for number in range(12):
            demo, seen = file.create_group(f"data/demo_{number}"), 10.0 * number + np.arange(4)
            for side, values in [("obs", seen[:-1]), ("next_obs", seen[1:])][: 1 + with_next_obs]:
                demo[f"{side}/eef_pos"] = values[:, None]
                demo[f"{side}/image"] = np.uint8(values[:, None, None] + np.zeros((2, 2)))
            demo["actions"], demo["states"] = np.zeros((3, 7)), -seen[:-1, None]
            demo["rewards"] = demo["dones"] = np.array([0, 1, 1] if number % 2 == 0 else [0, 1, 0])
        file["mask/valid"] = np.array(["demo_10", "demo_2"], "S")
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "low_dim.hdf5")


def test_each_demo_is_one_episode_with_one_flag(path):
    with load_robomimic(path) as buffer:
        steps, episodes = contents(buffer), buffer.list_episodes()
    assert steps["obs"]["eef_pos"][::3, 0].tolist() == list(range(0, 120, 10))
    assert (steps["next_obs"]["image"] == steps["obs"]["image"] + 1).all()
    assert episodes["length"].tolist() == [3] * 12
    assert np.flatnonzero(steps["terminated"]).tolist() == list(range(2, 36, 6))
    assert np.flatnonzero(steps["truncated"]).tolist() == list(range(5, 36, 6))


def test_without_next_observations_none_is_invented(tmp_path):
    with load_robomimic(write(tmp_path / "a.hdf5", False), ignore=["obs/image"]) as buffer:
        steps = contents(buffer)
    assert list(steps["obs"]) == ["eef_pos"] and len(steps["reward"]) == 30
    assert steps["obs"]["eef_pos"][:6, 0].tolist() == [0, 1, 2, 10, 11, 20]
    assert steps["next_obs"]["eef_pos"][:6, 0].tolist() == [1, 2, 2, 11, 12, 21]
    assert steps["truncated"][:6].tolist() == [0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("obs", "columns"),
    [
        (spaces.Dict(eef_pos=spaces.Box(0, 999, (1,))), None),
        (spaces.Box(0, 999, (1,)), {"obs": "obs/eef_pos"}),
        (spaces.Dict(hand=spaces.Box(0, 999, (1,))), {"obs.hand": "obs.eef_pos"}),
    ],
)
def test_a_mask_into_a_buffer_of_some_observations(path, make, obs, columns):
    buffer = load_robomimic(
        path, make(9, obs, spaces.Box(0, 1, (7,))), mask="valid", columns=columns
    )
    seen = contents(buffer)["next_obs"]
    seen = seen.popitem()[1] if isinstance(seen, dict) else seen
    assert seen[:, 0].tolist() == [21, 22, 23, 101, 102, 103]


def test_other_arrays(path):
    options = {"columns": {"obs": "states"}, "extras": {"rewards": int}}
    with load_robomimic(path, **options) as buffer:
        steps = contents(buffer)
    assert steps["next_obs"][:2, 0].tolist() == [-1, -2] and steps["extras"]["rewards"][1] == 1


def test_what_cannot_be_loaded(path, tmp_path):
    with pytest.raises(InputError, match=r"one of \['valid'\]"):
        load_robomimic(path, mask="train")
    with pytest.raises(NotFoundError):
        load_robomimic(tmp_path / "absent")
    with h5py.File(path, "a") as file:
        del file["data/demo_11/rewards"]
    with pytest.raises(InputError, match="demo_11: column 'rewards' is missing.*'reward': None"):
        load_robomimic(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(FormatError, match="damaged"):
        load_robomimic(path)
