import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay.errors import InputError
from tests.helpers.support import assert_same, contents, need

NUMBER = spaces.Discrete(100)
SPACE = spaces.Dict(a=spaces.Box(0, 100, (2,)), b=spaces.Tuple([NUMBER]))


def observe(t):
    return {"a": np.float32([t, t + 0.5]), "b": (t,)}


@pytest.fixture(params=["list", "numpy"])
def play(request):
    def play(steps, done=True, form=request.param):
        episode = sr.Episode(observe(0))
        for t in range(steps):
            episode.add_step(t, t / 10, observe(t + 1), done and t == steps - 1, extras={"x": t})
        assert not episode.is_numpy
        return episode.to_numpy() if form == "numpy" else episode

    return play


def test_length_index_slice_and_return(play):
    episode = play(5)
    assert (len(episode), episode.total_reward, episode.done) == (5, 1, True)
    step = {"obs": observe(4), "action": 4, "reward": 0.4, "next_obs": observe(5)}
    assert_same(episode[-1], step | {"terminated": True, "truncated": False, "extras": {"x": 4}})
    assert [step["terminated"] for step in episode] == [False] * 4 + [True]
    middle, end = episode[1:3], episode[-2:]
    assert (list(middle.actions), middle.start, middle.done, end.done) == ([1, 2], 1, False, True)
    assert_same(middle[1]["next_obs"], observe(3))
    assert middle.is_numpy == episode.is_numpy and "steps 1:3" in repr(middle)
    with pytest.raises(IndexError):
        episode[5]
    with pytest.raises(InputError, match="stride"):
        episode[::2]
    with pytest.raises(InputError, match="ended"):
        episode.add_step(0, 0, observe(0))


def test_cut_with_lookback(play):
    episode = play(5, done=False)
    second = episode.cut(3)
    assert (len(second), second.id, second.start, second.total_reward) == (0, episode.id, 5, 0)
    assert list(second.lookback.actions) == [2, 3, 4]
    second.add_step(5, 0.5, observe(6), extras={"x": 5})
    assert list(second.cut(3).lookback.actions) == [3, 4, 5]
    assert list(episode.cut(99).lookback.actions) == [0, 1, 2, 3, 4]
    assert episode.cut().lookback is None
    assert_same((episode + second).transitions(), play(6, done=False).transitions())
    assert len(episode) == 5


def test_only_adjoining_chunks_join(play):
    episode = play(6)
    for cut in range(7):
        joined = episode[:cut] + episode[cut:]
        assert_same(joined.transitions(), episode.transitions())
        assert joined.is_numpy == episode.is_numpy
    for first, second in (
        (episode[:2], episode[3:]),
        (episode[2:], episode[:2]),
        (episode[:2], play(6)[2:]),
    ):
        with pytest.raises(InputError, match="cannot join"):
            first + second


def test_padding(play):
    batch = sr.Episode.pad([play(3), play(0), play(2, form="list")])
    assert batch["mask"].tolist() == [[1, 1, 1], [0, 0, 0], [1, 1, 0]]
    assert batch["next_obs"]["b"][0].tolist() == [[1, 2, 3], [0, 0, 0], [1, 2, 0]]
    assert batch["terminated"].tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert batch["obs"]["a"].shape == (3, 3, 2)


def test_both_forms_store_the_bytes_of_single_steps(make, play):
    whole, stepwise = (make(64, SPACE, NUMBER, extras={"x": np.uint8}) for _ in range(2))
    episode = play(9)
    form = episode.is_numpy
    whole.writer().add_episode(episode)
    with stepwise.writer() as writer:
        for step in play(9, form="list"):
            writer.add_transition(**step)
    assert_same(contents(whole), contents(stepwise))
    assert episode.is_numpy == form


def test_interleaved_chunks_join_up_and_a_tail_alone_is_no_episode(make, play):
    buffer, one, other = make(64, SPACE, NUMBER, extras={"x": np.uint8}), play(6), play(4)
    with buffer.writer() as writer:
        for chunk in (one[:2], other[:1], one[2:2], one[2:5], play(9)[4:], other[1:], one[5:]):
            writer.add_episode(chunk)
    drawn = buffer.sample_episodes(60)
    assert {tuple(episode.actions) for episode in drawn} == {tuple(range(6)), tuple(range(4))}
    assert all(episode.is_numpy and episode.terminated for episode in drawn)


def test_an_array_given_as_a_tuple_and_a_reused_array(make):
    buffer, reused = make(8, spaces.Box(0, 9, (2,)), spaces.Box(0, 9, (2,))), np.zeros(2)
    episode = sr.Episode(reused)
    for t in range(2):
        reused += 1
        episode.add_step((t, 5), 0, reused)
    buffer.writer().add_episode(episode)
    assert contents(buffer)["action"].tolist() == [[0, 5], [1, 5]]
    assert contents(buffer)["obs"].tolist() == [[0, 0], [1, 1]]


def test_collect():
    env = gym.make("CartPole-v1")
    whole = sr.collect(env, lambda obs: 0, episodes=3, seed=0, to_numpy=True)
    assert [episode.terminated and episode.is_numpy for episode in whole] == [True] * 3
    (first,) = sr.collect(env, lambda obs: obs.fill(9) or 0, steps=4, seed=0)
    rest = sr.collect(env, lambda obs: 0, steps=20, resume=first)
    assert sum(map(len, rest)) == 20 and not first.is_numpy
    assert_same((first + rest[0]).transitions(), whole[0].transitions())
    with pytest.raises(InputError, match="either"):
        sr.collect(env, lambda obs: 0)


@pytest.mark.parametrize("name", ["terminated", "truncated"])
@pytest.mark.parametrize("form", [list, np.array, np.float32])
def test_flags_in_a_list_count_by_their_values(name, form):
    def flags(**given):
        return sr.Episode.from_arrays(range(4), range(3), range(3), **given).transitions()[name]

    for last in (False, True):
        assert flags(**{name: form([0, 0, last])}).tolist() == [False, False, last]
        assert flags(**{name: form([last])}).tolist() == [False, False, last]
        (episode := sr.Episode(0)).add_step(0, 1, 1, **{name: form([last])})
        assert getattr(episode, name) is episode.done is last
    for wrong, reason in (([0, 1, 0], "before the last step"), ([0, 1], "each of 3 steps")):
        with pytest.raises(InputError, match=f"^{name}: .*{reason}"):
            flags(**{name: form(wrong)})


@pytest.mark.parametrize(
    "step",
    [
        (0, 1, 1, False, {"lives": 3}),  # Gym's `done, info`
        (0, 1, 1, {"log_prob": -0.3}),
        (0, 1, 1, "False"),
        (0, 1, 1, np.nan),
        (0, 1, 1, [False, False]),
        ([[0], [0, 1]], 1, 1, True),
    ],
)
def test_a_refused_step_leaves_the_episode_as_it_was(step):
    with pytest.raises(InputError):
        (episode := sr.Episode(0)).add_step(*step)
    assert (episode.observations, len(episode), episode.done) == ([0], 0, False)
    episode.add_step(0, 1, 1, False, {})
    assert (len(episode), episode.done) == (1, False)


def test_a_series_that_does_not_stack_is_named():
    (episode := sr.Episode((np.zeros(4), {}))).add_step(0, 1, np.zeros(4))  # all that reset gave
    with pytest.raises(InputError, match="^observations: .* not nested like the first"):
        episode.to_numpy()
    with pytest.raises(InputError, match="list of Episodes"):
        sr.Episode.pad(episode)


def test_chunks_from_arrays_join_by_id_and_start_within_a_stream(make, tmp_path):
    need("pyarrow")
    buffer = make(99, NUMBER, NUMBER)
    with buffer.writer(link="flags", record=tmp_path) as writer:
        for start, stream in (0, 0), (0, 1), (2, 0), (2, 1):  # each env counts its own episodes
            obs = 50 * stream + start + np.arange(3)
            chunk = sr.Episode.from_arrays(obs, obs[:2], [1, 1], id=np.array(0), start=start)
            writer.add_episode(chunk, stream=stream)
    with sr.offline.load_parquet(tmp_path) as recorded:
        for each in (buffer, recorded):
            batch = each.sample(999, n_step=9, gamma=1)
            assert_same(batch["next_obs"], batch["obs"] // 50 * 50 + 4)


def test_a_recorder_joins_no_chunks_across_a_gap(tmp_path):
    need("pyarrow")
    episode = sr.Episode.from_arrays([0] * 7, range(6), range(6))  # equal observations
    with sr.Recorder(tmp_path, NUMBER, NUMBER) as recorder:
        for chunk in (episode[:1], episode[1:2], episode[4:]):
            recorder.add_episode(chunk)
    with sr.offline.load_parquet(tmp_path, seed=0) as loaded:
        batch = loaded.sample_sequences(999, 2)
    assert set(map(tuple, batch["action"][batch["mask"][:, 1]].tolist())) == {(0, 1), (4, 5)}


def test_a_tuple_of_steps_is_not_stored_transposed(make):
    obs, buffer = np.arange(16).reshape(4, 4), make(9, spaces.Box(0, 99, (4,)), NUMBER)
    episode = sr.Episode.from_arrays(tuple(obs), [0] * 3, [0] * 3)
    for chunk in (episode, episode[1:]):
        with pytest.raises(InputError, match="steps or columns"):
            buffer.writer().add_episode(chunk)


def test_a_series_keeps_large_integers_and_takes_no_number_for_text(make):
    buffer = make(9, NUMBER, NUMBER, extras={"hash": np.uint64, "note": str}, heap_bytes=4096)

    def add(hashes, notes):
        episode = sr.Episode(0)
        for hash, note in zip(hashes, notes, strict=True):
            episode.add_step(0, 0, 0, extras={"hash": hash, "note": note})
        buffer.writer().add_episode(episode)

    add(hashes := [2**63 + 1, 2**60 + 1], "ab")
    with pytest.raises(InputError, match="note: expected str"):
        add(hashes, [3, "a"])
    assert contents(buffer)["extras"]["hash"].tolist() == hashes


def with_notes(notes):
    episode = sr.Episode(notes[0])
    for note in notes:
        episode.add_step(0, 0.0, note, extras={"note": note})
    return episode


@pytest.mark.parametrize(
    "notes", [["a", "", "c\0é"], [b"a", b"\0bc"], [["a", "bc"], ["", "d"]], [""]], ids=repr
)
def test_text_is_saved_without_a_pickle(notes, tmp_path):
    listed, episode = with_notes(notes), with_notes(notes).to_numpy()
    built = sr.Episode.from_arrays(notes[:1] + notes, notes, np.zeros(len(notes)))
    padded = sr.Episode.pad([episode, episode[:0]])["extras"]["note"]
    series = [listed.extras["note"], episode.extras["note"], episode.observations[1:], padded[0]]
    series += [built.actions, (episode[:1] + episode[1:]).extras["note"]]
    np.savez(tmp_path / "notes.npz", *series)
    with np.load(tmp_path / "notes.npz") as saved:
        assert [array.tolist() for array in saved.values()] == [notes] * len(series)
    assert not any(padded[1].flat)


@pytest.mark.parametrize(
    "notes",
    [["a\0", "b"], [b"a", b"\0"], ["a", 1], ["a", b"b"], ["a" * 100_000] + [""] * 999],
    ids=["NUL", "NUL byte", "number", "both", "one long"],
)
def test_text_that_a_fixed_width_would_change_or_bloat_stays_objects(notes):
    series = with_notes(notes).to_numpy().extras["note"]
    assert series.dtype == object and series.tolist() == notes


def test_text_is_not_cut_short_by_an_assignment():
    series = with_notes(["ab", "c"]).to_numpy().extras["note"]
    series[1] = "de"
    for value in ("longer", "a\0", ["a", "longer"], 1234):
        with pytest.raises(sr.errors.InputError, match="astype"):
            series[:][:] = value
    assert series.tolist() == ["ab", "de"] and type(series == "ab") is np.ndarray


def test_the_return_of_vector_rewards_also_stands_for_its_sum():
    total = sr.Episode.from_arrays([0, 1, 2], [0, 0], [[1, -2], [3, 0.5]]).total_reward
    assert total.tolist() == [4, -1.5] and repr(total) == repr(np.array([4, -1.5]))
    assert (total > 0).tolist() == [True, False] and (total == [4, -1.5]).all()
    assert not (total > 0).all() and type(total * 2) is np.ndarray
    assert (float(total), int(total), round(total, 1), f"{total:.2f}") == (2.5, 2, 2.5, "2.50")
    assert total == 2.5 and 2 < total < 3 and np.float64(2) < total and max(total, 1) is total
