"""IMPALA on CartPole-v1 with central inference: one network serves all workers through a channel.

Needs the `torch` extra. The workers never import PyTorch, and only the learner uses `--device`.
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

ENVS, LENGTH, BATCH = 8, 16, 32  # envs for each worker; steps of a sequence; sequences of a batch
REPLAY_RATIO, RECENT_STEPS = 4, 4096
GAMMA, ENTROPY = 0.99, 0.003


def make_env() -> gym.Env:
    return gym.make("CartPole-v1")


def make_policy(channel: sr.Channel):
    def policy(obs: np.ndarray) -> tuple[np.ndarray, dict]:
        reply = channel.call({"obs": obs})
        return reply["action"], {"log_prob": reply["log_prob"]}

    return policy


class Agent:
    def __init__(self, device: str, seed: int) -> None:
        import torch  # here, so that the workers need not
        from torch.nn import Linear, Sequential, Tanh

        torch.manual_seed(seed)
        self.device = device
        self.actor, self.critic = (
            Sequential(Linear(4, 64), Tanh(), Linear(64, 64), Tanh(), Linear(64, n)).to(device)
            for n in (2, 1)
        )
        self.optimizer = torch.optim.Adam(
            [
                {"params": self.actor.parameters(), "lr": 1e-3},
                {"params": self.critic.parameters(), "lr": 3e-3},
            ]
        )

    def act(self, rows: dict) -> dict:
        """The server's thread calls this, also in the middle of an update. That does no harm,
        since `log_prob` is that of whatever weights chose the action."""
        import torch

        with torch.no_grad():
            log_probs = self.actor(torch.from_numpy(rows["obs"]).to(self.device)).log_softmax(1)
            actions = torch.multinomial(log_probs.exp(), 1)
            return {"action": actions[:, 0], "log_prob": log_probs.gather(1, actions)[:, 0]}

    def learn(self, sequences: dict) -> None:
        """One update by V-trace, which corrects for the older policy that took the steps."""
        import torch

        from shmreplay.integrations.torch import to_tensors

        batch = to_tensors(sequences, device=self.device)
        mask, terminated = batch["mask"], batch["terminated"]
        log_probs = self.actor(batch["obs"]).log_softmax(-1)
        log_prob = log_probs.gather(-1, batch["action"][..., None])[..., 0]
        values = self.critic(batch["obs"])[..., 0]
        with torch.no_grad():
            ratios = (log_prob - batch["extras"]["log_prob"]).exp().clamp(max=1) * mask
            future = self.critic(batch["next_obs"])[..., 0] * ~terminated
            errors = ratios * ((1 - GAMMA) * batch["reward"] + GAMMA * future - values)
            traces = GAMMA * ratios * ~(terminated | batch["truncated"])
            for t in reversed(range(LENGTH - 1)):
                errors[:, t] += traces[:, t] * errors[:, t + 1]
            targets, advantages = values + errors, errors / (errors[mask].std() + 1e-3)

        entropy = -(log_probs.exp() * log_probs).sum(-1)
        losses = (values - targets).square() - log_prob * advantages - ENTROPY * entropy
        self.optimizer.zero_grad()
        losses[mask].mean().backward()
        self.optimizer.step()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="of the network, such as cuda")
    parser.add_argument("--max-steps", type=int, default=1_000_000)
    parser.add_argument("--stop-reward", type=float, default=475, help="over the last 50 episodes")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    agent, env = Agent(args.device, args.seed), make_env()
    returns, start = collections.deque([0.0], 50), time.perf_counter()
    limiter = sr.RateLimiter(REPLAY_RATIO, min_size=BATCH * LENGTH, tolerance=2 * BATCH * LENGTH)
    request, reply = {"obs": env.observation_space}, {"action": np.int64, "log_prob": np.float32}
    with (
        sr.ReplayBuffer.from_env(
            env, RECENT_STEPS, extras={"log_prob": np.float32}, limiter=limiter
        ) as buffer,
        sr.Channel(request, reply, max_rows=ENVS) as channel,
        channel.serve(agent.act, max_wait=0.002),
        sr.RolloutPool(
            buffer,
            make_env,
            lambda worker: make_policy(channel),
            workers=args.workers,
            envs_per_worker=ENVS,
            seed=args.seed,
        ) as pool,
    ):
        report_at = 0
        while buffer.added < args.max_steps:
            agent.learn(buffer.sample_sequences(BATCH, LENGTH, across_episodes=True))
            returns.extend(episode.total_reward for episode in pool.episodes())
            solved = np.mean(returns) >= args.stop_reward
            if solved or buffer.added >= report_at:
                report_at += 10_000
                served = channel.stats()
                batch = served["rows"] / served["batches"]
                print(
                    f"{time.perf_counter() - start:5.1f} s  {buffer.added:7,} steps  return "
                    f"{np.mean(returns):5.1f}  {batch:.1f} rows a batch",
                    flush=True,
                )
            if solved:
                print("Solved")
                return 0
    print("Not solved")
    return 1


if __name__ == "__main__":
    sys.exit(main())
