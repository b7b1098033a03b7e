"""Runs a command where Ray can reach only loopback: `python -m tests.helpers.offnet COMMAND...`.

Ray contacts outside addresses at start-up even with its usage statistics off. So the command gets a
network namespace of its own, and a home whose bootstrap file stops the look-up of cloud metadata.
It also gets a /dev/shm of its own, so that what it leaves there can be told from others' segments.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def is_isolated():
    return (
        os.environ.get("SHMREPLAY_OFFNET")
        and [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    )


def main(command):
    with tempfile.TemporaryDirectory(prefix="r") as home:  # short, for the paths of Ray's sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "SHMREPLAY_OFFNET": "1",
        }
        unshare = ["unshare", "-nm" if os.geteuid() == 0 else "-rnm"]
        script = [
            "sh",
            "-c",
            'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"',
            "sh",
        ]
        return subprocess.run([*unshare, *script, *command], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
