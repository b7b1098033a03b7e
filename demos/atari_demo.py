"""Collect real Pong from several processes, each frame stored once, while a learner samples.

Needs the `atari` extra, and for --compress the `compress` extra.
"""

import argparse
import time

import ale_py
import gymnasium as gym
import numpy as np

import shmreplay as sr


def make_env(game: str = "Pong") -> gym.Env:
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    gym.register_envs(ale_py)
    env = gym.wrappers.AtariPreprocessing(gym.make(f"ALE/{game}-v5", frameskip=1))
    return gym.wrappers.FrameStackObservation(env, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=20_000, help="the capacity; stops when full")
    parser.add_argument("--compress", action="store_true", help="keep the frames as LZ4")
    args = parser.parse_args()

    random, limiter = (
        np.random.default_rng(0),
        sr.RateLimiter(8, min_size=min(200, args.steps // 2)),
    )
    options = {"frame_stack": 4, "alpha": 0.6, "limiter": limiter}
    if args.compress:  # `shmreplay top` shows how much of the heap a game needs
        options |= {"compress": ["obs"], "heap_bytes": 400 * args.steps}
    with (
        sr.ReplayBuffer.from_env(make_env(), args.steps, **options) as buffer,
        sr.RolloutPool(
            buffer,
            make_env,
            lambda worker: lambda obs: worker.action_space.sample(),
            workers=args.workers,
        ),
    ):
        buffer.wait_for(1)
        start = time.perf_counter()
        while not (stats := buffer.stats())["evicted"]:
            for _ in range(10):
                batch = buffer.sample(32, n_step=3, gamma=0.99)
                buffer.update_priorities(batch["ids"], random.random(32))  # in place of TD errors
        seconds, stack = time.perf_counter() - start, batch["obs"][0].nbytes
        print(
            f"{stats['size']:,} steps in {buffer.nbytes / 2**20:,.1f} MiB: "
            f"{buffer.nbytes / stats['size']:,.0f} bytes per step (two stacks are {2 * stack:,})\n"
            f"{stats['added'] / seconds:,.0f} steps added and {stats['sampled'] / seconds:,.0f} "
            "rows sampled per second"
        )


if __name__ == "__main__":
    main()
