import os
import signal
from pathlib import Path

import numpy as np
import pytest
import ray
from ray.cluster_utils import Cluster

import shmreplay as sr
from shmreplay.integrations.ray import ShardedBuffer
from shmreplay.integrations.ray._actors import on_node

from .. import rows
from ..support import assert_frequencies, assert_same, until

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
        os.kill(buffer.local()._store.segment.header.creator, signal.SIGKILL)  # this test's actor
        until(lambda: len(buffer) == 40)
        write(buffer, 5, 300)
        assert buffer.update_priorities(old, 0) < 5000
        assert set(rows.stream_of(buffer.sample(99)["action"])) == {5}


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
