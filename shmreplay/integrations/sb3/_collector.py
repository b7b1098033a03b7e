"""Hands an asynchronous model its workers' steps one by one, and keeps them within `max_lead`."""

from __future__ import annotations

import collections
import time
from typing import Any

import numpy as np
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFrequencyUnit

from shmreplay._base import checks
from shmreplay.errors import ClosedError, InputError
from shmreplay.integrations.sb3._messages import Settings, pack
from shmreplay.integrations.sb3._running_pool import LoggedStep, RunningPool, Setup

_MOST_LEAD = 100_000  # the log has room for twice the lead
_MOST_STEPS_BETWEEN_PUBLISHING = 16
_NORMALIZATION = ("obs_rms", "norm_obs", "clip_obs", "epsilon")


class Collector:
    """It outlives any one pool. It must not refer to the model, whose end stops the workers."""

    def __init__(self) -> None:
        self._running: RunningPool | None = None
        self._ahead: collections.deque[LoggedStep] = collections.deque()  # read, but not counted
        self._is_paused = False
        self._resumed_at = 0.0
        self._network_is_stale = False
        self._steps_since_publishing = 0
        self._publish_every = 1
        self._restart_clocks()

    def __reduce__(self) -> tuple[Any, ...]:
        return Collector, ()  # a copy of a model starts workers of its own

    def begin_rollout(self, model: Any) -> None:
        """Have workers running that suit the model as it is now."""
        self._network_is_stale = True
        setup = setup_of(model)
        if self._running is None or self._running.setup != setup:
            self._start(model, setup)
        elif self._is_paused:
            self._resume(model, self._running)

    def _start(self, model: Any, setup: Setup) -> None:
        self.stop()
        self._resumed_at = time.monotonic()
        self._running = RunningPool(model, setup, self._settings(model, setup.lead, read_count=0))
        self._is_paused = self._network_is_stale = False
        self._steps_since_publishing = 0
        # Once the model has counted every step, the last limit must still leave room for all envs.
        spare = setup.lead - setup.workers * setup.envs_per_worker
        self._publish_every = min(1 + spare // 4, _MOST_STEPS_BETWEEN_PUBLISHING)

    def _resume(self, model: Any, running: RunningPool) -> None:
        self._resumed_at = time.monotonic()
        self._publish(model, running)
        if self._running is running:
            running.pool.resume()
            self._is_paused = False

    def next_step(self, model: Any) -> LoggedStep:
        if self._running is None or self._running.setup.buffer is not model.replay_buffer.shared:
            self.begin_rollout(model)  # a callback has replaced the env or the buffer
        self.publish_if_due(model)
        assert self._running is not None
        while not self._ahead:
            start = time.monotonic()
            self._running.wait()
            self._learner_waiting += time.monotonic() - start
            self._ahead.extend(self._running.read())
        step, obs = self._ahead.popleft()
        self._steps_since_publishing += 1
        self._workers_seconds += step.seconds
        self._workers_waiting += step.seconds_waiting
        return step, obs

    def publish_if_due(self, model: Any) -> None:
        if self._running and self._steps_since_publishing >= self._publish_every:
            self._publish(model, self._running)

    def _publish(self, model: Any, running: RunningPool) -> None:
        if self._network_is_stale:
            running.publish_network()
            self._network_is_stale = False
        self._steps_since_publishing = 0
        if not running.publish_settings(
            self._settings(model, running.setup.lead, running.read_count)
        ):
            self._start(model, running.setup)

    def _settings(self, model: Any, lead: int, read_count: int) -> Settings:
        counted = read_count - len(self._ahead)
        numbers = {k: v for k, v in vars(model).items() if isinstance(v, (int, float, np.number))}
        normalizer = vars(model._vec_normalize_env) if model._vec_normalize_env else {}
        noise = model.action_noise
        if isinstance(noise, VectorizedActionNoise):
            noise = noise.base_noise
        return Settings(
            limit=counted + lead,
            offset=model.num_timesteps - counted,
            resumed_at=self._resumed_at,
            attributes=numbers | {"train_freq": model.train_freq},
            normalization={name: normalizer[name] for name in _NORMALIZATION if name in normalizer},
            action_noise=pack(noise),
        )

    def pause(self) -> None:
        if self._running is None:
            return
        self._is_paused = True
        if self._running.pause():
            self._ahead.extend(self._running.read())
        else:
            self.stop()

    def stop(self) -> None:
        """End the workers. The steps that they have taken are still counted later."""
        running, self._running = self._running, None
        if running is None:
            return
        try:
            running.stop_workers()
            self._ahead.extend(running.read())
        except ClosedError:  # the replay buffer has been reset, and the steps are gone
            self._ahead.clear()
        finally:
            running.close()

    def forget_steps_ahead(self) -> None:
        self._ahead.clear()

    def _restart_clocks(self) -> None:
        self._clocks_began = time.monotonic()
        self._learner_waiting = self._workers_waiting = self._workers_seconds = 0.0

    def take_figures(self) -> dict[str, float]:
        """For the logger: the shares of time spent waiting since the last call."""
        figures = {}
        seconds = time.monotonic() - self._clocks_began  # which Windows counts in steps of 16 ms
        if self._workers_seconds > 0 and seconds > 0:
            figures["time/learner_waiting"] = self._learner_waiting / seconds
            figures["time/workers_waiting"] = self._workers_waiting / self._workers_seconds
        if self._running and self._running.pool.restarts:
            figures["time/worker_restarts"] = self._running.pool.restarts
        self._restart_clocks()
        return figures


def check_counts(workers: Any, envs_per_worker: Any, max_lead: Any) -> int:
    """Returns how many envs there are."""
    envs = checks.integer("workers", workers) * checks.integer("envs_per_worker", envs_per_worker)
    if max_lead is not None and checks.integer("max_lead", max_lead) < envs:
        raise InputError(f"max_lead: expected at least one step for each of the {envs} envs")
    return envs


def setup_of(model: Any) -> Setup:
    envs = check_counts(model.workers, model.envs_per_worker, model.max_lead)
    lead = _default_lead(model, envs) if model.max_lead is None else model.max_lead
    return Setup(
        workers=model.workers,
        envs_per_worker=model.envs_per_worker,
        lead=max(min(lead, _MOST_LEAD), envs),
        buffer=model.replay_buffer.shared,
        make_env=model.env.unwrapped.make_env,
        policy=model.policy,
        normalizer=model._vec_normalize_env,
    )


def _default_lead(model: Any, envs: int) -> int:
    """Enough to collect the next rollout during training, and to smooth out uneven steps."""
    rollout, unit = model.train_freq
    if unit is TrainFrequencyUnit.EPISODE:
        rollout *= 1000
    lead: int = min(max(2 * rollout, 64) + 4 * envs, model.replay_buffer.shared.capacity)
    return lead
