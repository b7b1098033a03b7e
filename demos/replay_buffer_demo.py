"""Train DQN on CartPole-v1 with NumPy alone: workers write, learners sample, one shared ring.

The lines marked "shared" are all the plumbing between the processes.
"""

import os

for library in ("OMP", "OPENBLAS", "MKL"):  # matrices this small are slower with threads
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

import argparse
import collections
import contextlib
import itertools
import json
import sys
import time

import gymnasium as gym
import multiprocess
import numpy as np

import shmreplay as sr

GAMMA, BATCH, LEARNING_RATE = 0.99, 128, 1e-3
SAMPLES_PER_INSERT, PUSH_EVERY, TARGET_EVERY = 32, 10, 100
EPSILONS = (0.4, 0.1, 0.02)
SCALE = np.array([1, 1, 10, 1], np.float32)  # the pole's angle is small but matters most
DUELING = np.array([[1, 1], [0.5, -0.5], [-0.5, 0.5]], np.float32)  # value + centred advantages

Net = dict[str, np.ndarray]


def new_net(random: np.random.Generator) -> Net:
    net = {}
    for layer, (inputs, outputs) in enumerate([(4, 64), (64, 64), (64, 3)]):
        net[f"w{layer}"] = random.uniform(-1, 1, (inputs, outputs)) / np.sqrt(inputs)
        net[f"b{layer}"] = random.uniform(-1, 1, outputs) / np.sqrt(inputs)
    return {name: array.astype(np.float32) for name, array in net.items()}


def forward(net: Net, obs: np.ndarray) -> list[np.ndarray]:
    """The input of each layer, then the Q-values."""
    x = obs * SCALE
    first = np.maximum(x @ net["w0"] + net["b0"], 0)
    second = np.maximum(first @ net["w1"] + net["b1"], 0)
    return [x, first, second, (second @ net["w2"] + net["b2"]) @ DUELING]


class DoubleDQN:
    """Squared loss and Adam."""

    def __init__(self, net: Net) -> None:
        self.target, self.updates = net, 0
        self.moments = {name: np.zeros((2, *w.shape), np.float32) for name, w in net.items()}

    def update(self, net: Net, batch: dict) -> tuple[Net, np.ndarray]:
        """The next weights, and the TD errors."""
        rows = np.arange(BATCH)
        best = forward(net, batch["next_obs"])[-1].argmax(1)
        future = forward(self.target, batch["next_obs"])[-1][rows, best]
        *inputs, q = forward(net, batch["obs"])
        error = q[rows, batch["action"]] - (batch["reward"] + batch["discount"] * future)

        slope = DUELING.T[batch["action"]] * (2 / BATCH * error * batch.get("weights", 1))[:, None]
        gradients = {}
        for layer in (2, 1, 0):
            gradients[f"w{layer}"], gradients[f"b{layer}"] = inputs[layer].T @ slope, slope.sum(0)
            slope = (slope @ net[f"w{layer}"].T) * (inputs[layer] > 0)

        self.updates += 1
        rate = LEARNING_RATE * (1 - 0.999**self.updates) ** 0.5 / (1 - 0.9**self.updates)
        updated = {}
        for name, gradient in gradients.items():
            mean, square = self.moments[name]
            mean += 0.1 * (gradient + 1e-12 - mean)  # the offset keeps it off slow subnormals
            square += 0.001 * (gradient * gradient - square)
            updated[name] = net[name] - rate * mean / (np.sqrt(square) + 1e-8)
        return updated, error


class Learner(DoubleDQN):
    """Each round starts from the newest weights and adds its change to the newest again, so that
    several learners train one network."""

    def __init__(self, buffer: sr.ReplayBuffer, weights: sr.SharedWeights, args) -> None:
        super().__init__(weights.pull())
        self.buffer, self.weights, self.target_version = buffer, weights, 0
        self.seconds: collections.Counter[str] = collections.Counter()
        options = {"n_step": args.n_step, "gamma": GAMMA}
        if threads := args.sample_parallelism:
            self.batches = buffer.batches(BATCH, sample_parallelism=threads, **options)
        else:
            self.batches = (buffer.sample(BATCH, **options) for _ in itertools.count())  # shared

    @contextlib.contextmanager
    def phase(self, name: str):
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start

    def round(self) -> None:
        start = net = self.weights.pull()  # shared
        if self.weights.pulled_version >= self.target_version + TARGET_EVERY // PUSH_EVERY:
            self.target, self.target_version = start, self.weights.pulled_version
        for _ in range(PUSH_EVERY):
            with self.phase("sample_and_wait"):
                batch = next(self.batches)
            with self.phase("learn"):
                net, error = self.update(net, batch)
                if "weights" in batch:
                    self.buffer.update_priorities(batch["ids"], np.abs(error) + 1e-3)
        with self.phase("publish"):
            newest = self.weights.pull()
            self.weights.publish({k: newest[k] + (net[k] - start[k]) for k in net})  # shared


def learn_until_closed(buffer: sr.ReplayBuffer, weights: sr.SharedWeights, args) -> None:
    with contextlib.suppress(sr.errors.ClosedError, KeyboardInterrupt):
        learner = Learner(buffer, weights, args)
        while True:
            learner.round()


def make_env() -> gym.Env:
    return gym.make("CartPole-v1")


def make_policy(weights: sr.SharedWeights, index: int, seed: int):
    random, epsilon = np.random.default_rng(seed), EPSILONS[index % len(EPSILONS)]

    def policy(obs: np.ndarray) -> int:
        if random.random() < epsilon:
            return int(random.integers(2))
        return int(forward(weights.pull(), obs)[-1].argmax())  # shared

    return policy


def evaluate(net: Net, seed: int, episodes: int = 100) -> float:
    """The greedy policy's mean return."""
    envs = gym.make_vec("CartPole-v1", episodes)
    obs, _ = envs.reset(seed=seed)
    returns, running = np.zeros(episodes), np.ones(episodes, bool)
    while running.any():
        obs, rewards, terminated, truncated, _ = envs.step(forward(net, obs)[-1].argmax(1))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return float(returns.mean())


def train(learner: Learner, pool: sr.RolloutPool, args) -> dict:
    start, recent = time.perf_counter(), collections.deque([0.0], maxlen=20)
    history, reward, steps = [], 0.0, 0
    while reward < args.stop_reward and steps < args.max_steps:
        goal = min(steps + 500, args.max_steps)
        while steps < goal:
            learner.round()
            steps = learner.buffer.stats()["added"]
        with learner.phase("evaluate"):
            reward = evaluate(learner.weights.pull(), args.seed + steps)
        recent.extend(episode.total_reward for episode in pool.episodes())
        history.append({"env_steps": steps, "reward": reward, "workers_reward": np.mean(recent)})
        print(
            f"{time.perf_counter() - start:5.1f} s  {steps:7,} steps  "
            f"workers' return {np.mean(recent):5.1f}  greedy return {reward:5.1f}",
            end="\r" if sys.stdout.isatty() else "\n",
            flush=True,
        )
    return {
        "solved": reward >= args.stop_reward,
        "reward": reward,
        "env_steps": steps,
        "updates": (learner.weights.version - 1) * PUSH_EVERY,
        "main_learner_updates": learner.updates,
        "phase_seconds": learner.seconds,
        "history": history,
    }


def parse_args() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("expected 1 or more")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=positive, default=3, help="rollout processes")
    parser.add_argument("--learners", type=positive, default=1, help="processes that train")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stop-reward", type=float, default=475, help="greedy, 100 episodes")
    parser.add_argument("--max-steps", type=positive, default=300_000, help="env steps")
    parser.add_argument("--prioritized", action="store_true", help="sample by TD error")
    parser.add_argument("--n-step", type=positive, default=1, help="steps in each return")
    parser.add_argument("--sample-parallelism", type=positive, help="sampler threads per learner")
    parser.add_argument("--metrics-json", metavar="FILE", help="where to write the results")
    return parser.parse_args()


def main() -> int:
    args, start = parse_args(), time.perf_counter()
    net, alpha = new_net(np.random.default_rng(args.seed)), 0.6 if args.prioritized else None
    limiter = sr.RateLimiter(SAMPLES_PER_INSERT, min_size=1000, tolerance=4000)  # shared
    with (
        sr.ReplayBuffer.from_env(
            make_env(), 100_000, alpha=alpha, limiter=limiter
        ) as buffer,  # shared
        sr.SharedWeights(net, max_publishers=args.learners) as weights,  # shared
        sr.RolloutPool(  # shared
            buffer,
            make_env,
            lambda worker: make_policy(weights, worker.index, worker.seed),
            workers=args.workers,
            seed=args.seed,
        ) as pool,
    ):
        for _ in range(args.learners - 1):
            spawn = multiprocess.get_context("spawn").Process
            spawn(
                target=learn_until_closed, args=(buffer, weights, args), daemon=True
            ).start()  # shared
        metrics = train(Learner(buffer, weights, args), pool, args)

    metrics["seconds"] = time.perf_counter() - start
    verdict = "Solved" if metrics["solved"] else "Not solved"
    print(
        f"\n{verdict}: greedy return {metrics['reward']:.1f} after {metrics['env_steps']:,} env "
        f"steps and {metrics['seconds']:.1f} s"
    )
    if args.metrics_json:
        with open(args.metrics_json, "w") as file:
            json.dump(metrics, file, indent=2)
    return 0 if metrics["solved"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
