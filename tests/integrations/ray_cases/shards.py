import functools
import os
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import ray
from ray.cluster_utils import Cluster

import shmreplay as sr
from shmreplay.integrations.ray import ShardedBuffer
from shmreplay.integrations.ray._actors import on_node
from tests.helpers import boards, rows, tokens
from tests.helpers.support import ROOT, assert_frequencies, assert_same, need, until

NODE = {"num_cpus": 1, "object_store_memory": 100 << 20, "include_dashboard": False}


def segments():
    return set(Path("/dev/shm").glob("shmreplay-*"))


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    cluster.add_node(**NODE), cluster.add_node(**NODE)
    ray.init(cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def nodes(cluster):
    return [cluster.head_node.node_id, *(node.node_id for node in cluster.worker_nodes)]


def there(node, function, *arguments):
    return ray.get(on_node(ray.remote(function), node).remote(*arguments))


def write(buffer, number, count, prioritized=False):
    batch = rows.stream(number, 0, count)
    with buffer.writer() as writer:
        writer.add_transitions(
            **batch, priority=priority_of(batch["action"]) if prioritized else None
        )
    return buffer.local().name


def priority_of(codes):
    return (1.0 + codes % 5) * rows.stream_of(codes) ** 2


def unequal(nodes, **options):
    buffer = ShardedBuffer(500, rows.OBS, rows.ACTION, seed=0, **options)
    names = [
        there(node, write, buffer, number, count, "alpha" in options)
        for node, number, count in zip(nodes, (1, 3), (300, 40), strict=True)
    ]
    assert names[0] != names[1] and names[0] == buffer.local().name
    return buffer, np.concatenate([rows.codes(1, 0, 300), rows.codes(3, 0, 40)])


def test_uniform_draws_across_unequal_shards(nodes):
    before = segments()
    buffer, codes = unequal(nodes, frame_stack=4)
    with buffer:
        batches = list(buffer.batches(1000, count=50, prefetch=3))
        assert_frequencies(
            np.concatenate([b["action"][:500] for b in batches]), codes, np.ones(340)
        )
        rows.check_everything(buffer)
        assert sorted(buffer.sample(340, replace=False)["action"]) == sorted(codes)
        assert (len(buffer), buffer.stats()["added"], set(buffer.stats()["shards"])) == (
            340,
            340,
            set(nodes),
        )
        # A handle that has attached here attaches there to that node's shard alone.
        alone = there(nodes[1], lambda buffer: buffer.local().sample(99)["action"], buffer)
        assert set(rows.stream_of(alone)) == {3}
    assert segments() <= before
    with pytest.raises(sr.errors.ClosedError):
        buffer.sample(1)


def test_priorities_weights_updates_and_checkpoints(nodes, tmp_path):
    buffer, codes = unequal(nodes, alpha=0.7)
    with buffer:
        batch = buffer.sample(100_000, beta=0.5)
        assert_frequencies(batch["action"], codes, priority_of(codes) ** 0.7)
        np.testing.assert_allclose(batch["weights"], priority_of(batch["action"]) ** -0.35, 1e-5)
        ids, first = np.unique(batch["ids"], return_index=True)
        with pytest.raises(sr.errors.InputError):
            buffer.update_priorities(ids, [0] * 339 + [np.nan])
        assert buffer.stats()["priority_updates"] == 0
        assert buffer.update_priorities(ids, batch["action"][first] % 3) == 340
        drawn = buffer.sample_sequences(50_000, 2)["action"][:, 0]
        assert_frequencies(drawn, codes, (codes % 3) ** 0.7)
        buffer.save(tmp_path), buffer.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 3
    with ShardedBuffer.load(tmp_path, seed=0) as loaded:
        assert_frequencies(loaded.sample(50_000)["action"], codes, (codes % 3) ** 0.7)


def test_rows_fetched_by_outdated_loads_are_made_up_or_paid_back(nodes):
    buffer, _ = unequal(nodes)
    with buffer:
        assert (rows.stream_of(buffer.sample(340)["action"]) == 1).sum() == 300
        there(nodes[1], write, buffer, 3, 260)
        rows.check(batch := buffer.sample(600))
        assert (rows.stream_of(batch["action"]) == 1).sum() == 300
        assert [shard["sampled"] for shard in buffer.stats()["shards"].values()] in (
            [600, 340],
            [340, 600],
        )


def test_values_of_varying_size_and_bfloat16(nodes, tmp_path):
    def fill(table, start):
        table.writer().add_batch(tokens.batch(range(start, start + 20)))

    with ShardedBuffer(50, tokens.FIELDS, heap_bytes=65536, compress=["image"], seed=0) as table:
        there(nodes[0], fill, table, 0), there(nodes[1], fill, table, 20)
        batch = table.sample(2000)
        assert set(tokens.check(batch)) == set(range(40))
        assert_same(tokens.check(table.get(batch["ids"].reshape(50, 40))), batch["code"])
        tokens.check(table.sample_sequences(9, 4, burn_in=2))
        table.publish({"w": np.full(100_000, 1.5, need("ml_dtypes").bfloat16)})
        with table.weights() as weights:
            assert weights._segment.header.size < 700_000 and weights.pull()["w"][0] == 1.5
        table.save(tmp_path)
    with ShardedBuffer.load(tmp_path, seed=0) as loaded:
        assert set(tokens.check(loaded.sample(2000))) == set(range(40))


def test_filters_and_windows_are_fair_across_shards(nodes):
    buffer, codes = unequal(nodes)
    with buffer:
        drawn = buffer.sample(30_000, where={"reward": (0, 3)}, newest=100)["action"]
        assert_frequencies(drawn, codes, (codes % 13 < 3) & (np.arange(340) >= 200))
        rows.check_windows(batch := buffer.sample_sequences(5000, 35, across_episodes=True))
        assert_frequencies(
            batch["action"][:, 0], codes, np.isin(np.arange(340), [*range(266), *range(300, 306)])
        )


def test_shards_of_a_table(nodes, tmp_path):
    def add(table, codes):
        with table.writer() as writer:
            writer.add_batch(boards.batch(codes))

    with ShardedBuffer(64, boards.FIELDS, rewritable=["score"], max_times_sampled=2) as table:
        there(nodes[0], add, table, range(30)), there(nodes[1], add, table, range(30, 40))
        batch = table.sample(40, replace=False)
        assert sorted(boards.check(batch)) == list(range(40))
        ids = np.append(batch["ids"], [-1, -1]).reshape(2, 21)
        assert (
            table.update(ids, {"score": {"value": ids % 9, "ready": ids > 0}}) == (ids >= 0)
        ).all()
        table.save(tmp_path)
        found = table.get(ids, fields=["score"])
        assert (found["mask"] == (ids >= 0)).all() and (
            found["score"]["value"] == ids % 9 * found["mask"]
        ).all()
        table.clear()
        assert len(table) == 0
    with ShardedBuffer.load(tmp_path) as loaded:
        assert isinstance(loaded.local(), sr.Table)
        assert sorted(loaded.sample(40)["code"]) == list(range(40)) and len(loaded) == 0


def test_limiter_and_refusals(nodes):
    with ShardedBuffer(
        64, rows.OBS, rows.ACTION, limiter=sr.RateLimiter(2, min_size=5, tolerance=0)
    ) as buffer:
        there(nodes[1], write, buffer, 1, 4)
        with pytest.raises(TimeoutError):
            buffer.sample(1, timeout=0)
        there(nodes[1], write, buffer, 1, 6)
        buffer.sample(11, timeout=0)
        with pytest.raises(TimeoutError):
            buffer.sample(1, timeout=0)
    with pytest.raises(sr.errors.InputError, match="capacity"):
        ShardedBuffer(0, rows.OBS, rows.ACTION)


def test_a_dead_shard_is_replaced(nodes):
    buffer, _ = unequal(nodes, alpha=1)
    with buffer:
        old = buffer.sample(5000)["ids"]
        kill_shard(buffer)
        until(lambda: len(buffer) == 40)
        write(buffer, 5, 300)
        assert buffer.update_priorities(old, 0) < 5000
        assert set(rows.stream_of(buffer.sample(99)["action"])) == {5}


def kill_shard(buffer):
    os.kill(buffer.local()._store.segment.header.creator, signal.SIGKILL)  # this test's actor


def test_an_open_writer_notices_that_its_shard_is_dead(nodes):
    with ShardedBuffer(64, rows.OBS, rows.ACTION) as buffer:
        add = functools.partial(buffer.writer().add_transitions, **rows.stream(1, 0, 1))
        add()
        kill_shard(buffer)
        with pytest.raises(sr.errors.ClosedError, match="died"):
            until(lambda: add() is None)
        write(buffer, 5, 3)
        assert len(buffer) == 3


def test_no_save_loses_rows_without_saying_so(nodes, tmp_path):
    buffer, _ = unequal(nodes)
    with buffer:
        buffer.save(tmp_path)
        there(nodes[1], kill_shard, buffer)
        until(lambda: len(buffer) == 300)
        with pytest.warns(sr.errors.ShmReplayWarning, match="1 of the previous .* are kept"):
            buffer.save(tmp_path)
        files = sorted(tmp_path.iterdir())
        assert sorted(len(sr.ReplayBuffer.load(f)) for f in files if f.suffix == ".ckpt") == [
            40,
            300,
        ]
        kill_shard(buffer)
        until(lambda: len(buffer) == 0)
        with pytest.raises(sr.errors.ClosedError, match="no shard is alive"):
            buffer.save(tmp_path)
    assert sorted(tmp_path.iterdir()) == files
    with ShardedBuffer.load(tmp_path) as loaded:
        assert len(loaded) == 300


def test_a_shard_that_is_unavailable_stays_and_one_out_of_memory_goes(nodes, monkeypatch):
    """Ray raises these only across a broken network or on a full machine, so they are injected."""
    buffer, _ = unequal(nodes)
    real_get, faults = ray.get, []

    def get(reference, **options):
        result = real_get(reference, **options)
        if faults and getattr(result, "size", None) == 40:
            raise faults.pop()
        return result

    monkeypatch.setattr(ray, "get", get)
    with buffer:
        faults += [ray.exceptions.ActorUnavailableError("for now", None)] * 3
        assert set(rows.stream_of(buffer.sample(500)["action"])) == {1}
        assert len(buffer) == 340 and not faults
        faults.append(ray.exceptions.OutOfMemoryError("killed"))
        buffer.sample(1)
        assert len(buffer) == 300


def test_a_stopped_shard_holds_up_no_timeout_and_no_close(nodes):
    buffer, _ = unequal(nodes)
    with buffer:
        os.kill(actor := buffer.local()._store.segment.header.creator, signal.SIGSTOP)
        try:
            with pytest.raises(TimeoutError):
                buffer.sample(1, timeout=0)
            batches = buffer.batches(1)
            threading.Timer(0.5, batches.close).start()
            assert list(batches) == []
        finally:
            os.kill(actor, signal.SIGCONT)


def test_neither_side_of_a_limiter_waits_for_the_other(nodes):
    limiter = sr.RateLimiter(2, min_size=5, tolerance=0)
    with ShardedBuffer(64, rows.OBS, rows.ACTION, limiter=limiter, alpha=1) as buffer:
        writer = buffer.writer(timeout=60)
        writer.add_transitions(**rows.stream(1, 0, 9), priority=0)
        with pytest.raises(sr.errors.EmptyError):
            buffer.sample(1)
        threading.Thread(target=writer.add_transitions, kwargs=rows.stream(1, 9, 30)).start()
        buffer.wait_for(30)


def test_the_fixture_of_the_manifest(nodes, tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/shards-1.tar", tmp_path)
    with ShardedBuffer.load(tmp_path) as buffer:
        codes = np.concatenate([rows.codes(1, 0, 30), rows.codes(2, 0, 9)])
        assert len(buffer) == 39 and set(buffer.sample(9999)["action"]) == set(codes)
        write(buffer, 3, 5)
        rows.check_everything(buffer)


def test_nodes_come_and_go_and_shutdown_leaves_nothing(cluster, nodes):
    before = segments()
    buffer, _ = unequal(nodes)
    buffer.publish({"w": np.arange(3)})
    buffer.publish({"w": np.arange(3) + 1})
    batches = buffer.batches(500)
    assert set(rows.stream_of(next(batches)["action"])) == {1, 3}

    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
    until(lambda: set(rows.stream_of(next(batches)["action"])) == {1})
    buffer.publish({"w": np.arange(3) + 2})

    joined = cluster.add_node(**NODE).node_id
    there(joined, write, buffer, 4, 100)
    until(lambda: set(rows.stream_of(next(batches)["action"])) == {1, 4})
    assert_same(
        there(joined, lambda buffer: buffer.weights().pull(), buffer), {"w": np.arange(3) + 2}
    )
    batches.close()
    ray.shutdown()  # without closing the buffer
    cluster.shutdown()
    until(lambda: segments() <= before, 20)
