"""Three agents share one Q-network, and learn to cover three landmarks in mpe2's simple_spread.

The pool's policy maps a dict of observations to a dict of actions, and each agent is a stream of
its own, so n-step returns never mix them. Needs the `torch` extra and mpe2.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # matrices this small are slower with threads

import argparse
import copy
import sys
import time

import numpy as np
from mpe2 import simple_spread_v4

import shmreplay as sr

GAMMA, BATCH, EPSILON, ACTIONS = 0.9, 256, 0.2, 5


def make_env():
    return simple_spread_v4.parallel_env()


def make_policy(weights: sr.SharedWeights, epsilon: float, seed: int):
    random = np.random.default_rng(seed)

    def policy(obs: dict) -> dict:
        net, values = weights.pull(), np.stack(list(obs.values()))
        for layer in "024":
            values = values @ net[f"{layer}.weight"].T + net[f"{layer}.bias"]
            values = values if layer == "4" else np.maximum(values, 0)
        explores, guesses = (
            random.random(len(obs)) < epsilon,
            random.integers(ACTIONS, size=len(obs)),
        )
        return dict(zip(obs, np.where(explores, guesses, values.argmax(1)), strict=True))

    return policy


def evaluate(policy, episodes: int = 100) -> np.ndarray:
    """The agents' mean return in each episode, from the same starts every time."""
    env, returns = make_env(), np.zeros(episodes)
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        while env.agents:
            obs, rewards, *_ = env.step(policy(obs))
            returns[episode] += np.mean(list(rewards.values()))
    return returns


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--updates", type=int, default=6000)
    parser.add_argument("--gain", type=float, default=4, help="over random play, to succeed")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    import torch  # here, so that the workers need not
    from torch.nn import Linear, ReLU, Sequential

    from shmreplay.integrations.torch import tensor_batches

    torch.manual_seed(args.seed)
    limiter, start = sr.RateLimiter(24, min_size=3000, tolerance=20_000), time.perf_counter()
    with sr.ReplayBuffer.from_env(make_env(), 200_000, limiter=limiter, seed=args.seed) as buffer:
        (inputs,) = buffer.observation_space.shape
        net = Sequential(Linear(inputs, 128), ReLU(), Linear(128, 64), ReLU(), Linear(64, ACTIONS))
        target, optimizer = copy.deepcopy(net), torch.optim.Adam(net.parameters(), 2e-3, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.05, args.updates)
        with (
            sr.SharedWeights(net.state_dict()) as weights,
            sr.RolloutPool(
                buffer,
                make_env,
                lambda worker: make_policy(weights, EPSILON, worker.seed),
                workers=args.workers,
                seed=args.seed,
            ) as pool,
        ):
            batches = tensor_batches(buffer, BATCH, n_step=3, gamma=GAMMA, count=args.updates)
            for update, batch in enumerate(batches, 1):
                with torch.no_grad():
                    goal = batch["reward"] + batch["discount"] * target(batch["next_obs"]).amax(1)
                values = net(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(values, goal).backward()
                optimizer.step(), schedule.step()
                if update % 100 == 0:
                    target.load_state_dict(net.state_dict())
                    weights.publish(net.state_dict())
                if update % 1000 == 0:
                    mean = np.mean([episode.total_reward for episode in pool.episodes()])
                    seconds = time.perf_counter() - start
                    print(
                        f"{seconds:5.1f} s  {buffer.added:7,} steps  return {mean:5.1f}", flush=True
                    )
            pool.pause()
            trained, random = (evaluate(make_policy(weights, epsilon, 0)) for epsilon in (0, 1))

    gains = trained - random
    print(
        f"Return {trained.mean():.1f}, and at random {random.mean():.1f}: a gain of "
        f"{gains.mean():.1f} with a standard error of {gains.std() / np.sqrt(len(gains)):.1f}"
    )
    print("It beats random play" if (good := gains.mean() >= args.gain) else "It is no better")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
