"""Calls, batches and errors, mostly between threads."""

import contextlib
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay._base import waiting
from shmreplay.errors import ClosedError, FormatError, InputError, NoSlotError, WorkerError
from tests.helpers import calls
from tests.helpers.interrupting import at_each_line
from tests.helpers.support import PATIENCE, assert_same, need, until


@pytest.fixture
def channel():
    with calls.channel() as made:
        yield made


class Recording:
    """A function that notes the codes of each batch."""

    def __init__(self):
        self.batches = []

    def __call__(self, rows):
        self.batches.append(sorted(rows["code"].tolist()))
        return calls.negate(rows)


@contextlib.contextmanager
def waiting_calls(channel, *codes):
    """A thread for each list of codes, all of which have called. Their replies are checked."""
    with ThreadPoolExecutor(len(codes)) as threads:
        before = channel.stats()["waiting"]
        futures = [threads.submit(calls.call, channel, each) for each in codes]
        until(lambda: channel.stats()["waiting"] == before + len(codes))
        yield futures
        for future in futures:
            future.result()


def test_fields_are_a_tables_with_any_names():
    space = gym.spaces.Dict(
        image=gym.spaces.Box(0, 255, (3, 5), np.uint8),
        pair=gym.spaces.Tuple([gym.spaces.Discrete(4), gym.spaces.MultiBinary(2)]),
    )
    fields = {"obs": space, "mask": np.dtype((bool, 3)), "ids": np.int16}
    rows = {
        "obs": gym.vector.utils.batch_space(space, 3).sample(),
        "mask": np.eye(3, dtype=bool),
        "ids": np.int16([4, 5, 6]),
    }
    with sr.Channel(fields, fields, max_rows=3) as channel, channel.serve(lambda rows: rows):
        first = channel.call(rows)
        channel.call(rows | {"ids": [7, 8, 9]})
        assert_same(first, rows)  # a later call has left it alone


def test_lists_and_tensors_are_converted_without_changing_a_value():
    torch = need("torch")
    layer = torch.nn.Linear(2, 1)

    def function(rows):
        return {"value": layer(torch.from_numpy(rows["x"]))}  # with a gradient, and an axis of 1

    with (
        sr.Channel({"x": np.dtype((np.float32, 2))}, {"value": np.float32}, max_rows=2) as channel,
        channel.serve(function),
    ):
        expected = layer(torch.ones(2, 2)).detach().numpy()[:, 0]
        for rows in ([[1, 1], [1, 1]], torch.ones(2, 2), np.ones((2, 4))[:, ::2]):
            assert_same(channel.call({"x": rows}), {"value": expected})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (calls.request(range(5)), "4 rows at most"),
        ({"code": [1]}, "again: missing"),
        (calls.request([1]) | {"more": [1]}, "unknown key"),
        (calls.request([1]) | {"code": 1}, "leading axis"),
        (calls.request([1]) | {"code": np.array([1, 2])}, "expected shape"),
        (calls.request([1]) | {"code": np.array([0.5])}, "without changing"),
        ([1], "expected a dict"),
    ],
)
def test_a_bad_request_is_refused_and_reaches_no_server(channel, rows, message):
    with channel.serve(function := Recording()):
        with pytest.raises(InputError, match=message):
            channel.call(rows)
        calls.call(channel, [3])
    assert function.batches == [[3]]


def test_no_rows_need_no_server(channel):
    calls.call(channel, [], timeout=0)


@pytest.mark.parametrize(
    ("request_fields", "options", "message"),
    [
        ({"text": str}, {}, "request.text.*fixed size"),
        ({"tokens": sr.Ragged(np.int32)}, {}, "fixed size"),
        ({}, {}, "at least one"),
        ({"x": np.int64}, {"max_rows": 0}, "max_rows"),
        ({"x": np.int64}, {"max_clients": 4097}, "max_clients"),
        ({"x": np.dtype((np.uint8, 2**30))}, {"max_rows": 2**20}, "too large"),
    ],
)
def test_a_bad_channel_is_refused(request_fields, options, message):
    with pytest.raises(InputError, match=message):
        sr.Channel(request_fields, {"y": np.int64}, **options)


@pytest.mark.parametrize("options", [{"batch_rows": 3}, {"max_wait": -1}, {"max_wait": None}])
def test_a_bad_server_is_refused(channel, options):
    with pytest.raises(InputError, match=next(iter(options))):
        channel.serve(calls.negate, **options)


def test_waiting_calls_are_joined(channel):
    function = Recording()
    with waiting_calls(channel, [1, 2], [3], [4, 5, 6]) as futures, channel.serve(function):
        [future.result() for future in futures]
    assert function.batches == [[1, 2, 3, 4, 5, 6]]
    stats = channel.stats()
    assert [stats[key] for key in ("batches", "calls", "rows", "servers")] == [1, 3, 6, 0]


def test_a_batch_has_whole_calls_up_to_batch_rows(channel):
    function, codes = Recording(), [[1, 2, 3], [4, 5, 6], [7, 8, 9, 10]]
    with waiting_calls(channel, *codes) as futures, channel.serve(function, batch_rows=5):
        [future.result() for future in futures]
    assert sorted(function.batches) == codes


def test_a_server_waits_only_for_clients_that_could_still_call(channel):
    with channel.serve(function := Recording(), max_wait=3600):
        calls.call(channel, [1])  # the only client
        with waiting_calls(channel, [2]):  # this thread might call too
            assert function.batches == [[1]]
            calls.call(channel, [3])
        calls.call(channel, [4])  # the other thread has ended
    assert function.batches == [[1], [2, 3], [4]]


def test_a_full_batch_or_max_wait_ends_the_wait(channel):
    with pytest.raises(TimeoutError, match="no server"):
        calls.call(channel, [1], timeout=0)
    for options in ({"batch_rows": 4, "max_wait": 3600}, {"max_wait": 0.01}):
        with channel.serve(calls.negate, **options), ThreadPoolExecutor(1) as thread:
            thread.submit(calls.call, channel, [1, 2, 3, 4]).result()


def test_a_pause_that_outlasts_the_timeout_loses_no_reply(channel, monkeypatch):
    def rest():
        with channel.serve(calls.negate):
            until(lambda: not channel.stats()["waiting"])

    monkeypatch.setattr(waiting.cancellation, "rest", rest)
    calls.call(channel, [1], timeout=0)


def test_a_late_reply_reaches_no_later_call(channel):
    taken, go = threading.Event(), threading.Event()

    def slow(rows):
        taken.set()
        go.wait(PATIENCE)
        return calls.negate(rows)

    with channel.serve(slow):
        while not taken.is_set():
            with pytest.raises(TimeoutError, match="from the channel's server"):
                calls.call(channel, [1], timeout=0.02)
        go.set()
        calls.call(channel, [2])


@pytest.mark.parametrize(
    ("fault", "first", "message"),
    [
        (lambda rows: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda rows: None, InputError, "reply does not fit.*expected a dict"),
        (lambda rows: calls.request([1, 2]), InputError, r"expected shape \(1,\)"),
        (lambda rows: rows | {"code": np.array([0.5])}, InputError, "without changing"),
        (lambda rows: {}["é" * 5000], KeyError, "KeyError: 'éé"),
    ],
)
def test_a_failure_reaches_its_callers_and_the_end_of_the_block(channel, fault, first, message):
    def function(rows):
        return fault(rows) if rows["code"][0] == 13 else calls.negate(rows)

    with pytest.raises(first), channel.serve(function):
        with pytest.raises(WorkerError, match=message):
            calls.call(channel, [13])
        calls.call(channel, [1])
    assert channel.stats()["failed_calls"] == 1


def test_the_blocks_own_exception_is_not_hidden(channel):
    with pytest.raises(KeyboardInterrupt), channel.serve(lambda rows: 1 / 0):
        with contextlib.suppress(WorkerError):
            calls.call(channel, [1])
        raise KeyboardInterrupt


def test_a_client_is_a_thread_until_it_ends_or_its_handle_closes():
    with calls.channel(max_clients=1) as channel, channel.serve(calls.negate):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(calls.call, channel, [1]).result()
            with pytest.raises(NoSlotError, match="max_clients"):
                calls.call(channel, [2])
        with sr.Channel.attach(channel.name) as other:
            calls.call(other, [3])
        calls.call(channel, [4])


def test_there_are_four_servers_at_most(channel):
    servers = [channel.serve(calls.negate) for _ in range(4)]
    with pytest.raises(NoSlotError, match="4 servers"):
        channel.serve(calls.negate)
    servers[0].close()
    channel.serve(calls.negate)
    calls.call(channel, [1])


@pytest.mark.parametrize("closes", ["creator", "caller"])
def test_closing_ends_a_call(channel, closes):
    with pickle.loads(pickle.dumps(channel)) as other, ThreadPoolExecutor(1) as thread:
        future = thread.submit(calls.call, other, [1])
        until(lambda: channel.stats()["waiting"])
        (channel if closes == "creator" else other).close()
        for call in (future.result, lambda: calls.call(other, [1]), lambda: other.serve(print)):
            with pytest.raises(ClosedError):
                call()


def test_closing_a_handle_ends_its_servers(channel):
    channel.serve(calls.negate)
    channel.close()
    until(lambda: "shmreplay-server" not in [thread.name for thread in threading.enumerate()])


def test_it_is_named_kept_and_watched_as_a_table_is(tmp_path):
    calls.channel(name="kept", directory=tmp_path, keep=True).close()
    assert [(found.kind, found.state) for found in sr.segments.find(tmp_path)] == [
        ("Channel", "kept")
    ]
    with pytest.raises(FormatError, match="Channel.attach"):
        sr.Table.attach("kept", directory=tmp_path)
    with sr.Channel.attach("kept", directory=tmp_path, readonly=True) as monitor:
        assert (monitor.max_rows, monitor.max_clients, monitor.stats()["calls"]) == (4, 64, 0)
        with pytest.raises(InputError, match="read-only"):
            calls.call(monitor, [1])
    with sr.Channel.attach("kept", directory=tmp_path) as channel, channel.serve(calls.negate):
        calls.call(channel, [1])
        channel.unlink()
    assert not sr.segments.find(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["first call", "waiting call", "serve", "end serving", "close"])
def test_ctrl_c_leaves_the_channel_usable(step):
    def scenario(interrupted):
        with calls.channel(max_clients=1) as owner, sr.Channel.attach(owner.name) as channel:
            if step == "waiting call":
                with contextlib.suppress(TimeoutError):
                    interrupted(channel.call, {"code": [1], "again": [[1] * 40]}, 0.025)
            server = interrupted(channel.serve, calls.negate) if step == "serve" else None
            server = server or channel.serve(calls.negate)
            if step == "first call":
                interrupted(calls.call, channel, [1])
            calls.call(channel, [2, 3])
            if step in ("end serving", "close"):
                interrupted(channel.close if step == "close" else server.close)
            server.close()
            until(lambda: owner.stats()["servers"] == 0, 5)
            channel.close()
            assert owner.stats()["slots"] == []

    at_each_line(scenario)
