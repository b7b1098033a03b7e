"""Ray on two nodes that share neither /dev/shm nor a loopback device: `make two-nodes`.

Each node has network, mount and process namespaces of its own, and one cable joins the two. It runs
the demo, and then loses a node. Start it through tests.helpers.offnet, as root.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import rows
from tests.helpers.offnet import is_isolated
from tests.helpers.support import succeed, until

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
ADDRESS, RAY = f"{HEAD}:6379", Path(sys.executable).with_name("ray")
OWN_SHM = "mount -t tmpfs tmpfs /dev/shm"
APART = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]


def serve():
    """The second node. It is started as ray.cluster_utils does, since `ray start` joins no cluster
    under the settings that keep Ray off the network."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    sizes = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_manager_port": 0}
    node = Node(RayParams(gcs_address=ADDRESS, node_ip_address=OTHER, **sizes), head=False)
    node.all_processes["raylet"][0].process.wait()


@contextlib.contextmanager
def other_node():
    """Yields its process, which joins the cluster on a line of input. Killing it kills the node."""
    script = (
        f"{OWN_SHM} && echo && read _ && ip link set lo up && ip address add {OTHER}/24 dev far && "
        f"ip link set far up && exec {sys.executable} -m tests.integrations.two_nodes serve >&2"
    )
    command = [*APART, "--net", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        try:
            node.stdout.readline()
            succeed(f"ip link add near type veth peer name far netns {node.pid}".split())
            succeed(["sh", "-c", f"ip address add {HEAD}/24 dev near && ip link set near up"])
            succeed(f"ip address add {HEAD}/32 dev lo".split())  # the cable goes with the node
            yield node
        finally:
            node.kill()


def lose_a_node(node):
    import ray

    from shmreplay.integrations.ray import ShardedBuffer
    from shmreplay.integrations.ray._actors import on_node

    def write(buffer, number):
        buffer.writer().add_transitions(**rows.stream(number, 0, 100))
        return buffer.local().name

    ids = {each["NodeManagerAddress"]: each["NodeID"] for each in ray.nodes()}
    with (
        ShardedBuffer(500, rows.OBS, rows.ACTION) as buffer,
        tempfile.TemporaryDirectory() as saved,
    ):
        here = write(buffer, 1)
        there = ray.get(on_node(ray.remote(write), ids[OTHER]).remote(buffer, 2))
        assert os.path.exists(f"/dev/shm/{here}") and not os.path.exists(f"/dev/shm/{there}")
        assert set(rows.stream_of(buffer.sample(999)["action"])) == {1, 2}
        rows.check_everything(buffer)
        buffer.save(saved)
        node.kill()
        until(lambda: len(buffer) == 100, 300)
        assert set(rows.stream_of(buffer.sample(999)["action"])) == {1}
        rows.check_everything(buffer)
    print("Sampling went on after a node was lost")


def main():
    assert is_isolated(), "run this through `python -m tests.helpers.offnet`"
    if sys.argv[1:] == ["serve"]:
        return serve()
    if os.getpid() != 1:  # so that all of Ray's processes end with this one
        script = f"{OWN_SHM} && exec {sys.executable} -m tests.integrations.two_nodes"
        return subprocess.run([*APART, "sh", "-c", script]).returncode
    import ray

    succeed([RAY, "get-auth-token", "--generate"])  # into the private home that both nodes share
    with other_node() as node:
        options = f"--node-ip-address {HEAD} --port 6379 --num-cpus 1 --include-dashboard false"
        succeed([RAY, "start", "--head", *options.split(), "--object-store-memory", 100 << 20])
        os.write(node.stdin.fileno(), b"\n")
        ray.init(ADDRESS, _node_ip_address=HEAD)
        until(lambda: len(ray.nodes()) == 2)
        subprocess.run([sys.executable, "demos/ray_demo.py", "--address", ADDRESS], check=True)
        lose_a_node(node)
        ray.shutdown()


if __name__ == "__main__":
    sys.exit(main())
