"""Several streams in one writer, links by flags, and the warning about broken links."""

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.errors import InputError, ShmReplayWarning
from tests.helpers import rows
from tests.helpers.support import assert_same, contents, need

NUMBER = spaces.Discrete(10**6)


def two_agents(writer, **options):
    for t in range(20):
        obs = np.array([t, 100 + t])
        writer.add_transitions(obs, obs, [1, 1], obs + 1, [0, 0], [0, 0], **options)


def normalized(writer):
    for t in range(20):
        writer.add_transition(1000 * t + t, t, 1, 1000 * t + t + 1, t == 19, False)


def returns(buffer):
    batch = buffer.sample(len(buffer), n_step=3, gamma=1, replace=False)
    return batch["reward"][np.argsort(batch["action"])].tolist()


FULL = [3] * 18 + [2, 1]


@pytest.mark.parametrize("keys", [["a", "b"], np.arange(2), [None, ("env", 1)], "tensor"], ids=str)
def test_agents_in_one_call(make, keys):
    buffer = make(64, NUMBER, NUMBER)
    two_agents(buffer.writer(), streams=need("torch").arange(2) if isinstance(keys, str) else keys)
    assert returns(buffer) == FULL * 2 and buffer.stats()["broken_links"] == 0


@pytest.mark.parametrize("cut", ["a", None])
def test_end_episode_cuts_one_stream_or_all(make, cut):
    buffer = make(64, NUMBER, NUMBER)
    writer = buffer.writer(link="flags")
    for t in range(2):
        ids = [
            writer.add_transition(0, 2 * n + t, 1, 0, 0, 0, stream=key)
            for n, key in enumerate("ab")
        ]
        writer.end_episode(cut)
    assert ids == [2, 3] and returns(buffer) == [1, 1, 2 if cut else 1, 1]


@pytest.mark.parametrize("frame_stack", [None, 1])
@pytest.mark.filterwarnings("ignore:frame_stack")
def test_links_by_flags_keep_every_byte(make, frame_stack):
    buffer = make(64, NUMBER, NUMBER, frame_stack=frame_stack)
    normalized(buffer.writer(link="flags"))
    assert returns(buffer) == FULL and buffer.stats()["broken_links"] == 0
    assert contents(buffer)["obs"].tolist() == [1001 * t for t in range(20)]


@pytest.mark.parametrize("episodes", [False, True])
@pytest.mark.parametrize("live", [False, True])
def test_streams_and_links_survive_a_recording(make, tmp_path, live, episodes):
    need("pyarrow")
    for name, link in (("agents", "obs"), ("normalized", "flags")):
        buffer, recorder = make(64, NUMBER, NUMBER), sr.Recorder(tmp_path / name, episodes=episodes)
        with buffer.writer(link=link, record=recorder if live else None) as writer:
            two_agents(writer, streams=["x", "y"]) if link == "obs" else normalized(writer)
        if not live:
            buffer.export(recorder)
        with sr.offline.load_parquet(tmp_path / name) as loaded:
            assert returns(loaded) == returns(buffer)
            for key in ("obs", "next_obs"):
                assert_same(*(np.sort(contents(each)[key]) for each in (loaded, buffer)))


def test_a_recorder_keeps_streams_apart(tmp_path):
    need("pyarrow")
    with sr.Recorder(tmp_path, NUMBER, NUMBER) as recorder:
        two_agents(recorder, streams=[0, 1])
    assert returns(sr.offline.load_parquet(tmp_path)) == FULL * 2


READINGS = {
    "returns": lambda buffer: buffer.sample(4, n_step=3, gamma=1),
    "sequences": lambda buffer: buffer.sample_sequences(4, 3),
    "batches": lambda buffer: list(buffer.batches(4, length=3, count=1)),
    "episodes": lambda buffer: buffer.sample_episodes(1),
}


@pytest.mark.parametrize("reading", READINGS)
def test_broken_links_are_counted_and_warned_of_once(make, reading):
    buffer = make(64, NUMBER, NUMBER)
    two_agents(buffer.writer())
    normalized(buffer.writer())
    assert buffer.stats()["broken_links"] == 39 + 19
    buffer.sample(4, gamma=0.9)  # unrelated rows are fine for this
    with pytest.warns(ShmReplayWarning, match="58 of 58 .* streams=.* link='flags'") as caught:
        READINGS[reading](buffer), READINGS[reading](buffer)
    assert len(caught) == 1


def test_a_minority_of_broken_links_is_no_cause_for_a_warning(make):
    buffer = rows.fill(make(999), 500)
    for start in range(0, 60, 2):
        rows.fill(buffer, 0).writer().add_transitions(
            **rows.steps(rows.codes(2, 50, 140)[[start, start + 2]])
        )
    assert buffer.stats()["broken_links"] == 30
    rows.check_everything(buffer)


@pytest.mark.slow
def test_keys_are_forgotten_once_their_rows_are_gone(make):
    buffer = make(64, NUMBER, NUMBER)
    writer = buffer.writer()
    for t in range(20_000):
        writer.add_transitions(
            [t, 0], [t, t], [1, 0], [t + 1, 0], [0, 0], [0, 0], streams=["kept", t]
        )
    assert len(writer._lanes) <= 4096 and len(writer._streams) <= 8192
    assert (
        sorted(returns(buffer)) == [0] * 32 + [1, 2] + [3] * 30
        and not buffer.stats()["broken_links"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"streams": [1]},
        {"streams": "ab"},
        {"streams": [[], []]},
        {"stream": []},
        {"stream": 1, "streams": [1, 2]},
    ],
    ids=str,
)
def test_bad_keys_write_nothing(make, options):
    buffer = make(64, NUMBER, NUMBER)
    with pytest.raises(InputError, match="stream"):
        two_agents(buffer.writer(), **options)
    with pytest.raises(InputError, match="link"):
        buffer.writer(link="bytes")
    assert len(buffer) == 0


def test_a_tensor_inside_a_key_stands_for_its_value(make):
    agents, buffer = need("torch").arange(2), make(99, NUMBER, NUMBER)
    with buffer.writer() as writer:
        for t in range(0, 6, 2):
            for n in range(2):
                writer.add_transition(t, 0, 1, t + 1, 0, 0, stream=("env", (agents[n],)))
            keys = [("env", (agent,)) for agent in agents]
            writer.add_transitions(*np.tile([t + 1, 0, 1, t + 2, 0, 0], (2, 1)).T, streams=keys)
        writer.end_episode(("env", (agents[0],)))
        writer.add_transitions(*np.tile([6, 0, 1, 7, 0, 0], (2, 1)).T, streams=keys)
    batch = buffer.sample(999, n_step=9, gamma=1)
    assert set(batch["reward"][batch["obs"] == 0]) == {6, 7}


def test_several_keys_are_not_taken_for_one(make):
    writer = make(99, NUMBER, NUMBER).writer()
    for keys in (range(2), iter([0, 1])):
        with pytest.raises(InputError, match="expected one key"):
            two_agents(writer, stream=keys)
        with pytest.raises(InputError, match="expected one key"):
            writer.end_episode(keys)
