"""What an asynchronous model saves beside SB3's own data.

The plain SB3 class must be able to open the file, even where shmreplay is not installed. So
whatever it would misread or could not unpickle is kept as bytes, under a key that it ignores.
"""

from __future__ import annotations

import pickle
from collections.abc import Collection, Mapping
from typing import Any

import cloudpickle
from gymnasium import spaces
from stable_baselines3.common import buffers

from shmreplay.errors import FormatError

KEY = "_shmreplay"
_FORMAT = 1
_SB3S_DEFAULTS = (buffers.ReplayBuffer, buffers.DictReplayBuffer, buffers.NStepReplayBuffer)


def hidden_names(model: Any) -> list[str]:
    names = ["replay_buffer_class", "replay_buffer_kwargs"]
    if isinstance(getattr(model, "observation_space", None), spaces.Dict):
        names.append("n_steps")  # SB3 has no n-step returns for these
    return names


def state_of(model: Any, exclude: Collection[str]) -> dict[str, Any]:
    names = ["replay_buffer_kwargs", "n_steps", "_vec_normalize_env"]
    pickles = {
        name: cloudpickle.dumps(getattr(model, name)) for name in names if name not in exclude
    }
    return {"format": _FORMAT, "pickles": pickles}


def restore(model: Any, given: Mapping[str, Any]) -> None:
    """After SB3's `load`. `given` has the values that the caller wants in place of saved ones."""
    state = vars(model).pop(KEY, {"format": _FORMAT, "pickles": {}})
    if state["format"] > _FORMAT:
        raise FormatError(f"this saved model has format {state['format']}. Upgrade shmreplay")
    for name, data in state["pickles"].items():
        if name in given:
            setattr(model, name, given[name])
        elif name == "_vec_normalize_env" or name in hidden_names(model):
            setattr(model, name, pickle.loads(data))
    model.replay_buffer_kwargs = dict(model.replay_buffer_kwargs or {})
    if model.replay_buffer_class in _SB3S_DEFAULTS and "replay_buffer_class" not in given:
        model.replay_buffer_class = None  # the plain class has saved it, and had filled these in
        model.replay_buffer_kwargs.pop("n_steps", None)
        model.replay_buffer_kwargs.pop("gamma", None)
