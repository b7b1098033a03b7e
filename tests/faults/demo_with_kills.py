"""The CartPole demo must solve its task and leave nothing behind, though workers are killed."""

import sys

import shmreplay as sr
from tests.helpers.support import Children, is_running, send_signal, until

KILL_AT = (1000, 2000, 3000)  # steps; it needs far more to learn


def segments_of(pid):
    return {segment.kind: segment for segment in sr.segments.find() if segment.creator == pid}


def live_writers(buffer):
    slots = buffer.stats()["slots"]
    return [slot["pid"] for slot in slots if slot["role"] == "writer" and slot["alive"]]


def main():
    with Children() as children:
        demo = children.launch([sys.executable, "demos/replay_buffer_demo.py"])
        until(lambda: "SharedWeights" in segments_of(demo.pid))  # which is made after the buffer
        name = segments_of(demo.pid)["ReplayBuffer"].name
        with sr.ReplayBuffer.attach(name, readonly=True) as buffer:
            for steps in KILL_AT:
                buffer.wait_for(steps)
                victim = until(lambda: live_writers(buffer))[0]
                send_signal(victim, "SIGKILL")
                until(lambda victim=victim: not is_running(victim))
        output, complaints = demo.communicate()
        assert (demo.returncode, complaints) == (0, ""), output[-1000:] + complaints
        assert not segments_of(demo.pid)
    print(f"{len(KILL_AT)} workers were killed.", output.splitlines()[-1])


if __name__ == "__main__":
    main()
