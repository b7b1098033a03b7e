"""Prioritized replay around an unchanged `train` of SAC, TD3 or DQN.

Each gradient step samples a batch, and then calls the critic on it with gradients on. The loss is
a mean over the rows, so the gradient that comes back to a row's Q-value depends on that row alone.
Scaling it by the row's importance weight equals weighting the loss, and its size is the TD error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from stable_baselines3 import DDPG, DQN, SAC, TD3

from shmreplay._base import interrupts
from shmreplay.integrations.sb3._async_buffer import AsyncReplayBuffer
from shmreplay.typing import Batch

_LEAST_PRIORITY = 1e-6  # a row of priority 0 would never be sampled again


class Loss(NamedTuple):
    critic: str  # the model's attribute
    gradient_per_error: float


_LOSSES = {
    SAC.train: Loss("critic", 1),  # half the squared error
    TD3.train: Loss("critic", 2),  # the squared error
    DQN.train: Loss("q_net", 1),  # the Huber loss, which clips the error at 1
}


def loss_of(model: Any, train: Callable[..., None]) -> Loss | None:
    """`train` is the bound method of the class that was made asynchronous."""
    if isinstance(model, DDPG):
        return None
    return _LOSSES.get(getattr(train, "__func__", train))


class Prioritizer:
    def __init__(self, buffer: AsyncReplayBuffer, loss: Loss) -> None:
        self._buffer, self._loss = buffer, loss
        self._batch: Batch = {}
        self._awaits_critic = False
        self._gradients: list[torch.Tensor] = []  # their sizes, for each Q-network

    def train(self, model: Any, train: Callable[[], None]) -> None:
        hook = getattr(model, self._loss.critic).register_forward_hook(self._after_critic)

        def hooked() -> None:
            self._buffer.on_draw = self._after_draw
            train()
            self._update_priorities()

        def unhook() -> None:
            self._buffer.on_draw = None
            hook.remove()

        interrupts.with_cleanup(hooked, unhook)

    def _after_draw(self, batch: Batch) -> None:
        self._update_priorities()
        self._batch, self._awaits_critic = batch, True

    def _after_critic(self, critic: Any, inputs: Any, output: Any) -> None:
        q_values = [output] if isinstance(output, torch.Tensor) else output
        if self._awaits_critic and q_values[0].requires_grad:
            self._awaits_critic = False
            for each in q_values:
                each.register_hook(self._weigh)

    def _weigh(self, gradient: torch.Tensor) -> torch.Tensor:
        self._gradients.append(gradient.abs().sum(1))  # DQN's is 0 for the actions not taken
        weights = torch.as_tensor(self._batch["weights"]).to(gradient)
        return gradient * weights[:, None]

    def _update_priorities(self) -> None:
        if not self._gradients:
            return
        ids = self._batch["ids"]
        errors = torch.stack(self._gradients).mean(0) * len(ids) / self._loss.gradient_per_error
        self._gradients.clear()
        self._buffer.shared.update_priorities(ids, errors + _LEAST_PRIORITY)
