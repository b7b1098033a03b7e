"""PPO on CartPole-v1: `pool.run` makes each round's rollouts, and `buffer.get` fetches them.

Needs the `torch` extra. The workers act with NumPy alone.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # matrices this small are slower with threads

import argparse
import collections
import sys
import time

import gymnasium as gym
import numpy as np

import shmreplay as sr

ENVS, STEPS, EPOCHS, MINIBATCH = 4, 256, 8, 256  # envs for each worker; steps for each env
GAMMA, LAMBDA, CLIP = 0.98, 0.9, 0.2


def make_env() -> gym.Env:
    return gym.make("CartPole-v1")


def make_policy(weights: sr.SharedWeights, seed: int):
    random = np.random.default_rng(seed)

    def policy(obs: np.ndarray) -> tuple[np.ndarray, dict]:
        net = weights.pull()
        for layer in "024":
            obs = obs @ net[f"{layer}.weight"].T + net[f"{layer}.bias"]
            obs = obs if layer == "4" else np.tanh(obs)
        log_probs = obs - np.logaddexp.reduce(obs, 1, keepdims=True)
        actions = (log_probs + random.gumbel(size=obs.shape)).argmax(1)
        return actions, {"log_prob": log_probs[np.arange(len(obs)), actions]}

    return policy


class Learner:
    def __init__(self, seed: int) -> None:
        import torch  # here, so that the workers need not
        from torch.nn import Linear, Sequential, Tanh

        torch.manual_seed(seed)
        self.actor, self.critic = (
            Sequential(Linear(4, 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, outputs))
            for outputs in (2, 1)
        )
        self.optimizer = torch.optim.Adam(
            [*self.actor.parameters(), *self.critic.parameters()], 1e-3
        )

    def learn(self, rollouts: dict) -> None:
        """Each array of `rollouts` starts with the axes (envs, steps)."""
        import torch

        from shmreplay.integrations.torch import to_tensors

        batch = to_tensors(rollouts)
        mask = batch["mask"]  # false only for the rest of a killed worker's run
        with torch.no_grad():
            values, future = (self.critic(batch[side])[..., 0] for side in ("obs", "next_obs"))
        advantages = (batch["reward"] + GAMMA * future * ~batch["terminated"] - values) * mask
        goes_on = ~(batch["terminated"] | batch["truncated"])
        for t in reversed(range(STEPS - 1)):
            advantages[:, t] += GAMMA * LAMBDA * goes_on[:, t] * advantages[:, t + 1]

        columns = batch["obs"], batch["action"], batch["extras"]["log_prob"], advantages, values
        columns = [column[mask] for column in columns]
        for _ in range(EPOCHS):
            for rows in torch.randperm(len(columns[0])).split(MINIBATCH):
                obs, action, log_prob, advantage, value = (column[rows] for column in columns)
                ratio = (
                    self.actor(obs).log_softmax(1).gather(1, action[:, None])[:, 0] - log_prob
                ).exp()
                gain = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
                loss = -torch.minimum(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain).mean()
                loss += 0.5 * (self.critic(obs)[:, 0] - value - advantage).square().mean()
                self.optimizer.zero_grad()
                loss.backward()
                self.optimizer.step()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=200, help="at most")
    parser.add_argument("--stop-reward", type=float, default=475, help="over the last 50 episodes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    learner, returns, start = Learner(args.seed), collections.deque([0.0], 50), time.perf_counter()
    capacity = args.workers * ENVS * STEPS
    with (
        sr.ReplayBuffer.from_env(make_env(), capacity, extras={"log_prob": np.float32}) as buffer,
        sr.SharedWeights(learner.actor.state_dict()) as weights,
        sr.RolloutPool(
            buffer,
            make_env,
            lambda worker: make_policy(weights, worker.seed),
            workers=args.workers,
            envs_per_worker=ENVS,
            seed=args.seed,
            paused=True,
        ) as pool,
    ):
        for _ in range(args.rounds):
            rollouts = buffer.get(pool.run(STEPS))
            returns.extend(episode.total_reward for episode in pool.episodes())
            seconds, mean = time.perf_counter() - start, np.mean(returns)
            print(f"{seconds:5.1f} s  {buffer.added:7,} steps  return {mean:5.1f}", flush=True)
            if mean >= args.stop_reward:
                print("Solved")
                return 0
            learner.learn(rollouts)
            weights.publish(learner.actor.state_dict())
    print("Not solved")
    return 1


if __name__ == "__main__":
    sys.exit(main())
