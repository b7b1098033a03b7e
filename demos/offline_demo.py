"""Record CartPole with several workers, stop, then learn to balance from the files alone.

Needs the `parquet` extra. The workers act at random; fitted Q-iteration does better than its data.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import shmreplay as sr

GAMMA = 0.95
PROJECTION = np.random.default_rng(0).normal(size=(4, 100)) * [[0.3], [0.3], [6], [0.5]]


def make_env() -> gym.Env:
    return gym.make("CartPole-v1")


def record(directory: str, workers: int, steps: int, seed: int) -> None:
    with (
        sr.ReplayBuffer.from_env(
            make_env(), steps, limiter=sr.RateLimiter(1, min_size=steps)
        ) as buffer,
        sr.RolloutPool(
            buffer,
            make_env,
            lambda worker: lambda obs: worker.action_space.sample(),
            workers=workers,
            seed=seed,
            record=sr.Recorder(
                directory, max_rows_per_file=5000, compress_columns=["obs", "new_obs"]
            ),
        ),
    ):
        buffer.wait_for(steps)  # leaving the block stops the workers, which write their last files


def features(obs: np.ndarray) -> np.ndarray:
    return np.concatenate([np.sin(obs @ PROJECTION), np.cos(obs @ PROJECTION)], -1)


def fit(buffer: sr.ReplayBuffer) -> np.ndarray:
    """Q-values that are linear in random features, refitted to their own targets."""
    batch = buffer.sample(len(buffer), gamma=GAMMA, replace=False)
    now, then = features(batch["obs"]), features(batch["next_obs"])
    taken = [batch["action"] == action for action in (0, 1)]
    solvers = [np.linalg.solve(now[r].T @ now[r] + np.eye(now.shape[1]), now[r].T) for r in taken]
    weights = np.zeros((now.shape[1], 2))
    for _ in range(60):  # the cost of falling, which is all that tells states apart
        target = batch["discount"] * (then @ weights).max(1).clip(-1, 0) - batch["terminated"]
        weights = np.stack([s @ target[r] for s, r in zip(solvers, taken, strict=True)], 1)
    return weights


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--directory", help="where to keep the files (default: a temporary one)")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        directory = args.directory or scratch
        record(directory, args.workers, args.steps, args.seed)
        with sr.offline.load_parquet(directory) as buffer:
            before = np.mean([episode.total_reward for episode in buffer.sample_episodes(500)])
            files = len(list(Path(directory).glob("*.parquet")))
            print(f"{len(buffer):,} steps in {files} files, with a mean return of {before:.1f}")
            weights = fit(buffer)

    played = sr.collect(
        make_env(), lambda obs: int((features(obs) @ weights).argmax()), episodes=20, seed=args.seed
    )
    after = np.mean([episode.total_reward for episode in played])
    print(f"The policy learnt from them has a mean return of {after:.1f}")
    return 0 if after > 3 * before else 1


if __name__ == "__main__":
    sys.exit(main())
