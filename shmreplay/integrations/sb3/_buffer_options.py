"""An asynchronous model's `replay_buffer_kwargs`, and the buffer that follows from them."""

from __future__ import annotations

from typing import Any

from stable_baselines3 import HerReplayBuffer

from shmreplay._base import checks
from shmreplay.errors import InputError
from shmreplay.integrations.sb3._async_buffer import AsyncReplayBuffer
from shmreplay.integrations.sb3._buffer import SharedReplayBuffer

_DEFAULT_BETA = 0.4
_FOR_EACH_DRAW = ("hindsight", "beta")
_HER_KEYWORDS = {"n_sampled_goal", "goal_selection_strategy", "copy_info_dict"}
_FOR_HER = (
    'For hindsight, pass replay_buffer_kwargs={"hindsight": shmreplay.Hindsight(reward_fn)}, where '
    "reward_fn is the env's compute_reward"
)


def check_options(model: Any, can_prioritize: bool) -> None:
    kind, options = model.replay_buffer_class, model.replay_buffer_kwargs
    if kind not in (None, SharedReplayBuffer):
        is_her = isinstance(kind, type) and issubclass(kind, HerReplayBuffer)
        raise InputError(
            f"replay_buffer_class: {getattr(kind, '__name__', kind)} is refused, since workers "
            f"write into shared memory. {_FOR_HER if is_her else 'Leave it out'}"
        )
    if her := _HER_KEYWORDS.intersection(options):
        raise InputError(f"{min(her)} is refused: it is an option of HerReplayBuffer. {_FOR_HER}")
    if "limiter" in options:
        raise InputError("limiter is refused: train_freq, gradient_steps and max_lead set the pace")
    for name in ("n_steps", "gamma"):
        if options.get(name, getattr(model, name)) != getattr(model, name):
            raise InputError(
                f"replay_buffer_kwargs: {name} differs from the model's. Give it to the model alone"
            )
    if options.get("alpha") is None and "beta" in options:
        raise InputError("replay_buffer_kwargs: beta needs alpha, which turns priorities on")
    if options.get("alpha") is not None and not can_prioritize:
        raise InputError(
            f"alpha is refused for {type(model).__name__}: priorities are read from the gradients "
            "of SAC's, TD3's or DQN's own loss"
        )


def new_buffer(model: Any) -> AsyncReplayBuffer:
    options = {k: v for k, v in model.replay_buffer_kwargs.items() if k not in _FOR_EACH_DRAW}
    options.update(n_steps=model.n_steps, gamma=model.gamma)
    options.setdefault("max_writers", max(256, 2 * model.workers))
    buffer = AsyncReplayBuffer(
        model.buffer_size,
        model.observation_space,
        model.action_space,
        device=model.device,
        optimize_memory_usage=model.optimize_memory_usage,
        **options,
    )
    try:
        return suited(buffer, model)
    except InputError:
        buffer.shared.close()
        raise


def suited(buffer: Any, model: Any) -> AsyncReplayBuffer:
    """The buffer, or a new one with its steps, set to sample as the model's options say."""
    alpha = model.replay_buffer_kwargs.get("alpha")
    is_ours = isinstance(buffer, AsyncReplayBuffer) and buffer.shared.alpha == alpha
    result: AsyncReplayBuffer = buffer if is_ours else AsyncReplayBuffer.taking_over(buffer, alpha)
    result.check_spaces(model.observation_space, model.action_space)
    set_sampling(result, model)
    n_step, gamma = result._horizon()
    # This refuses options that do not go together, here and not at the first gradient step.
    result.shared.batches(1, n_step=n_step, gamma=gamma, hindsight=result.hindsight).close()
    return result


def set_sampling(buffer: AsyncReplayBuffer, model: Any) -> None:
    options = model.replay_buffer_kwargs
    buffer.n_steps, buffer.gamma, buffer.device = model.n_steps, model.gamma, model.device
    buffer.handle_timeout_termination = options.get("handle_timeout_termination", True)
    buffer.hindsight = options.get("hindsight")
    beta = options.get("beta", _DEFAULT_BETA)
    if callable(beta):
        beta = beta(max(model._current_progress_remaining, 0))  # a last rollout may overshoot
    buffer.beta = checks.number("beta", beta)
