"""The CartPole demo on a Ray cluster: a shard on each node, and rollout tasks that write to theirs.

Needs the `ray` extra. The network and the learner are those of replay_buffer_demo.py.
"""

import argparse
import sys
import time

import replay_buffer_demo as dqn

import numpy as np  # isort: skip  (the import above sets the BLAS threads)
import ray
from ray.cluster_utils import Cluster

import shmreplay as sr
from shmreplay.integrations.gymnasium import WriteToBuffer
from shmreplay.integrations.ray import ShardedBuffer

UPDATES_PER_REQUEST = 50  # one large request costs little more than a small one


@ray.remote(num_cpus=0, max_retries=-1, scheduling_strategy="SPREAD")
def rollout(buffer: ShardedBuffer, index: int, seed: int) -> None:
    """Runs until the buffer is closed. If its node is lost, Ray starts it again on another."""
    env = WriteToBuffer(dqn.make_env(), buffer.local())
    policy = dqn.make_policy(buffer.weights(), index, seed)
    env.reset(seed=seed)
    try:
        while True:
            sr.collect(env, policy, episodes=1)
    except sr.errors.ClosedError:
        env.close()


def train(buffer: ShardedBuffer, args) -> float:
    net, start, reward = dqn.new_net(np.random.default_rng(args.seed)), time.perf_counter(), 0.0
    buffer.publish(net)
    tasks = [
        rollout.remote(buffer, index, args.seed * 100 + index) for index in range(args.workers)
    ]
    trainer = dqn.DoubleDQN(net)
    requests = buffer.batches(
        dqn.BATCH * UPDATES_PER_REQUEST, gamma=dqn.GAMMA, prefetch=1, timeout=120
    )
    for number, rows in enumerate(requests, 1):
        for part in range(UPDATES_PER_REQUEST):
            net, _ = trainer.update(net, {k: v[part::UPDATES_PER_REQUEST] for k, v in rows.items()})
        buffer.publish(net)
        if trainer.updates % dqn.TARGET_EVERY == 0:
            trainer.target = net
        if number % 4 == 0:
            ray.get(ray.wait(tasks, timeout=0)[0])  # raises if a task has failed
            stats, reward = buffer.stats(), dqn.evaluate(net, args.seed + number)
            sizes = [shard["size"] for shard in stats["shards"].values()]
            print(
                f"{time.perf_counter() - start:5.1f} s  shards {sizes}  greedy return {reward:5.1f}"
            )
            if reward >= args.stop_reward or stats["added"] >= args.max_steps:
                break
    return reward


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--address", help="of a Ray cluster (default: start two local nodes)")
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stop-reward", type=float, default=475)
    parser.add_argument("--max-steps", type=int, default=300_000)
    args = parser.parse_args()

    cluster = None if args.address else Cluster()
    for _ in range(2) if cluster else ():
        cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
    ray.init(args.address or cluster.address)
    ray.cloudpickle.register_pickle_by_value(dqn)  # other nodes need not have that file
    limiter = sr.RateLimiter(dqn.SAMPLES_PER_INSERT, min_size=1000, tolerance=4000)
    try:
        with ShardedBuffer.from_env(dqn.make_env(), 100_000, limiter=limiter) as buffer:
            reward = train(buffer, args)
    finally:
        ray.shutdown()
        if cluster:
            cluster.shutdown()
    print("Solved" if reward >= args.stop_reward else "Not solved")
    return 0 if reward >= args.stop_reward else 1


if __name__ == "__main__":
    sys.exit(main())
