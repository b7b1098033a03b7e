"""Loading new weights into a module, beside PyTorch's own `load_state_dict`."""

import copy
import time

import shmreplay as sr

from .timing import Results


def _networks():
    from torch import nn

    small = [nn.Linear(17, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 6)]
    convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)]
    layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
    return {
        "an MLP": nn.Sequential(*small),
        "the Nature CNN": nn.Sequential(*convolutions, nn.Linear(3136, 512), nn.Linear(512, 6)),
        "a transformer": nn.TransformerEncoder(layer, 12),
    }


def state_dicts(results: Results) -> None:
    import torch

    for name, network in _networks().items():
        for dtype in ("float32", "bfloat16"):
            learner = copy.deepcopy(network).to(getattr(torch, dtype))
            results.record(f"weights of {name}, {dtype}", _loads(results, learner))


def _loads(results: Results, learner) -> dict[str, list[float]]:
    """Each contender reads weights that have just been written."""
    from shmreplay.integrations.torch import pull_state_dict

    worker, state = copy.deepcopy(learner), learner.state_dict()
    sent = copy.deepcopy(state)
    samples = {"pull_state_dict": [], "load_state_dict": []}
    with sr.SharedWeights(state) as weights:
        for _ in range(4):  # so that each of the segment's copies has been touched
            weights.publish(state)
            pull_state_dict(weights, worker)
        for _ in results.repeats(101):
            weights.publish(state)
            start = time.perf_counter()
            assert pull_state_dict(weights, worker)
            samples["pull_state_dict"].append((time.perf_counter() - start) * 1e6)
            for key, value in state.items():
                sent[key].copy_(value)
            start = time.perf_counter()
            worker.load_state_dict(sent)
            samples["load_state_dict"].append((time.perf_counter() - start) * 1e6)
    return samples
