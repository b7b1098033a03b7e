"""LeRobot's own loader, for datasets.py, which runs this with another interpreter.

It has LeRobot record the frames of an .npy file as a dataset. Then it answers each line of input
by loading one batch, in one thread, and printing a line "done".
"""

import sys

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

FPS = 10


def record(root: str, episodes: np.ndarray) -> None:
    names = ["height", "width", "channels"]
    features = {
        "observation.images.top": {"dtype": "video", "shape": episodes.shape[2:], "names": names},
        "observation.state": {"dtype": "float32", "shape": (2,), "names": None},
        "action": {"dtype": "float32", "shape": (3,), "names": None},
    }
    dataset = LeRobotDataset.create("local/benchmark", FPS, root=root, features=features)
    numbers = {"observation.state": np.zeros(2, np.float32), "action": np.zeros(3, np.float32)}
    for frames in episodes:
        for frame in frames:
            dataset.add_frame(numbers | {"observation.images.top": frame, "task": "push"})
        dataset.save_episode()
    dataset.finalize()


def main(root: str, frames: str, batch: str, chunk: str) -> None:
    torch.set_num_threads(1)
    record(root, np.load(frames))
    offsets = {"action": [step / FPS for step in range(int(chunk))]}
    dataset = LeRobotDataset("local/benchmark", root=root, delta_timestamps=offsets)
    sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**9)
    batches = iter(torch.utils.data.DataLoader(dataset, int(batch), sampler=sampler))
    for _ in sys.stdin:
        next(batches)
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
