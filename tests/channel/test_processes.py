"""A channel between processes that are forked, killed and stopped, and as a pool's policy."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import shmreplay as sr
from shmreplay import cli
from shmreplay.errors import ClosedError
from tests.helpers import calls
from tests.helpers.support import (
    FORK,
    PATIENCE,
    contents,
    file_bytes,
    need_posix,
    program,
    send_signal,
    state_of,
    until,
)


def serve_slowly(channel, taken):
    with channel.serve(lambda rows: taken.set() or threading.Event().wait()):
        threading.Event().wait()


def test_each_of_many_clients_gets_its_own_replies(children):
    def client(seed):
        random = np.random.default_rng(seed)
        for _ in range(300):
            calls.call(channel, random.integers(2**62, size=random.integers(1, 5)))

    with calls.channel() as channel, channel.serve(calls.negate), channel.serve(calls.negate):
        client(9)  # the children must not use this mailbox
        for seed in range(4):
            children.start(client, seed)
        client(8)
        children.join()
        assert channel.stats()["calls"] == 1800


@pytest.mark.parametrize("successor", ["already there", "in its seat"])
def test_a_killed_servers_calls_go_to_the_next(children, successor):
    with calls.channel() as channel, ThreadPoolExecutor(1) as thread:
        victim = children.start(serve_slowly, channel, taken := FORK.Event())
        future = thread.submit(calls.call, channel, [1, 2])
        assert taken.wait(PATIENCE)
        if successor == "already there":
            channel.serve(calls.negate)
        children.kill(victim)
        if successor == "in its seat":
            channel.serve(calls.negate)
        future.result()


def test_a_stopped_server_holds_only_the_calls_that_it_has_taken(children):
    with calls.channel() as channel, ThreadPoolExecutor(1) as thread:
        victim = children.start(serve_slowly, channel, taken := FORK.Event())
        future = thread.submit(calls.call, channel, [1])
        assert taken.wait(PATIENCE)
        send_signal(victim.pid, "SIGSTOP")
        with channel.serve(calls.negate):
            calls.call(channel, [2])
            assert not future.done()
            children.kill(victim)
            future.result()


@pytest.mark.parametrize("how", ["SIGKILL", "SIGSTOP"])
def test_a_client_that_is_gone_delays_the_others_by_max_wait(children, how):
    if how == "SIGSTOP":
        need_posix("/proc, to see that it has stopped itself")

    def client():
        calls.call(channel, [1])
        send_signal(os.getpid(), how)

    with calls.channel() as channel:
        with channel.serve(calls.negate, max_wait=0.01):
            victim = children.start(client)
            until(lambda: state_of(victim.pid) in "TZX")
            for code in range(5):
                calls.call(channel, [code])
        if how == "SIGKILL":  # and it has been noticed
            with channel.serve(calls.negate, max_wait=3600):
                calls.call(channel, [2])


def test_a_fork_leaves_other_threads_their_places(children):
    local = threading.local()

    def hold():
        calls.call(channel, [1])
        local.writer = table.writer()

    with (
        calls.channel() as channel,
        channel.serve(calls.negate),
        sr.Table(4, {"x": np.int64}) as table,
        ThreadPoolExecutor(1) as thread,
    ):
        thread.submit(hold).result()
        children.join(children.start(int))
        assert (channel.stats()["clients"], table.stats()["writers"]) == (1, 1)


def test_calls_end_when_the_creator_is_killed(children):
    code = "c = sr.Channel({'x': int}, {'y': int}); print(c.name, flush=True); input()"
    creator = children.launch(program(code))
    with sr.Channel.attach(creator.stdout.readline().strip()) as channel:
        threading.Thread(
            target=lambda: until(lambda: channel.stats()["waiting"]) and creator.kill()
        ).start()
        with pytest.raises(ClosedError, match="died"):
            channel.call({"x": [1]}, PATIENCE)


@pytest.mark.slow
def test_a_pools_workers_share_one_policy_and_can_pause_or_stop_without_it():
    env = gym.make("CartPole-v1")

    def make_policy(worker):
        return lambda obs: channel.call({"obs": obs})["action"]

    with (
        sr.Channel({"obs": env.observation_space}, {"action": np.int64}, max_rows=3) as channel,
        sr.ReplayBuffer.from_env(env, 10**5) as buffer,
        sr.RolloutPool(
            buffer, lambda: gym.make("CartPole-v1"), make_policy, workers=2, envs_per_worker=3
        ) as pool,
    ):
        until(lambda: channel.stats()["waiting"] == 2)
        pool.pause(PATIENCE)
        with channel.serve(lambda rows: {"action": rows["obs"][:, 2] > 0}, max_wait=0.002):
            assert len(buffer) == 0
            assert buffer.get(pool.run(50))["mask"].all()
        steps = contents(buffer)
        assert (steps["action"] == (steps["obs"][:, 2] > 0)).all()
        pool.resume()
        until(lambda: channel.stats()["waiting"] == 2)


def test_the_command_knows_channels(tmp_path, capsys):
    def printed(*arguments):
        cli.main([*arguments, "--directory", str(tmp_path)])
        return "".join(capsys.readouterr())

    with calls.channel(name="policy", directory=tmp_path) as channel, channel.serve(calls.negate):
        calls.call(channel, [1, 2])
        assert printed("ls").splitlines()[1].split()[:2] == ["policy", "Channel"]
        assert "request.again  int64  (40,)" in printed("inspect", "policy")
        assert json.loads(printed("inspect", "policy", "--json"))["rows"] == 2
        screen = printed("top", "policy", "--count", "1", "--interval", "0.01")
        assert "servers 1  clients 1 of 64" in screen and "between calls" in screen
        assert "holds a channel" in printed("episodes", "policy")
        assert printed("clean") == "no orphans\n"
        (tmp_path / "left").write_bytes(file_bytes(tmp_path / "policy"))
        assert printed("clean").startswith(f"removed {tmp_path / 'left'}")
