"""Spaces, dtypes and the rules for input (guarantee 5)."""

import collections
import pickle
import types

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import shmreplay as sr
from shmreplay._base.tree import tree_leaves, tree_map
from shmreplay.errors import InputError, ShmReplayWarning
from tests.helpers import rows
from tests.helpers.support import assert_same, contents, need

DTYPES = ["bool", "uint8", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "float32", "float64"]
NESTED = spaces.Dict(
    [
        ("z", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary((2, 3))])),
        ("a", spaces.Dict({"image": spaces.Box(0, 255, (2, 3, 4), np.uint8)})),
        ("m", spaces.MultiDiscrete([3, 4], dtype=np.int16, start=[1, 2])),
        ("h", spaces.Box(np.float16([-1, -2]), np.float16([1, 2]), dtype=np.float16)),
    ]
)
SPACES = [spaces.Box(0, 1, (3,), dtype) for dtype in DTYPES]
SPACES += [spaces.Box(0, 1, ()), spaces.Box(0, 1, (0,)), spaces.Discrete(5, dtype=np.int16)]
SPACES += [spaces.MultiBinary(4), NESTED, spaces.Dict({1: NESTED, 2: spaces.Tuple([])})]
NOTHING = spaces.Discrete(1)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: str(space)[:40])
def test_every_space_comes_back_in_its_own_dtype(make, space):
    space.seed(0)
    buffer = make(8, space, space, extras={"x": space})
    values = [space.sample() for _ in range(4)]
    with buffer.writer() as writer:
        for t in range(3):
            writer.add_transition(
                values[t], values[0], t, values[t + 1], 0, 0, extras={"x": values[3]}
            )
    with pickle.loads(pickle.dumps(buffer)) as attached:
        batch = contents(attached)
        assert attached.observation_space == attached.action_space == attached.extras["x"] == space

    def stacked(*indices):
        return tree_map(lambda *leaves: np.stack(leaves), *(values[i] for i in indices))

    expected = {"obs": stacked(0, 1, 2), "action": stacked(0, 0, 0), "next_obs": stacked(1, 2, 3)}
    expected |= {"reward": np.float32([0, 1, 2]), "extras": {"x": stacked(3, 3, 3)}}
    assert_same(batch, expected | dict.fromkeys(["terminated", "truncated"], np.zeros(3, bool)))
    assert all(leaf.flags.c_contiguous for leaf in tree_leaves(buffer.sample(5)))


def test_an_image_costs_a_byte_a_pixel(make):
    image = spaces.Box(0, 255, (84, 84), np.uint8)
    buffer = make(1000, image, NOTHING)
    assert buffer.nbytes < 1.02 * 1000 * 2 * 84 * 84
    assert buffer.nbytes == sr.ReplayBuffer.bytes_needed(1000, image, NOTHING)


@pytest.mark.parametrize(
    "space",
    [
        spaces.OneOf([NOTHING]),
        spaces.Graph(NOTHING, None),
    ],
)
def test_other_spaces_are_refused_by_name_and_path(make, space):
    with pytest.raises(ValueError, match=rf"obs\.a\.1: {type(space).__name__} is not"):
        make(8, spaces.Dict(a=spaces.Tuple([NOTHING, space])))


@pytest.mark.parametrize("extra", [object, "U3", None, "nonsense", np.dtype([("a", "i4")])])
def test_extras_that_are_not_numbers_are_refused(make, extra):
    with pytest.raises(InputError, match=r"extras\.x"):
        make(extras={"x": extra})


def stored(buffer, value, many=False):
    with buffer.writer() as writer:
        if many:
            writer.add_transitions([0], value, [0], [0], [0], [0])
        else:
            writer.add_transition(0, value, 0, 0, False, False)
    return contents(buffer)["action"][-1]


def test_any_array_like_is_taken(make):
    buffer, numbers = make(8, NOTHING, spaces.Box(0, 9, (3,))), np.float32([1, 2, 3])
    tensor = need("torch").tensor([1.0, 2, 3], requires_grad=True)
    forms = [[1, 2, 3], (1.0, 2, 3), numbers.astype(">f4"), np.repeat(numbers, 2)[::2], tensor]
    for value in [*forms, tensor.bfloat16(), np.float64(numbers), np.array([1, 2, 3], object)]:
        assert_same(stored(buffer, value), numbers)
    assert stored(make(8, NOTHING, spaces.Box(0, 9, (1,))), 4).tolist() == [4]
    assert stored(make(8, NOTHING, spaces.Discrete(9)), np.array([4])) == 4
    assert stored(make(8, NOTHING, spaces.Discrete(9)), [[4]], many=True) == 4
    large = make(8, NOTHING, spaces.Box(0, 1, (2,), np.uint64))
    assert stored(large, [2**63 + 1, 1]).tolist() == [2**63 + 1, 1]


def test_leaves_are_found_by_key_in_any_mapping(make):
    buffer = make(
        8, NOTHING, spaces.Dict(a=spaces.Discrete(9), b=spaces.Tuple([spaces.Discrete(9)]))
    )
    with buffer.writer() as writer:
        for kind in (dict, collections.OrderedDict, types.MappingProxyType):
            writer.add_transition(0, kind({"b": [2], "a": 1}), 0, 0, False, False)
    assert_same(contents(buffer)["action"], {"a": np.full(3, 1), "b": (np.full(3, 2),)})


EDGES = [
    sign * 2**bits + d
    for bits in (0, 7, 8, 15, 16, 31, 32, 53, 63, 64)
    for d in (-1, 0, 1)
    for sign in (1, -1)
]
NUMBERS = st.sampled_from(EDGES) | st.sampled_from(EDGES).map(float) | st.floats()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_number_is_kept_rounded_into_a_float_or_refused(make, dtype):
    buffer = make(4, NOTHING, spaces.Box(0, 1, (), dtype))

    @given(NUMBERS, st.sampled_from(["python", "scalar", "array"]))
    def check(value, form):
        if dtype.startswith("float"):
            with np.errstate(over="ignore"):
                expected = np.array(float(value)).astype(dtype)
            fits = np.isfinite(expected) or not np.isfinite(float(value))
        else:
            low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            fits = low <= value <= high and value == int(value)
            expected = np.array(int(value) if fits else 0, dtype)
        given_value = {"python": value, "scalar": np.array(value)[()], "array": np.array([value])}[
            form
        ]
        if fits:
            np.testing.assert_array_equal(stored(buffer, given_value, form == "array"), expected)
        else:
            with pytest.raises(InputError, match=f"action: .* cannot be stored as {dtype}"):
                stored(buffer, given_value, form == "array")

    check()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"next_obs": np.zeros((3, 4, 5))},
            r"next_obs: expected shape \(3, 4, 6\), got \(3, 4, 5\)",
        ),
        ({"obs": [[1], [2, 3], []]}, "obs: expected an array-like"),
        ({"action": [0, 1, 0.7]}, "action: 0.7 cannot be stored as int64"),
        ({"action": ["0", "1", "2"]}, "action: expected int64 values"),
        ({"action": [0, 1]}, "action: expected shape"),
        ({"reward": [0, 0, 1e39]}, "reward: 1e"),
        ({"reward": [0, 0, None]}, "reward: expected float32 values, got None"),
        ({"reward": [0, 0, 1j]}, "reward: expected float32 values"),
        ({"reward": 0}, "reward: expected a leading axis"),
        ({"terminated": [0, 0, 2]}, "terminated: 2 cannot"),
        ({"extras": None}, r"extras\.x: missing"),
        ({"extras": {"x": [1, 2, 300]}}, r"extras\.x: 300 cannot be stored as uint8"),
        ({"extras": {"x": [1, 2, 3], "y": [1, 2, 3]}}, r"extras\.y: unknown"),
        ({"priority": 1.0}, "no priorities"),
    ],
)
def test_a_refused_call_writes_nothing(make, change, message):
    buffer = make(extras={"x": np.uint8})
    with buffer.writer() as writer:
        writer.add_transitions(**rows.stream(1, 0, 1), extras={"x": [0]})
        good = rows.stream(1, 1, 4) | {"extras": {"x": [1, 2, 3]}}
        with pytest.raises(InputError, match=message):
            writer.add_transitions(**good | change)
        assert buffer.stats()["added"] == 1
        writer.add_transitions(**good)
    assert buffer.sample_sequences(4, 4, burn_in=3)["mask"].sum(1).tolist() == [4] * 4


def test_arguments_are_positional_or_keyword(make):
    buffer = make(8, NOTHING, NOTHING)
    with buffer.writer() as writer:
        writer.add_transition(0, 0, truncated=True, next_obs=0, terminated=False, reward=2)
        writer.add_transitions([], [], [], [], [], [])
        with pytest.raises(TypeError, match="missing the argument 'truncated'"):
            writer.add_transition(0, 0, 0, 0, 0)
        with pytest.raises(TypeError, match="repeated argument 'obs'"):
            writer.add_transition(0, 0, 0, 0, 0, 0, obs=0)
        with pytest.raises(InputError, match=r"extras\.x: unknown"):
            writer.add_transition(0, 0, 0, 0, 0, 0, extras={"x": 1})
    assert (contents(buffer)["reward"].tolist(), contents(buffer)["truncated"].tolist()) == (
        [2],
        [1],
    )


def test_one_reused_array_draws_a_warning_once(make):
    obs = np.zeros((4, 6), np.int64)
    with make().writer() as writer, pytest.warns(ShmReplayWarning, match="same memory") as caught:
        writer.add_transition(obs, 0, 0, obs[:], False, False)
        writer.add_transition(obs, 0, 0, obs, False, False)
    assert [warning.filename for warning in caught] == [__file__]
