"""R2D2 on CartPole with its velocities hidden: prioritized sequences, stored state and burn-in.

Needs the `torch` extra. With --memoryless the same network forgets its state at every step.
"""

import argparse
import copy
import json
import sys
import time

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr
from shmreplay.integrations.torch import pull_state_dict, to_tensors

HIDDEN, BATCH, BURN_IN, LENGTH, N_STEP, GAMMA = 64, 32, 4, 12, 3, 0.98
EPSILONS = (0.3, 0.1, 0.02)


class HiddenVelocities(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-10, 10, (2,), np.float32)

    def observation(self, obs: np.ndarray) -> np.ndarray:
        return obs[::2] * np.array([1, 20], np.float32)  # the cart's position, the pole's angle


def make_env() -> gym.Env:
    return HiddenVelocities(gym.make("CartPole-v1"))


class Network(nn.Module):
    def __init__(self, memoryless: bool) -> None:
        super().__init__()
        self.memoryless = memoryless
        self.memory = nn.GRU(2, HIDDEN, batch_first=True)
        self.head = nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 3))

    def forward(self, obs: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Q-values and the state after each step, for observations shaped (batch, time, 2)."""
        if self.memoryless:
            states = self.memory(obs.reshape(-1, 1, 2))[0].reshape(*obs.shape[:2], HIDDEN)
        else:
            states = self.memory(obs, state[None])[0]
        value, advantage = self.head(states).split([1, 2], -1)
        return value + advantage - advantage.mean(-1, keepdim=True), states


class Actor:
    """A policy that returns, with each action, the state that it started the step from."""

    def __init__(self, net: Network, epsilon: float = 0, seed: int = 0, weights=None) -> None:
        self.net, self.epsilon, self.weights = net, epsilon, weights
        self.random = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """The pool calls this before each episode."""
        self.state = torch.zeros(1, HIDDEN)

    @torch.no_grad()
    def __call__(self, obs: np.ndarray) -> tuple[int, dict]:
        if self.weights:
            pull_state_dict(self.weights, self.net)
        extras = {"state": self.state[0]}
        q, states = self.net(torch.from_numpy(obs)[None, None], self.state)
        self.state = states[:, 0]
        explore = self.random.random() < self.epsilon
        return int(self.random.integers(2) if explore else q.argmax()), extras


def q_values(net: Network, batch: dict) -> torch.Tensor:
    """For the drawn row's obs, and for each next_obs from there on."""
    rows, first = torch.arange(BATCH), batch["mask"].int().argmax(1)
    with torch.no_grad():  # burn in from the first real row; its padding is moved to the end
        steps = (first[:, None] + torch.arange(BURN_IN))[..., None].expand(-1, -1, 2)
        stored = batch["extras"]["state"][rows, first]
        states = torch.cat([stored[:, None], net(batch["obs"].gather(1, steps), stored)[1]], 1)
    obs = torch.cat([batch["obs"][:, BURN_IN, None], batch["next_obs"][:, BURN_IN:]], 1)
    return net(obs, states[rows, BURN_IN - first])[0]


def td_errors(net: Network, target: Network, batch: dict) -> torch.Tensor:
    action, reward, terminated, mask = (
        batch[key][:, BURN_IN:] for key in ("action", "reward", "terminated", "mask")
    )
    q = q_values(net, batch)
    with torch.no_grad():
        value = q_values(target, batch).gather(2, q.argmax(2, keepdim=True))[:, 1:, 0]
        returns = reward + GAMMA * value * ~terminated
        for _ in range(N_STEP - 1):  # look one step further wherever the sequence goes on
            longer = reward[:, :-1] + GAMMA * returns[:, 1:]
            returns[:, :-1] = torch.where(mask[:, 1:], longer, returns[:, :-1])
    return (q[:, :-1].gather(2, action[..., None])[..., 0] - returns) * mask


def evaluate(net: Network, seed: int, episodes: int) -> float:
    played = sr.collect(make_env(), Actor(net), episodes=episodes, extras=True, seed=seed)
    return float(np.mean([episode.total_reward for episode in played]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stop-reward", type=float, default=150, help="greedy, 50 episodes")
    parser.add_argument("--max-steps", type=int, default=100_000, help="env steps")
    parser.add_argument("--memoryless", action="store_true")
    parser.add_argument("--metrics-json", metavar="FILE")
    args, start = parser.parse_args(), time.perf_counter()

    torch.set_num_threads(1)
    torch.manual_seed(args.seed)
    net = Network(args.memoryless)
    target, optimizer = copy.deepcopy(net), torch.optim.Adam(net.parameters(), 1e-3)
    options = {
        "extras": {"state": np.dtype((np.float32, HIDDEN))},
        "alpha": 0.6,
        "limiter": sr.RateLimiter(32, min_size=1000, tolerance=4000),
    }
    reward = best = steps = 0

    def make_policy(worker: sr.WorkerInfo) -> Actor:
        epsilon = EPSILONS[worker.index % len(EPSILONS)]
        return Actor(Network(args.memoryless), epsilon, worker.seed, weights)

    with (
        sr.ReplayBuffer.from_env(make_env(), 50_000, **options) as buffer,
        sr.SharedWeights(net.state_dict()) as weights,
        sr.RolloutPool(buffer, make_env, make_policy, workers=args.workers, seed=args.seed),
    ):
        while reward < args.stop_reward and steps < args.max_steps:
            for update in range(100):
                batch = to_tensors(buffer.sample_sequences(BATCH, LENGTH, burn_in=BURN_IN))
                errors, real = td_errors(net, target, batch), batch["mask"][:, BURN_IN:].sum(1)
                optimizer.zero_grad()
                (batch["weights"] * errors.square().mean(1)).mean().backward()
                nn.utils.clip_grad_norm_(net.parameters(), 10)
                optimizer.step()
                size = errors.detach().abs()
                buffer.update_priorities(
                    batch["ids"], 0.9 * size.amax(1) + 0.1 * size.sum(1) / real + 1e-3
                )
                if update % 10 == 9:
                    weights.publish(net.state_dict())
            target.load_state_dict(net.state_dict())
            steps = buffer.stats()["added"]
            if (reward := evaluate(net, args.seed + steps, 5)) >= args.stop_reward:
                reward = evaluate(net, args.seed, 50)
            best = max(best, reward)
            print(f"{time.perf_counter() - start:5.1f} s  {steps:7,} steps  return {reward:5.1f}")

    metrics = {"solved": reward >= args.stop_reward, "reward": reward, "best_reward": best}
    metrics |= {"env_steps": steps, "seconds": time.perf_counter() - start}
    print(json.dumps(metrics))
    if args.metrics_json:
        with open(args.metrics_json, "w") as file:
            json.dump(metrics, file)
    return 0 if metrics["solved"] else 1


if __name__ == "__main__":
    sys.exit(main())
