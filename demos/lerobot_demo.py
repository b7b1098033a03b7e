"""Behaviour cloning with action chunks, on a LeRobot dataset.

Give it a dataset's folder. Without one, it records a scripted expert on MuJoCo's Reacher in that
format, and then tries the policy there. Needs the `lerobot` and `torch` extras, and for Reacher
`gymnasium[mujoco]` and pandas.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import shmreplay as sr

STATE, CHUNK, EXECUTED, BATCH = "observation.state", 8, 4, 128
UPPER_ARM, FOREARM, NEAR = 0.1, 0.11, 0.02  # metres


def expert(obs: np.ndarray) -> np.ndarray:
    """Works out the joint angles that reach the target, and pulls the joints towards them."""
    angles, (x, y), speeds = np.arctan2(obs[2:4], obs[:2]), obs[4:6], obs[6:8]
    cosine = (x * x + y * y - UPPER_ARM**2 - FOREARM**2) / (2 * UPPER_ARM * FOREARM)
    elbow = np.arccos(np.clip(cosine, -0.98, 1))
    bend = np.arctan2(FOREARM * np.sin(elbow), UPPER_ARM + FOREARM * np.cos(elbow))
    turn = (np.arctan2(y, x) - bend - angles[0] + np.pi) % (2 * np.pi) - np.pi
    return np.clip(0.5 * np.array([turn, elbow - angles[1]]) - 0.07 * speeds, -1, 1)


def record(root: Path, episodes: int, seed: int) -> None:
    """The least that LeRobot's format 3 needs. A real robot's recorder does this for you."""
    import pandas as pd

    env, random, rows = gym.make("Reacher-v5"), np.random.default_rng(seed), []
    steps, fps = env.spec.max_episode_steps, env.metadata["render_fps"]
    for episode in range(episodes):
        obs, _ = env.reset(seed=10_000 * seed + episode)
        for step in range(steps):
            place = {"episode_index": episode, "frame_index": step, "timestamp": step / fps}
            rows.append({STATE: obs, "action": expert(obs), "task_index": 0} | place)
            obs = env.step(expert(obs) + random.normal(0, 0.03, 2))[
                0
            ]  # so that it shows recoveries

    features = {
        name: {"dtype": "int64" if "index" in name else "float32", "shape": np.shape(value) or [1]}
        for name, value in rows[0].items()
    }
    info = {"codebase_version": "v3.0", "fps": fps, "features": features}
    info["data_path"] = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    listed = {"episode_index": range(episodes), "length": steps}
    listed |= {"data/chunk_index": 0, "data/file_index": 0}
    for name, frame in {
        "data/chunk-000/file-000.parquet": pd.DataFrame(rows),
        "meta/episodes/chunk-000/file-000.parquet": pd.DataFrame(listed),
        "meta/tasks.parquet": pd.DataFrame({"task_index": [0]}, ["reach the target"]),
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_parquet(root / name)
    (root / "meta/info.json").write_text(json.dumps(info))


class Policy(nn.Module):
    """From the state and the cameras to the next CHUNK actions."""

    def __init__(self, examples: dict, cameras: list[str]) -> None:
        super().__init__()
        self.cameras = cameras
        self.state_std, self.state_mean = torch.std_mean(examples[STATE].float(), 0)
        self.action_std, self.action_mean = torch.std_mean(examples["action"].float(), 0)
        self.eye = nn.Sequential(
            nn.Conv2d(3, 16, 8, 4), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.Flatten()
        )
        self.head = nn.Sequential(
            *(nn.LazyLinear(256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()),
            nn.Linear(256, CHUNK * len(self.action_mean)),
        )
        self(examples)  # which sizes the lazy layer

    def forward(self, rows: dict) -> torch.Tensor:
        seen = [self.eye(rows[name].permute(0, 3, 1, 2) / 255) for name in self.cameras]
        state = (rows[STATE].float() - self.state_mean) / (self.state_std + 1e-6)
        chunks = self.head(torch.cat([state, *seen], 1)).view(len(state), CHUNK, -1)
        return chunks * self.action_std + self.action_mean


def train(root: Path, updates: int, seed: int) -> Policy:
    from shmreplay.integrations.torch import to_tensors

    features = json.loads((root / "meta/info.json").read_text())["features"]
    cameras = [name for name, it in features.items() if it["dtype"] in ("video", "image")]
    with sr.offline.load_lerobot(root, resize=(64, 64) if cameras else None, seed=seed) as table:
        episodes = len(table.list_episodes()["ids"])
        print(f"{len(table):,} rows of {episodes} episodes, with {len(cameras)} cameras")
        examples = to_tensors(table.sample(1024, fields=[STATE, "action", *cameras]))
        policy = Policy(examples, cameras)
        optimizer = torch.optim.Adam(policy.parameters(), 2e-3)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
        for update in range(1, updates + 1):
            rows = table.sample(BATCH, fields=[STATE, *cameras])
            ahead = table.nearby(rows["ids"], range(CHUNK), repeat_edge=True)
            actions = torch.from_numpy(table.get(ahead, fields=["action"])["action"])
            loss = ((policy(to_tensors(rows)) - actions) / (policy.action_std + 1e-6)).abs().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            if update % 1000 == 0 or update == updates:
                print(f"update {update:5}  loss {loss.item():.3f}", flush=True)
    return policy


def success_rate(policy: Policy, episodes: int = 50) -> float:
    """The share of new targets at which the fingertip ends. A chunk is used for EXECUTED steps."""
    env, reached = gym.make("Reacher-v5"), 0
    for episode in range(episodes):
        obs, _ = env.reset(seed=10**9 + episode)
        for step in range(env.spec.max_episode_steps):
            if step % EXECUTED == 0:
                chunk = policy({STATE: torch.from_numpy(obs[None])})[0].detach().numpy()
            obs = env.step(chunk[step % EXECUTED])[0]
        reached += np.linalg.norm(obs[8:10]) < NEAR
    return reached / episodes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="of a LeRobot dataset")
    parser.add_argument("--episodes", type=int, default=400, help="to record, without a folder")
    parser.add_argument("--updates", type=int, default=5000)
    parser.add_argument("--success", type=float, default=0.8, help="share of targets to reach")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    if args.folder:
        train(args.folder, args.updates, args.seed)
        return 0
    torch.set_num_threads(1)  # matrices this small are slower with threads
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder), args.episodes, args.seed)
        rate = success_rate(train(Path(folder), args.updates, args.seed))
    print(f"It reaches {rate:.0%} of new targets")
    print("The policy succeeds" if rate >= args.success else "The policy fails too often")
    return 0 if rate >= args.success else 1


if __name__ == "__main__":
    sys.exit(main())
