"""Rows and trajectories that check themselves.

A step's code says its stream, its episode and its place in that episode. Every byte of the step,
and the episode's length, follow from the code. So any batch can be checked on its own.
"""

import numpy as np
from gymnasium import spaces

STACK, WIDTH = 4, 6
OBS = spaces.Box(0, 2**63 - 1, (STACK, WIDTH), np.int64)
ACTION = spaces.Box(0, 2**63 - 1, (), np.int64)
LENGTHS = np.array([7, 1, 23, 2, 12, 90, 5, 40])  # of episodes, in turn
_EPISODE, _STREAM = 8, 40  # where they start in a code
_MIX = 1 + np.arange(WIDTH) * 0x1E3779B97F4A7C16
_CYCLE = np.concatenate([(e << _EPISODE) + np.arange(n) for e, n in enumerate(LENGTHS)])
_STARTS = np.cumsum(LENGTHS) - LENGTHS


class TornRow(AssertionError):
    pass


class FalseJoin(AssertionError):
    pass


def codes(stream, start, stop):
    """Of the steps [start, stop) of a stream; `stream` may be an array."""
    cycle, step = np.divmod(np.arange(start, stop), len(_CYCLE))
    return (np.asarray(stream) << _STREAM) + (cycle * len(LENGTHS) << _EPISODE) + _CYCLE[step]


def stream_of(code):
    return code >> _STREAM


def place_of(code):
    """The reverse of `codes`: how many steps came before in the stream."""
    cycle, episode = np.divmod(code % (1 << _STREAM) >> _EPISODE, len(LENGTHS))
    return cycle * len(_CYCLE) + _STARTS[episode] + time_of(code)


def time_of(code):
    return code % (1 << _EPISODE)


def steps_left(code):
    """In the episode, counting this one."""
    return LENGTHS[(code >> _EPISODE) % len(LENGTHS)] - time_of(code)


def _observe(code):
    frames = code[:, None] - np.minimum(np.arange(STACK)[::-1], time_of(code)[:, None])
    return frames[..., None] * _MIX & (2**63 - 1)


def steps(code):
    """A batch for add_transitions."""
    last, even = steps_left(code) == 1, (code >> _EPISODE) % 3 != 0
    return {
        "obs": _observe(code),
        "action": code,
        "reward": (code % 13).astype(np.float32),
        "next_obs": _observe(code + 1),
        "terminated": last & even,
        "truncated": last & ~even,
    }


def stream(number, start, stop):
    return steps(codes(number, start, stop))


def one_by_one(batch):
    return zip(*batch.values(), strict=True)


def fill(buffer, count, number=1):
    with buffer.writer() as writer:
        writer.add_transitions(**stream(number, 0, count))
    return buffer


def _require(condition, failure, what):
    if not np.all(condition):
        raise failure(what)


def check(batch, n_step=1, gamma=None):
    """Raise unless every row is true, and return how many steps each one spans."""
    first, last = batch["action"], batch["next_obs"][:, -1, 0] - 1
    spans, expected = last - first + 1, steps(first)
    joined = FalseJoin if n_step > 1 else TornRow
    _require(batch["obs"] == expected["obs"], TornRow, "obs")
    _require((spans >= 1) & (spans <= np.minimum(n_step, steps_left(first))), joined, "next_obs")
    ending = expected if n_step == 1 else steps(last)
    for key in ("next_obs", "terminated", "truncated"):
        _require(batch[key] == ending[key], TornRow, key)
    if gamma is None:
        _require(batch["reward"] == expected["reward"], TornRow, "reward")
    else:
        ahead = np.arange(n_step)
        total = ((first[:, None] + ahead) % 13 * gamma**ahead * (ahead < spans[:, None])).sum(1)
        _require(np.isclose(batch["reward"], total), joined, "reward")
        _require(
            np.isclose(batch["discount"], gamma**spans * ~batch["terminated"]), joined, "discount"
        )
    return spans


def check_sequences(batch, burn_in):
    mask, code = batch["mask"], batch["action"]
    keys = [
        key
        for key in batch
        if key not in ("ids", "weights", "mask", "extras", "source", "step_ids")
    ]
    check({key: batch[key][mask] for key in keys})
    _require(mask[:, burn_in], FalseJoin, "the drawn row is missing")
    _require((np.diff(mask, prepend=False, append=False)).sum(1) == 2, FalseJoin, "a gap")
    expected = code[:, burn_in, None] + np.arange(mask.shape[1]) - burn_in
    _require(code[mask] == expected[mask], FalseJoin, "steps do not follow each other")
    _require([not batch[key][~mask].any() for key in keys], TornRow, "padding")


def check_windows(batch):
    """Of `across_episodes`."""
    code = batch["action"]
    check({key: batch[key].reshape(-1, *batch[key].shape[2:]) for key in steps(code[0])})
    _require(batch["mask"], FalseJoin, "a window is not whole")
    _require(
        (np.diff(place_of(code)) == 1) & (np.diff(stream_of(code)) == 0),
        FalseJoin,
        "steps do not follow each other",
    )
    _require(batch["first"] == (time_of(code) == 0), FalseJoin, "first")


def fill_unevenly(buffer, rounds, **options):
    """Two writers, one five times as fast. Returns the codes, in the order of their adds."""
    added = []
    with buffer.writer() as fast, buffer.writer() as slow:
        for t in range(rounds):
            for writer, code in ((fast, codes(1, 5 * t, 5 * t + 5)), (slow, codes(2, t, t + 1))):
                writer.add_transitions(**steps(code), **{k: f(code) for k, f in options.items()})
                added += code.tolist()
    return np.array(added)


def check_episode(episode):
    code = episode.actions
    _require(time_of(code[0]) == 0 and len(code) == steps_left(code[0]), FalseJoin, "not whole")
    _require(code == code[0] + np.arange(len(code)), FalseJoin, "steps do not follow each other")
    check(episode.transitions())


def check_everything(buffer, size=32):
    """Read in every way, and return the number of rows checked."""
    check(buffer.sample(size))
    check(buffer.sample(size, n_step=3, gamma=0.5), 3, 0.5)
    sequences = buffer.sample_sequences(size // 4, 5, burn_in=2)
    check_sequences(sequences, 2)
    return 2 * size + int(sequences["mask"].sum())


class Envs:
    """As much of a vector env as a vector writer looks at."""

    single_observation_space, single_action_space = OBS, ACTION
    autoreset_mode = "Disabled"

    def __init__(self, num_envs):
        self.num_envs = num_envs


def fill_interleaved(writer, streams, start, stop):
    for t in range(start, stop):  # offsets put the streams' episodes out of step
        code = np.concatenate(
            [codes(number, t + 11 * number, t + 11 * number + 1) for number in streams]
        )
        writer.add_step(*steps(code).values(), {})


def starts_interleaved_stream(code):
    """Whether `fill_interleaved` begins a stream with this step, which may be in mid-episode."""
    return place_of(code) == 11 * stream_of(code)
