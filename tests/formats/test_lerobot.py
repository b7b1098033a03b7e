import json
import shutil
import threading

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.errors import FormatError, InputError, NotFoundError
from shmreplay.offline import load_lerobot
from tests.helpers import lerobot
from tests.helpers.lerobot import IMAGE, VIDEO, indices_in
from tests.helpers.support import contents, need

pd = need("pandas")


@pytest.fixture(scope="module", params=["v2.1", "v3.0"])
def root(request, tmp_path_factory):
    return lerobot.write(tmp_path_factory.mktemp("dataset"), request.param)


@pytest.fixture
def copy(root, tmp_path):
    return shutil.copytree(root, tmp_path / "copy")


def test_a_table_has_lerobots_keys_and_each_rows_own_frames(root):
    with load_lerobot(root, progress=True) as table:
        rows, episodes = contents(table), table.list_episodes()
    assert rows["index"].tolist() == indices_in(rows[VIDEO]) == list(range(48))
    assert (rows[IMAGE] == [lerobot.picture(n) for n in range(48)]).all()
    assert rows[VIDEO].shape == (48, 32, 48, 3) and rows[VIDEO].dtype == np.uint8
    assert rows["observation.state"][7].tolist() == [7, -7] and rows["next.done"].shape == (48,)
    assert list(rows["task"][[0, 5]]) == lerobot.TASKS
    assert episodes["length"].tolist() == [5, 30, 1, 12]
    assert episodes["from_start"].all() and episodes["ended"].all()


def test_chunks_stay_within_their_episode(root):
    with load_lerobot(root, ignore=[VIDEO, IMAGE]) as table:
        ids = table.nearby(table.list_episodes()["ids"][0], range(-1, 7), repeat_edge=True)
        assert table.get(ids, fields=["index"])["index"].tolist() == [0, 0, 1, 2, 3, 4, 4, 4]
        assert VIDEO not in contents(table)


@pytest.mark.parametrize("options", [{}, {"compress": [VIDEO], "alpha": 1}])
def test_some_episodes_resized(root, options):
    with load_lerobot(root, episodes=np.array([3, 1]), resize=(10, 24), **options) as table:
        rows = contents(table)
    assert rows[VIDEO].shape == rows[IMAGE].shape == (42, 10, 24, 3)
    assert indices_in(rows[VIDEO]) == indices_in(rows[IMAGE]) == [*range(5, 35), *range(36, 48)]


@pytest.mark.slow
@pytest.mark.parametrize("video", [{"codec": "libsvtav1", "keyframes": 2}, {"keyframes": 250}])
def test_parts_of_a_long_video_meet_exactly(tmp_path, video):
    def draw(index):
        return lerobot.picture(index, (480, 640))  # so that an episode has several parts

    lerobot.write(tmp_path, "v3.0", (50, 45), [VIDEO], draw, **video)
    with load_lerobot(tmp_path) as table:
        assert indices_in(contents(table)[VIDEO]) == list(range(95))
        assert table.list_episodes()["length"].tolist() == [50, 45]


def test_into_a_table_by_other_names(root):
    fields = {"see": {"top": np.dtype((np.uint8, (32, 48, 3)))}, "action": np.dtype((float, 3))}
    with sr.Table(99, fields) as table:
        with pytest.raises(InputError, match=r"'see' is missing.*columns=\{'see'"):
            load_lerobot(root, table)
        assert load_lerobot(root, table, columns={"see.top": VIDEO}) is table
        assert indices_in(contents(table)["see"]["top"]) == list(range(48))
        assert table.list_episodes()["length"].tolist() == [5, 30, 1, 12]


@pytest.mark.parametrize("terminated", ["next.done", None])
def test_into_a_replay_buffer(root, make, terminated):
    buffer = make(99, spaces.Box(-99, 99, (2,)), spaces.Box(0, 99, (3,)))
    with pytest.raises(InputError, match="columns={'terminated': 'next.done'}"):
        load_lerobot(root, buffer)
    steps = contents(load_lerobot(root, buffer, columns={"terminated": terminated}))
    lasts = [4, 34, 35, 47]
    assert steps["obs"][:, 0].tolist() == [n for n in range(48) if terminated or n not in lasts]
    assert (steps["next_obs"][:, 0] == steps["obs"][:, 0] + ~steps["terminated"]).all()
    assert steps["obs"][steps["truncated"], 0].tolist() == ([] if terminated else [3, 33, 46])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": [4]}, "not among the dataset's 4"),
        ({"episodes": [1, 1]}, "listed twice"),
        ({"episodes": []}, "none to load"),
        ({"episodes": 3}, "a list of episode indices"),
        ({"resize": 64}, "height, width"),
        ({"columns": {"a": "action"}}, "needs into="),
        ({"frame_stack": 2}, "rows of a Table"),
    ],
)
def test_bad_options(root, options, message):
    with pytest.raises(InputError, match=message):
        load_lerobot(root, **options)


def first(root, pattern):
    return sorted(root.glob(pattern))[0]


def edit_rows(root, change):
    path = first(root, "data/*/*.parquet")
    change(pd.read_parquet(path)).to_parquet(path)


def edit_info(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def last_video(root):
    return sorted(root.glob("videos/**/*.mp4"))[-1]


DAMAGE = {
    "no meta/info.json": lambda root: shutil.rmtree(root / "meta"),
    "format v1.6": lambda root: edit_info(root, codebase_version="v1.6"),
    "info.json is damaged": lambda root: (root / "meta/info.json").write_text("{"),
    "No such file": lambda root: last_video(root).unlink(),
    "cannot be decoded": lambda root: last_video(root).write_text("version https://git-lfs"),
    "has no frame at 0.300 s": lambda root: lerobot.write_video(
        last_video(root), map(lerobot.picture, range(3))
    ),
    "lacks rows, or is out of order": lambda root: edit_rows(root, lambda rows: rows.drop(2)),
    "has 4 rows of episode 0": lambda root: edit_rows(root, lambda rows: rows.drop(4)),
    r"lacks \['index'\]": lambda root: edit_rows(root, lambda rows: rows.drop(columns="index")),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_and_adds_nothing(copy, message):
    DAMAGE[message](copy)
    with sr.Table(99, {VIDEO: np.dtype((np.uint8, (32, 48, 3))), "index": int}) as table:
        for into in (table, None):
            with pytest.raises((FormatError, NotFoundError), match=message):
                load_lerobot(copy, into)
        assert table.added == 0
    assert not [t for t in threading.enumerate() if t.name.startswith("shmreplay-decoder")]


def test_depths_are_not_squeezed_into_bytes(copy):
    depths = lerobot.png(np.full((32, 48), 1000, np.uint16))
    edit_rows(copy, lambda rows: rows.assign(**{IMAGE: [depths] * len(rows)}))
    with pytest.raises(InputError, match=rf"16-bit.*ignore=\['{IMAGE}'\]"):
        load_lerobot(copy)
