"""Time and memory follow the job, not the size of the ring. Work is counted, never timed."""

import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

import shmreplay as sr
from shmreplay._os import system
from tests.helpers import rows
from tests.helpers.support import FORK, need, program, succeed

NUMBER = spaces.Discrete(2**40)


def count_up(writer, start, stop, episode=10**9):
    for low in range(start, stop, 100_000):
        t = np.arange(low, min(low + 100_000, stop))
        writer.add_transitions(t, t, np.ones(len(t)), t + 1, t % episode == episode - 1, t < 0)


def test_a_cursor_on_a_large_ring_takes_no_memory(make):
    buffer = make(2_000_000, NUMBER, NUMBER)
    count_up(writer := buffer.writer(), 0, 7_000_000)
    tracemalloc.start()
    try:
        buffer.cursor().close()
        with buffer.cursor() as cursor:
            assert cursor.read(2)["obs"].tolist() == [5_000_000, 5_000_001]
            count_up(writer, 7_000_000, 7_000_010)
        assert cursor.missed == 8 and tracemalloc.get_traced_memory()[1] < 5 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("most", [1, 500])
def test_a_cursor_gets_ahead_of_a_writer_on_a_full_ring(make, children, most):
    buffer, going = make(2_000_000, NUMBER, NUMBER), FORK.Event()
    count_up(buffer.writer(), 0, 2_000_000)

    def write():
        writer = buffer.writer()
        for t in range(2_000_000, 2**40):
            writer.add_transition(t, t, 1, t + 1, False, False)
            if t == 2_001_000:
                going.set()

    children.start(write)
    assert going.wait(60)
    cursor = buffer.cursor()
    read = np.concatenate([cursor.read(most)["obs"] for _ in range(300)])
    assert len(read) == 300 * most and (np.diff(read) > 0).all()


@pytest.mark.slow
def test_taking_a_few_of_many_kept_rows_copies_only_those():
    with sr.Table(64_000, {"tokens": sr.Ragged(np.int32)}, heap_bytes=1 << 24) as table:
        table.writer().add_batch({"tokens": np.arange(64_000)[:, None]})
        with pytest.raises(TimeoutError):
            (cursor := table.cursor()).take(10**5, timeout=0)
        cursor.take(8)
        tracemalloc.start()
        try:
            assert cursor.take(8)["tokens"].values.tolist() == list(range(8, 16))
            assert tracemalloc.get_traced_memory()[1] < 20_000
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    "ids", [np.broadcast_to(np.int8(0), (2**13, 2**13 + 1)), np.zeros(2**26 + 1, int), range(2**40)]
)
def test_more_ids_than_a_batch_may_have_are_refused_at_once(table, ids):
    tracemalloc.start()
    try:
        for source in (table(), sr.Mixture([table()], [1])):
            with pytest.raises(sr.errors.InputError, match="at most 67,108,864 rows"):
                source.get(ids)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_export_streams(tmp_path):
    need("pyarrow")
    code = """
    import pyarrow.parquet, threading
    from tests.table.test_scale import NUMBER, count_up
    def private():
        return int(next(l for l in open("/proc/self/status") if "RssAnon" in l).split()[1]) << 10
    buffer = sr.ReplayBuffer(6_000_000, NUMBER, NUMBER)
    count_up(buffer.writer(), 0, 6_500_000, episode=200)
    before, readings = private(), []
    recorder = sr.Recorder(sys.argv[1], episodes=int(sys.argv[2]))
    job = threading.Thread(target=lambda: print(buffer.export(recorder)))
    job.start()
    while job.is_alive():
        readings.append(private())
        job.join(0.005)
    print(max(readings) - before)
    """
    for episodes in (0, 1):
        count, growth = map(
            int, succeed(program(code, tmp_path / str(episodes), episodes)).stdout.split()
        )
        assert count == 6_000_000 and growth < 300e6
    table = need("pyarrow.parquet").read_table(tmp_path / "0", columns=["obs", "t"])
    assert (table["obs"].to_numpy() == np.arange(500_000, 6_500_000)).all()
    assert (table["t"].to_numpy() == table["obs"].to_numpy() % 200).all()


@pytest.mark.slow
def test_an_export_that_writers_overtake_holds_true_runs(make, children, tmp_path):
    need("pyarrow")
    buffer = rows.fill(make(100_000), 100_000)
    children.start(lambda: [rows.fill(buffer, 500, number) for number in range(2, 10**6)])
    while not buffer.export(tmp_path):
        pass
    with sr.offline.load_parquet(tmp_path) as loaded:
        codes = loaded.cursor().read()["action"]
        assert len(set(codes)) == len(codes)
        rows.check_everything(loaded, 4000)


def test_opening_a_writer_tries_two_locks_however_many_are_open(make, monkeypatch):
    buffer, tried, try_lock = make(300), [], system.try_lock
    monkeypatch.setattr(system, "try_lock", lambda *a, **k: tried.append(a) or try_lock(*a, **k))
    writers = [buffer.writer() for _ in range(256)]
    assert len(tried) <= 2 * len(writers) == 2 * buffer.stats()["writers"]


@pytest.mark.slow
@pytest.mark.timeout(20)
@pytest.mark.parametrize("leaf", [NUMBER, spaces.Tuple([])])
def test_a_huge_nest_is_refused_at_once(make, leaf):
    for _ in range(40):
        leaf = spaces.Tuple((leaf, leaf))
    with pytest.raises(sr.errors.InputError, match="4,096 leaves"):
        make(9, leaf)


LONG_CALLS = {  # each would take an hour
    "returns": "buffer.sample(2**22, n_step=2**20, gamma=1)",
    "batches": "[0 for _ in buffer.batches(2**22, n_step=2**20, gamma=1, sample_parallelism=2)]",
    "hindsight": "buffer.sample(2**22, hindsight=sr.Hindsight(lambda a, b, _: a == b))",
}


@pytest.mark.slow
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_ends_a_long_draw(children, call):
    code = f"""
    from gymnasium import spaces
    from tests.table.test_scale import NUMBER
    buffer = sr.ReplayBuffer(10**6, spaces.Dict(achieved_goal=NUMBER, desired_goal=NUMBER), NUMBER)
    zeros = np.zeros(10**6, int)
    obs = dict(achieved_goal=zeros, desired_goal=zeros)
    buffer.writer().add_transitions(obs, zeros, zeros, {{k: zeros + 0 for k in obs}}, zeros, zeros)
    import threading, time
    def interrupt(start=time.process_time()):  # once the call is well under way
        while time.process_time() < start + 1.5:
            time.sleep(0.01)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    threading.Thread(target=interrupt).start()
    try:
        {LONG_CALLS[call]}
    except KeyboardInterrupt:
        print("interrupted")
    """
    assert children.launch(program(code)).communicate(timeout=60) == ("interrupted\n", "")
