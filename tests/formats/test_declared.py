"""`columns=` and `ignore=`, and the refusals that ask for them."""

import ast
import datetime
import re
import warnings

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay import offline
from shmreplay._table import schema
from shmreplay.errors import InputError, ShmReplayWarning
from tests.helpers.support import assert_same, contents, need

pd = need("pandas")
NUMBER, ROWS = spaces.Discrete(999), np.arange(20)
LASTS = np.isin(ROWS, [6, 12, 19])
EPISODE = np.cumsum(LASTS) - LASTS


@pytest.fixture(params=["arrays", "parquet"])
def load(request, make, tmp_path, monkeypatch):
    """Loads columns with D4RL's names either way, three rows at a time."""
    monkeypatch.setattr(schema.Schema, "piece_rows", 3)

    def load(data, columns=None, obs=NUMBER, **options):
        into = make(99, obs, NUMBER, extras=options.pop("extras", None))
        if request.param == "arrays":
            return contents(offline.load_arrays(data, into, columns=columns, **options))
        usual = {"obs": "observations", "terminated": "terminals", "truncated": "timeouts"}
        usual = {path: name for path, name in usual.items() if name in data}
        usual |= {"next_obs": "next_observations"} if "next_observations" in data else {}
        pd.DataFrame(data).to_parquet(tmp_path / "data.parquet")
        return contents(
            offline.load_parquet(tmp_path, into, columns=usual | (columns or {}), **options)
        )

    return load


def steps(**more):
    return {
        "observations": ROWS,
        "actions": ROWS,
        "rewards": ROWS * 1.0,
        "terminals": ROWS < 0,
    } | more


def offered(error, option):
    """The first such option that a message shows."""
    return ast.literal_eval(re.search(rf"{option}=(\{{.*?\}}|\[.*?\])", str(error.value))[1])


def where(flags, steps):
    return steps["obs"][steps[flags]].tolist()


def test_a_mapped_truncated_is_false_where_terminated(load):
    data = steps(terminals=ROWS == 6, episode_terminals=LASTS, next_observations=ROWS + 1)
    loaded = load(data, {"truncated": "episode_terminals"})
    assert (where("terminated", loaded), where("truncated", loaded)) == ([6], [12, 19])


def test_a_flag_or_the_reward_can_be_none(load):
    loaded = load(
        steps(terminals=LASTS), {"terminated": None, "truncated": "terminals", "reward": None}
    )
    assert loaded["obs"].tolist() == ROWS[~LASTS].tolist() and not loaded["reward"].any()
    assert (where("terminated", loaded), where("truncated", loaded)) == ([], [5, 11, 18])
    assert (loaded["next_obs"] == loaded["obs"] + 1).all()


@pytest.mark.parametrize(
    "names",
    [
        EPISODE,
        EPISODE % 2,
        np.array(["b", "a", "c"])[EPISODE],
        EPISODE.astype(object),
        np.array([datetime.date(2020, 1, 1 + n) for n in EPISODE]),
    ],
)
def test_changes_of_the_episode_end_episodes(load, names):
    data = steps(terminals=ROWS == 6, demo=names)
    loaded = load(data | {"next_observations": ROWS + 1}, {"episode": "demo"})
    assert (where("terminated", loaded), where("truncated", loaded)) == ([6], [12, 19])
    loaded = load(data, {"episode": "demo"})
    assert where("truncated", loaded) == [11, 18] and len(loaded["obs"]) == 18


def test_the_parts_of_a_field_and_extras(load):
    data = steps(**{"observation.state": ROWS, "arm": 2 * ROWS, "c": 3 * ROWS})
    del data["observations"]
    columns = {"obs.state": "observation.state", "obs.more.arm": "arm", "extras.cost": "c"}
    obs = spaces.Dict(state=NUMBER, more=spaces.Dict(arm=NUMBER))
    loaded = load(data, columns, obs, extras={"cost": int})
    assert_same(loaded["next_obs"], {"more": {"arm": 2 * ROWS[1:]}, "state": ROWS[1:]})
    assert_same(loaded["extras"]["cost"], 3 * ROWS[:-1])
    with offline.load_arrays(data, columns=columns, extras={"cost": int}) as new:
        assert_same(contents(new)["next_obs"], loaded["next_obs"])


@pytest.mark.parametrize("name", ["observations.b.c", "observations/b/c"])
def test_a_name_may_lead_into_a_nested_column(make, tmp_path, name):
    nested = steps(observations=[{"a": n, "b": {"c": -n}} for n in ROWS.tolist()])
    pd.DataFrame(nested).to_parquet(tmp_path / "a.parquet")
    columns = {"obs": name, "terminated": "terminals"}
    for loaded in (
        offline.load_parquet(tmp_path, make(99, NUMBER, NUMBER), columns=columns),
        offline.load_arrays(steps(observations={"a": ROWS, "b": {"c": -ROWS}}), columns=columns),
    ):
        assert_same(contents(loaded)["obs"], -ROWS[:-1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"actoin": "actions"}}, "no field 'actoin'.*'action'"),
        ({"columns": {"action": "acts"}}, "'acts' is missing.*'action': 'actions'"),
        ({"columns": {"episode": "demo"}}, "'demo' is missing"),
        ({"columns": {"action": None}}, "needs a column"),
        (
            {"columns": {"action": "rewards"}, "ignore": ["rewards"]},
            "both in columns and in ignore",
        ),
        ({"ignore": ["actions"]}, "'actions' is missing"),
        ({"ignore": "actions"}, "expected a list"),
    ],
)
def test_a_wrong_declaration(load, options, message):
    with pytest.raises(InputError, match=message):
        load(steps(), **options)


def test_one_column_is_not_both_flags():
    with pytest.raises(InputError, match="'terminated': None"):
        offline.load_arrays(steps(terminals=LASTS), columns={"truncated": "terminals"})


@pytest.mark.parametrize("next_obs", [{}, {"next_observations": ROWS + 1}], ids=["without", "with"])
@pytest.mark.parametrize(
    "unread",
    [
        {"finished": LASTS},
        {"fertig": LASTS * 1.0},
        {"demo_id": EPISODE},
        {"file": EPISODE.astype(str)},
    ],
    ids=lambda unread: next(iter(unread)),
)
def test_an_unread_column_is_judged_by_its_values(load, unread, next_obs):
    data = steps(**unread, **next_obs)
    with pytest.raises(InputError, match=f"'{next(iter(unread))}' seems to say") as refusal:
        load(data)
    settled = load(data, offered(refusal, "columns"))
    assert where("truncated", settled) == ([6, 12, 19] if next_obs else [5, 11, 18])
    assert not load(data, ignore=offered(refusal, "ignore"))["truncated"].any()


MARKERS = {
    "alive": ~LASTS,
    "k": ROWS % 7,
    "seconds": np.float32(ROWS % 7 * 0.05),
    "step_type": 1 + LASTS - np.roll(LASTS, 1),
    "outcome": np.where(LASTS, "timeout", ""),
    "timeout": [True if last else None for last in LASTS],
    "cut": np.where(LASTS, 1, np.nan),
    "over": LASTS.astype(object),
}


@pytest.mark.parametrize("name", MARKERS)
def test_other_ways_to_mark_episodes_are_noticed(load, name):
    with pytest.raises(InputError, match=f"'{name}' .*columns=.*ignore="):
        load(steps(**{name: MARKERS[name]}))


def test_a_missing_episode_is_refused(load):
    with pytest.raises(InputError, match="1 values are missing"):
        load(steps(demo=[*EPISODE[1:].tolist(), None]), {"episode": "demo"})


def test_rare_events_pass_where_the_observations_show_every_end(load):
    obs = ROWS + 10 * EPISODE
    events = {"collision": ROWS == 3, "version": ROWS // 5, "key": [bytes([200, n]) for n in ROWS]}
    data = steps(observations=obs, next_observations=obs + 1, terminals=LASTS, **events)
    assert where("terminated", load(data)) == [6, 22, 39]
    assert load(steps(cost=ROWS == 3), extras={"cost": bool})["extras"]["cost"].sum() == 1


def test_columns_that_cannot_be_looked_at_are_left_alone():
    odd = {0: ROWS, "boxes": [[np.zeros((2, 3)), np.zeros((2, 4))]] * 20, "version": "1.0"}
    assert len(offline.load_arrays(steps() | odd)) == 19


def test_a_shuffled_frames_index_is_noticed_in_its_file(make, tmp_path):
    pd.DataFrame(steps()).sample(frac=1, random_state=0).to_parquet(tmp_path / "a.parquet")
    columns = {"obs": "observations", "terminated": "terminals"}
    with pytest.raises(InputError, match="index_level_0__' shows that some rows do not follow"):
        offline.load_parquet(tmp_path, make(99, NUMBER, NUMBER), columns=columns)


def test_harmless_columns_pass_without_a_word(load):
    random = np.random.default_rng(0)
    harmless = {
        "kl_term": random.random(20),
        "terminal_cost": LASTS * 0.25,
        "gripper_closed": ROWS % 8 < 4,
        "label": random.integers(5, size=20),
        "constant": ROWS * 0 + 1,
        "serial": ROWS + 1000,
        "note": [f"row {n}" for n in ROWS],
        "finished": LASTS,
        "begins": np.roll(LASTS, 1),
        "demo_id": EPISODE,
        "discount": ~LASTS * 0.99,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(load(steps(terminals=LASTS, **harmless))["obs"]) == 20


def test_a_file_for_each_demo(make, tmp_path):
    frame = pd.DataFrame(steps(demo=EPISODE, new_obs=ROWS + 1, take=EPISODE))
    frame.drop(columns="demo").to_parquet(tmp_path, partition_cols=["take"])
    columns = {"obs": "observations", "terminated": "terminals"}
    with pytest.raises(InputError, match="'take' seems") as refusal:
        offline.load_parquet(tmp_path, make(99, NUMBER, NUMBER), columns=columns)
    loaded = offline.load_parquet(
        tmp_path, make(99, NUMBER, NUMBER), columns=offered(refusal, "columns")
    )
    assert loaded.list_episodes()["length"].tolist() == [7, 6, 7]


def test_ogbench_is_refused_by_its_masks_or_its_valids(load):
    with pytest.raises(
        InputError, match="'masks' is 1 on rows that would be loaded as term"
    ) as refusal:
        load(steps(terminals=LASTS, masks=ROWS * 0 + 1.0, next_observations=ROWS + 1))
    data = steps(terminals=LASTS, masks=ROWS * 0 + 1.0, next_observations=ROWS + 1)
    assert where("truncated", load(data, offered(refusal, "columns"))) == [6, 12, 19]
    with pytest.raises(InputError, match="'valids' is 0"):
        load(steps(terminals=LASTS | np.roll(LASTS, -1), valids=~LASTS))


def test_rlds_is_refused_by_its_last_rows(load):
    keys = {"is_first": np.roll(LASTS, 1), "is_last": LASTS, "is_terminal": ROWS == 6}
    for columns in (None, {"truncated": "is_last"}):
        with pytest.raises(InputError, match="'is_last' marks rows that hold only"):
            load(steps(terminals=ROWS == 6, **keys), columns)
    with pytest.raises(InputError, match="'is_terminal' marks rows that hold only"):
        load(steps(terminals=LASTS, is_terminal=LASTS, is_first=keys["is_first"]))
    loaded = load(steps(terminals=ROWS == 5, **keys), {"truncated": "is_last"})
    assert (where("terminated", loaded), where("truncated", loaded)) == ([5], [11, 18])
    assert loaded["obs"].tolist() == ROWS[~LASTS].tolist()


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("name", ["episode", "episode_index", "clip"])
def test_a_tables_windows_stay_within_episodes(tmp_path, monkeypatch, name, stored):
    monkeypatch.setattr(schema.Schema, "piece_rows", 30)
    pd.DataFrame({"x": range(200), "game": "pong", name: np.arange(200) // 20}).to_parquet(
        tmp_path / "a.parquet"
    )
    with sr.Table(200, {"x": int} | ({name: int} if stored else {})) as table:
        if name == "clip" and not stored:
            with pytest.warns(ShmReplayWarning, match="columns={'episode': 'clip'}"):
                offline.load_parquet(tmp_path, table).clear()
        offline.load_parquet(tmp_path, table, columns={"episode": name} if name == "clip" else None)
        windows, episodes = table.sample_sequences(500, 3), table.list_episodes()
        assert ((windows["x"] // 20 == windows["x"][:, :1] // 20) | ~windows["mask"]).all()
        assert episodes["length"].tolist() == [20] * 10 and episodes["ended"].all()


def test_mixed_episodes_are_warned_of():
    with pytest.warns(ShmReplayWarning, match="sort them by episode"):
        offline.load_arrays(
            steps(env=ROWS % 2, next_observations=ROWS + 2), columns={"episode": "env"}
        )
