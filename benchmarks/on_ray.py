"""Two Ray nodes on this host. Runs in a child with no network but loopback."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from . import workloads
from .peers import ShmReplay
from .timing import Results, seconds


def shards(results: Results) -> None:
    with tempfile.NamedTemporaryFile() as file:
        child = [sys.executable, "-m", "benchmarks.on_ray", str(results.effort), file.name]
        subprocess.run([sys.executable, "-m", "tests.helpers.offnet", *child], check=True)
        results.rows |= json.loads(Path(file.name).read_text())


class Rollout:
    """An actor that times its own adds."""

    def __init__(self, sharded, store, capacity: int) -> None:
        self.peer, self.store = ShmReplay(workloads.vector(capacity)), store
        self.peer.buffer = sharded.local()
        self.peer.join()
        self.peer.filled()

    def add(self) -> float:
        return _time_adds(self.peer)

    def add_to_rllib(self) -> float:
        """Chunks of 50 steps, as an env runner sends them."""
        import ray
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode

        def send() -> None:
            steps, calls = self.peer.workload.steps, []
            for start in range(0, len(steps), 50):
                episode = SingleAgentEpisode()
                episode.add_env_reset(steps[start][0])
                for _, action, reward, next_obs, _, _ in steps[start : start + 50]:
                    episode.add_env_step(next_obs, action, reward)
                calls.append(self.store.add.remote(episode.to_numpy()))
            ray.get(calls)

        return seconds(send) / 1000 * 1e6


def _time_adds(peer: ShmReplay) -> float:
    return seconds(partial(peer.add_steps, peer.workload.steps), 200) / 200_000 * 1e6


def _measure(results: Results) -> None:
    import ray
    from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer

    from shmreplay.integrations.ray import ShardedBuffer
    from shmreplay.integrations.ray._actors import on_node

    workload = workloads.vector(results.size(1_000_000))
    spaces, alone = (
        (workload.observation_space, workload.action_space),
        ShmReplay(workload).filled(),
    )
    store = ray.remote(num_cpus=0)(EpisodeReplayBuffer).remote(100_000)
    with ShardedBuffer(workload.capacity, *spaces) as sharded:
        actors = [
            on_node(ray.remote(Rollout), node["NodeID"]).remote(sharded, store, workload.capacity)
            for node in ray.nodes()
        ]
        ray.get([actor.add_to_rllib.remote() for actor in actors])
        adds = {
            "shard": lambda: ray.get(actors[1].add.remote()),
            "without Ray": partial(_time_adds, alone),
            "RLlib": lambda: ray.get(actors[1].add_to_rllib.remote()),
        }
        rounds = [[add() for add in adds.values()] for _ in results.repeats(31)]
        results.record(
            "Ray add", dict(zip(adds, map(list, zip(*rounds, strict=True)), strict=True))
        )
        members = sharded._members()
        draws = {
            "all shards": partial(sharded.sample, 256),
            "an empty call to each": lambda: ray.get([m.actor.names.remote() for m in members]),
            "own shard": partial(sharded.local().sample, 256),
            "RLlib": lambda: ray.get(store.sample.remote(256, sample_episodes=True, n_step=1)),
        }
        results.race("Ray sample", draws)


if __name__ == "__main__":
    import ray
    from ray.cluster_utils import Cluster

    from tests.helpers.offnet import is_isolated

    assert is_isolated()
    cluster, measured = Cluster(), Results(float(sys.argv[1]))
    for _ in range(2):
        cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
    ray.init(cluster.address, log_to_driver=False)
    try:
        _measure(measured)
    finally:
        ray.shutdown()
        cluster.shutdown()
    Path(sys.argv[2]).write_text(json.dumps(measured.rows))
