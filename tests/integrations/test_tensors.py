"""A tensor means what the same NumPy array means: as a value, an index, a mask or an id."""

import collections
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

import shmreplay as sr
from shmreplay._base import ragged
from tests.helpers import rows
from tests.helpers.envs import NUMBER, Counter
from tests.helpers.support import contents, need

torch = need("torch")

from shmreplay.integrations.gymnasium import VectorWriteToBuffer  # noqa: E402
from shmreplay.integrations.torch import to_tensors  # noqa: E402

PAIR = spaces.Box(-99, 99, (2,))
NUMBERS = [0, 1, -1, 9, [], [0], [1], [-1], [9], [[1]], [1, 0], [[1], [0]], [3, 0, 2, 2]]
MASKS = [True, False, [], [True], [False], [[True]], [False, True], [True, False, True, True]]
INDICES = [np.array(n, kind) for n in NUMBERS for kind in (np.int64, np.int32)]
INDICES += [np.array(mask, bool) for mask in MASKS] + [np.uint8([1]), np.uint8([1, 0])]


def plain(value):
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return [plain(part) for part in value]
    if isinstance(value, sr.RaggedArray):
        return value.lengths.tolist(), value.values.tolist()
    return (tuple(value.shape), value.tolist()) if hasattr(value, "shape") else value


def outcome(use, index):
    try:
        return plain(use(index))
    except (IndexError, TypeError, ValueError) as error:
        return type(error)


def assert_tensors_mean_arrays(use, indices=INDICES):
    results = [outcome(use, index) for index in indices]
    assert not all(isinstance(result, type) for result in results)
    for index, expected in zip(indices, results, strict=True):
        assert outcome(use, torch.tensor(index)) == expected, repr(index)
        if index.ndim == 1:
            as_list = outcome(use, [np.array(item) for item in index])
            assert outcome(use, list(torch.tensor(index))) == as_list, repr(index)


def uneven(lead):
    lengths = np.arange(np.prod(lead)) % 3 + 1
    array = sr.RaggedArray(np.arange(lengths.sum()), ragged.offsets_of(lengths))
    return ragged.unflatten(array, lead)


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize("lead", [(0,), (1,), (2,), (4,), (1, 1), (4, 2)], ids=str)
def test_indices_of_a_ragged_array(lead, tensors):
    array = to_tensors({"a": uneven(lead)})["a"] if tensors else uneven(lead)
    assert_tensors_mean_arrays(lambda index: array[index])
    assert_tensors_mean_arrays(lambda index: array[..., index])
    if len(array) == 4:
        assert array[torch.tensor([1])].lengths.tolist() == [2]


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize("lead", [(0,), (5,), (5, 2), (3, 0)], ids=str)
def test_a_slice_of_a_ragged_array_is_a_copy_of_those_rows(lead, tensors):
    array = to_tensors({"a": uneven(lead)})["a"] if tensors else uneven(lead)
    before, ends = plain(array), [None, -9, -2, 0, 1, 3, 9]
    for index in (slice(a, b, step) for a in ends for b in ends for step in (None, 2, -1)):
        part = array[index]
        assert type(part) is type(array)
        assert plain(part) == plain(array[np.arange(lead[0])[index]])
        part.values[:], part.offsets[:] = -1, -1
    assert plain(array) == before


def test_a_slice_of_a_ragged_array_costs_nothing_for_the_other_rows():
    array = uneven((1_000_000,))
    tracemalloc.start()
    try:
        array[500:510], array[500:510:2], ragged.take(array, slice(-3, None)), ragged.take(array, 7)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64, np.int16])
def test_padding_tensors_of_any_integers(dtype):
    top = np.iinfo(dtype).max
    array = sr.RaggedArray(np.array([[top, 1], [2, 3], [4, 5]], dtype), [0, 1, 1, 3])
    tensors = to_tensors({"a": array})["a"]
    for fill in (0, top, torch.tensor(7)):
        for index in (slice(None), slice(0), [2, 0]):
            assert plain(tensors[index].padded(fill)) == plain(array[index].padded(fill))
    assert tensors.padded()[0].dtype == tensors.values.dtype
    with pytest.raises(sr.errors.InputError, match="fill"):
        tensors.padded(top + 1)


@pytest.mark.parametrize("numpy", [False, True])
@pytest.mark.parametrize("steps", [1, 2, 4])
def test_indices_of_an_episode(steps, numpy):
    episode = sr.Episode(np.zeros(1))
    for t in range(steps):
        episode.add_step(t, t, np.ones(t + 2), t == steps - 1)
    episode = episode.to_numpy() if numpy else episode
    assert_tensors_mean_arrays(lambda index: episode[index])
    assert plain(episode[torch.tensor(-1)]) == plain(episode[-1])
    with pytest.raises(sr.errors.InputError, match="one step's number"):
        episode[torch.tensor([True])]


@pytest.mark.parametrize("mixed", [False, True])
def test_ids(make, mixed):
    def source():
        buffer = rows.fill(make(8, alpha=1, rewritable=["reward"]), 4)
        return sr.Mixture([buffer], [1]) if mixed else buffer

    def update(ids):
        landed = (target := source()).update(ids, {"reward": np.full(np.shape(ids), 0.5)})
        return landed, target.get(held)

    def prioritize(ids):
        return (target := source()).update_priorities(ids, 9.0), target.sample(16)["weights"].min()

    held = np.unique(source().sample(99)["ids"])  # a mixture has ids of its own
    real = [np.array(held[index % 4]) for index in INDICES if index.dtype == np.int64]
    for use in (source().get, update, prioritize):
        assert_tensors_mean_arrays(use, INDICES + real)


@pytest.mark.parametrize("count", [0, 1, 2, 4])
def test_streams(make, count):
    def add(**keys):
        writer, zeros = make(16, NUMBER, NUMBER).writer(), np.zeros(count)
        writer.add_transitions(zeros + 1, *[zeros] * 5, **keys)
        return list(writer._lanes)

    assert_tensors_mean_arrays(lambda keys: add(streams=keys))
    assert_tensors_mean_arrays(lambda key: add(stream=key))


def test_the_stream_of_one_step(make):
    def add_and_end(key):
        writer = make(16, NUMBER, NUMBER).writer()
        writer.add_transition(0, 0, 0, 0, False, False, stream=1)
        writer.add_transition(0, 0, 0, 0, False, False, stream=key)
        opened = list(writer._lanes)
        writer.end_episode(key)
        return opened, list(writer._lanes)

    assert_tensors_mean_arrays(add_and_end)


def test_where():
    def drawn(value):
        with sr.Table(4, {"task": np.int64}, seed=0) as table:
            table.writer().add_batch({"task": [-1, 0, 1, 9]})
            return table.sample(8, where={"task": value})["task"]

    assert_tensors_mean_arrays(drawn)
    assert_tensors_mean_arrays(lambda low: drawn((low, None)))


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2, 4])
def test_masks_of_sub_environments(make, count):
    def after(cut):
        buffer = make(16, NUMBER, NUMBER)
        inner = SyncVectorEnv([Counter] * count, autoreset_mode="Disabled")
        with VectorWriteToBuffer(inner, buffer) as envs:
            envs.reset(), envs.step(np.full((count, 1), 0.5, np.float32))
            try:
                cut(envs)
            except AssertionError:  # Gymnasium's way to refuse a mask
                return "refused"
            return envs._writer._streams.copy()

    assert_tensors_mean_arrays(lambda mask: after(lambda envs: envs._writer.end_episode(mask)))
    assert_tensors_mean_arrays(
        lambda mask: after(lambda envs: envs.reset(options={"reset_mask": mask}))
    )


@pytest.mark.parametrize(("size", "envs"), [(1, 1), (2, 1), (4, 2)])
def test_indices_of_the_sb3_adapter(size, envs):
    need("stable_baselines3")
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    buffer = SharedReplayBuffer(size * envs, PAIR, NUMBER, n_envs=envs)
    for values in np.arange(size * envs).reshape(size, envs):
        obs = np.stack([values, -values], 1)
        buffer.add(obs, obs + 1, 0 * values, values, 0 * values, [{}] * envs)

    def samples(positions):
        np.random.seed(0)
        return tuple(buffer._get_samples(positions))

    with buffer.shared:
        assert_tensors_mean_arrays(samples)
        for array in (buffer.rewards, buffer.observations):
            for key in (lambda i: i, lambda i: (i, 0), lambda i: (0, i), lambda i: (..., i)):
                for index in INDICES:
                    expected = outcome(np.array(array).__getitem__, key(index))
                    assert outcome(array.__getitem__, key(torch.tensor(index))) == expected


KINDS = {
    "bfloat16": lambda values: torch.tensor(values, dtype=torch.bfloat16),
    "gradient": lambda values: torch.tensor(values, dtype=torch.float32, requires_grad=True) * 1,
}


@pytest.fixture(params=[(kind, depth) for kind in KINDS for depth in (1, 2, 3)], ids=str)
def listed(request):
    """Turns nested lists of numbers into lists that hold tensors at some depth."""
    kind, most = request.param

    def listed(values, depth=most):
        if depth and isinstance(values, list):
            return [listed(part, depth - 1) for part in values]
        return KINDS[kind](values)

    return listed


def test_lists_of_tensors_in_a_table(listed):
    fields = {"x": PAIR, "nest": {"n": np.int64}, "r": sr.Ragged(np.dtype(("f4", (2,))))}
    batch = {"x": [[1, 2], [3, 4]], "nest": {"n": [5, 6]}, "r": [[[1, 2]], [[3, 4], [5, 6]]]}
    given = {"x": listed(batch["x"]), "nest": {"n": listed([5, 6])}, "r": listed(batch["r"])}
    with sr.Table(8, fields, alpha=1, rewritable=["x"], heap_bytes=65536, seed=0) as table:
        writer = table.writer()
        writer.add_batch(given, priority=listed([0, 0]))
        writer.add_batch(given | {"x": collections.deque(given["x"])}, priority=0)
        writer.add_batch(given | {"x": ragged.objects(given["x"])}, priority=0)
        row = {"x": listed([1, 2]), "nest": {"n": listed(5)}, "r": listed([[1, 2]])}
        writer.add(row, priority=listed(2))
        held = table.get(np.arange(7))
        assert held["x"].tolist() == (batch["x"] * 4)[:7]
        assert held["nest"]["n"].tolist() == [5, 6, 5, 6, 5, 6, 5]
        assert [part.tolist() for part in held["r"]] == (batch["r"] * 4)[:7]
        assert set(table.sample(32)["ids"]) == {6}
        table.update([0, 1], {"x": listed([[7, 8], [9, 10]])})
        assert table.get([0, 1])["x"].tolist() == [[7, 8], [9, 10]]
        table.update_priorities([0, 6], listed([1, 0]))
        assert set(table.sample(32)["ids"]) == {0}
    assert plain(sr.RaggedArray(listed([[1, 2]]), torch.tensor([0, 1]))) == ([1], [[1, 2]])


def test_lists_of_tensors_as_steps(make, listed):
    buffer, obs = make(16, PAIR, PAIR), [[1, 2], [3, 4], [5, 6]]
    step = [listed(part) for part in (obs[:2], obs[:2], [7, 8], obs[1:], [0, 1], [0, 0])]
    writer, episode = buffer.writer(), sr.Episode(step[0][0])
    writer.add_transitions(*step)
    for values in zip(*step, strict=True):
        writer.add_transition(*values)
        episode.add_step(*values[1:])
    writer.add_episode(episode)
    writer.add_episode(sr.Episode.from_arrays(listed(obs), *step[1:3], terminated=step[4]))
    held = contents(buffer)
    assert held["obs"].tolist() == held["action"].tolist() == obs[:2] * 4
    assert held["reward"].tolist() == [7, 8] * 4 and held["terminated"].tolist() == [0, 1] * 4


@pytest.mark.parametrize("envs", [1, 2])
def test_lists_of_tensors_in_the_sb3_adapter(listed, envs):
    need("stable_baselines3")
    from shmreplay.integrations.sb3 import SharedReplayBuffer

    buffer, obs = SharedReplayBuffer(8, PAIR, PAIR, n_envs=envs), [[1, 0.5]] * envs
    with buffer.shared:
        buffer.add(*map(listed, (obs, obs, obs, [3] * envs, [1] * envs)), [{}] * envs)
        assert buffer.observations[0].tolist() == buffer.actions[0].tolist() == obs
        assert buffer.rewards[0].tolist() == [3] * envs


def test_lists_of_tensors_as_weights(listed):
    first = {"w": listed([[1, 2]]), "half": torch.zeros(2, dtype=torch.bfloat16)}
    with sr.SharedWeights(first) as weights:
        weights.publish({"w": listed([[3, 4]]), "half": listed([5, 6])})
        assert plain(weights.pull()) == {"w": ((1, 2), [[3, 4]]), "half": ((2,), [5, 6])}
