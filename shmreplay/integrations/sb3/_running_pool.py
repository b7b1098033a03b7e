"""A running pool of an asynchronous model's workers, with the shared memory that they talk by."""

from __future__ import annotations

import contextlib
import pickle
import weakref
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy

from shmreplay import ReplayBuffer, RolloutPool, SharedWeights, Table
from shmreplay._base import interrupts, waiting
from shmreplay.errors import InputError, WaitTimeoutError
from shmreplay.integrations.sb3._messages import Settings, Step, log_fields, normalized_keys, pack
from shmreplay.integrations.sb3._worker import Worker, WorkerArguments

#: The only part that these policies act with. Of any other policy, all is published.
_ACTING_PARTS = {
    SACPolicy._predict: "actor",
    TD3Policy._predict: "actor",
    DQNPolicy._predict: "q_net",
}
_NOT_FOR_WORKERS = ("action_noise", "ep_info_buffer", "ep_success_buffer")
_ROOM_TO_GROW = 16_384  # for the settings' pickle, in bytes
_PAUSE_SECONDS = 10

LoggedStep = tuple[Step, dict[str | None, Any]]


class Setup(NamedTuple):
    """What workers are started with, and cannot be told later."""

    workers: int
    envs_per_worker: int
    lead: int
    buffer: ReplayBuffer
    make_env: Any
    policy: Any
    normalizer: Any


class RunningPool:
    def __init__(self, model: Any, setup: Setup, settings: Settings) -> None:
        self.setup = setup
        self.read_count = 0  # of the log's rows
        self._added_before = setup.buffer.added
        self._resources = contextlib.ExitStack()
        self._finalizer = weakref.finalize(self, self._resources.close)
        try:
            self._start(model, settings)
        except BaseException:
            self.close()
            raise

    def _start(self, model: Any, settings: Settings) -> None:
        setup, hold = self.setup, self._resources.enter_context
        self._logged_keys = normalized_keys(setup.normalizer)
        fields = log_fields(model.observation_space, self._logged_keys)
        slots = 2 * setup.workers
        log = hold(Table(2 * setup.lead + slots, fields, max_writers=slots))
        self._cursor = log.cursor(lossless=True)
        policy = getattr(setup.policy, "_orig_mod", setup.policy)  # below torch.compile
        network_name = _ACTING_PARTS.get(type(policy)._predict, "")
        self._network = policy.get_submodule(network_name)
        self._weights = hold(SharedWeights(self._network.state_dict(), max_publishers=1))
        self._pickle = np.zeros(len(pickle.dumps(settings)) + _ROOM_TO_GROW, np.uint8)
        self._settings = hold(SharedWeights({"pickle": self._pickle}, max_publishers=1))
        self.publish_settings(settings)
        given = WorkerArguments(
            model=_pack_model(model),
            make_env=setup.make_env,
            all_envs=setup.workers * setup.envs_per_worker,
            network=self._weights,
            network_name=network_name,
            settings=self._settings,
            log=log,
            logged_keys=self._logged_keys,
            reward_gamma=0 if setup.normalizer is None else setup.normalizer.gamma,
        )
        worker = Worker(given)
        self.pool = RolloutPool(
            setup.buffer,
            worker.make_env,
            worker.make_policy,
            workers=setup.workers,
            envs_per_worker=setup.envs_per_worker,
            seed=model.seed,
        )
        self._resources.callback(_stop, self.pool)

    def publish_network(self) -> None:
        self._weights.publish(self._network.state_dict())

    def publish_settings(self, settings: Settings) -> bool:
        """False if they have outgrown their room, as a large new `action_noise` can."""
        data = np.frombuffer(pickle.dumps(settings), np.uint8)
        if len(data) > len(self._pickle):
            return False
        self._pickle[: len(data)] = data
        self._settings.publish({"pickle": self._pickle})
        return True

    def wait(self) -> None:
        """Until there may be steps to read. Raises what a worker has raised."""
        while True:
            self.pool.episodes()  # the log has them too, and they would pile up
            try:
                self._cursor.wait(timeout=0.1)
                waiting.wait(self._readable, str, 0.1)
                return
            except WaitTimeoutError:
                continue

    def _readable(self) -> bool:
        return self._unread_in_buffer() > 0 and len(self.setup.buffer) > 0

    def _unread_in_buffer(self) -> int:
        """A step is logged just before it is stored, and must not be counted until then.

        A worker that is killed between the two never stores it, so each kill allows for that.
        """
        maybe_lost = self.pool.restarts * self.setup.envs_per_worker
        return self.setup.buffer.added - self._added_before + maybe_lost - self.read_count

    def read(self) -> list[LoggedStep]:
        count = self._unread_in_buffer()
        if count <= 0:
            return []
        rows = self._cursor.read(count)
        steps = []
        for row, numbers in enumerate(rows["step"].tolist()):
            obs = {key: rows[f"obs{n}"][row] for n, key in enumerate(self._logged_keys)}
            steps.append((Step(*numbers), obs))
        self.read_count += len(steps)
        return steps

    def pause(self) -> bool:
        """False if a worker's step goes on for too long."""
        try:
            self.pool.pause(timeout=_PAUSE_SECONDS)
        except WaitTimeoutError:
            return False
        return True

    def stop_workers(self) -> None:
        _stop(self.pool)

    def close(self) -> None:
        interrupts.complete(self._resources.close)
        self._finalizer.detach()


def _stop(pool: RolloutPool) -> None:
    """A worker's failure has been raised by now, or no longer matters."""
    with contextlib.suppress(Exception):
        pool.stop()


def _pack_model(model: Any) -> bytes:
    """The class, and the attributes that `save` would save."""
    state_dicts, variables = model._get_torch_save_params()
    left_out = {name.split(".")[0] for name in (*state_dicts, *variables)}
    left_out.update(model._excluded_save_params(), _NOT_FOR_WORKERS)
    attributes = {name: value for name, value in vars(model).items() if name not in left_out}
    attributes["_vec_normalize_env"] = model._vec_normalize_env
    try:
        return pack((type(model), attributes))
    except Exception as error:
        raise InputError(
            f"the model cannot be sent to its workers: {error}. List any attribute of your own "
            "that cannot be pickled in _excluded_save_params"
        ) from error
