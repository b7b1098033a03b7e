"""What turns one of SB3's off-policy classes into an asynchronous one."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn
from typing_extensions import Self

from shmreplay._base import interrupts
from shmreplay._os import system
from shmreplay.errors import InputError
from shmreplay.integrations.sb3 import _buffer_options, _envs, _saving
from shmreplay.integrations.sb3._buffer import SharedReplayBuffer
from shmreplay.integrations.sb3._collector import Collector, check_counts
from shmreplay.integrations.sb3._envs import EnvSource, ModelEnv
from shmreplay.integrations.sb3._priorities import Loss, Prioritizer, loss_of
from shmreplay.integrations.sb3._rollouts import count_rollout

_Result = TypeVar("_Result")


class Asynchronous(OffPolicyAlgorithm):
    """It comes before the algorithm's class among the bases, and replaces only the collecting."""

    replay_buffer: Any

    def __init__(
        self,
        policy: Any,
        env: EnvSource | None,
        *args: Any,
        workers: int = 1,
        envs_per_worker: int = 1,
        max_lead: int | None = None,
        normalize: bool | Mapping[str, Any] = False,
        **kwargs: Any,
    ) -> None:
        refuse_own_storing(type(self))
        check_counts(workers, envs_per_worker, max_lead)
        keywords = _envs.normalize_keywords(normalize)
        self.workers, self.envs_per_worker, self.max_lead = workers, envs_per_worker, max_lead
        self.normalize = normalize
        self._collector = Collector()
        self._is_learning = False
        self._weighted_updates: int | None = None  # `_n_updates` after the last prioritized train
        own_env = None
        if env is not None:
            own_env = _envs.normalized(self._model_env(env, kwargs.get("verbose", 0)), keywords)
        super().__init__(policy, own_env, *args, **kwargs)  # type: ignore[arg-type]

    def _model_env(self, source: EnvSource, verbose: int) -> ModelEnv:
        env = ModelEnv(source, verbose)
        env.stop_workers = weakref.WeakMethod(self._collector.stop)
        return env

    def _setup_model(self) -> None:
        self.n_envs = 1
        kind, options = self.replay_buffer_class, self.replay_buffer_kwargs
        buffer = self.replay_buffer if self.env is None else self._suitable_buffer()
        # With a buffer and a class in place, SB3 makes none of its own.
        self.replay_buffer = object() if buffer is None else buffer
        self.replay_buffer_class = SharedReplayBuffer
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`n_steps=.* is ignored")
            super()._setup_model()
        self.replay_buffer = buffer
        self.replay_buffer_class, self.replay_buffer_kwargs = kind, options

    def _loss(self) -> Loss | None:
        return loss_of(self, super().train)

    def _suitable_buffer(self) -> Any:
        _buffer_options.check_options(self, can_prioritize=self._loss() is not None)
        if self.replay_buffer is None:
            return _buffer_options.new_buffer(self)
        return _buffer_options.suited(self.replay_buffer, self)

    def set_env(self, env: EnvSource, force_reset: bool = True) -> None:  # type: ignore[override]
        """Train on another env from now on. The statistics of `normalize` are kept.

        Args:
            env: The id of an env, or a function that makes one. It needs the model's spaces.
            force_reset: Reset the env that `get_env` returns at the next `learn`. Workers always
                begin new episodes.

        Raises:
            InputError: `env` is an instance of an env, or a `VecEnv`.
        """
        self._set_env(env, force_reset, _envs.keywords_of(self._vec_normalize_env))

    def _set_env(self, source: EnvSource, force_reset: bool, keywords: Any) -> None:
        env = self._model_env(source, self.verbose)
        super().set_env(_envs.normalized(env, keywords, self._vec_normalize_env), force_reset)
        self._collector.stop()
        self.replay_buffer = self._suitable_buffer()

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Self:
        """Train the model while its workers collect steps. They step only during this call.

        Args:
            total_timesteps: How many steps to train on, from all envs together.
            *args: The further arguments of SB3's `learn`.
            **kwargs: Its keywords, such as `callback`, `log_interval`, `reset_num_timesteps` and
                `progress_bar`.

        Returns:
            The model.

        Raises:
            Exception: An env has raised this in a worker. The model can still be saved, and the
                next `learn` starts new workers.
            WorkerError: Workers were killed more than three times, or the script starts training
                without `if __name__ == "__main__":`.
        """
        self._with_workers(functools.partial(super().learn, total_timesteps, *args, **kwargs))
        return self

    def _with_workers(self, work: Callable[[], _Result]) -> _Result:
        if self._is_learning:
            return work()
        if self.env is None or not isinstance(self.env.unwrapped, ModelEnv):
            raise InputError("the workers need an env: pass env= to load, or call set_env")
        check_counts(self.workers, self.envs_per_worker, self.max_lead)
        threads = torch.get_num_threads()
        has_paused = False

        def work_and_pause() -> _Result:
            nonlocal has_paused
            self._is_learning = True
            torch.set_num_threads(min(threads, max(1, system.usable_cores() - self.workers)))
            result = work()
            self._collector.pause()
            has_paused = True
            return result

        def clean_up() -> None:
            self._is_learning = False
            torch.set_num_threads(threads)
            if not has_paused:
                self._collector.stop()

        return interrupts.with_cleanup(work_and_pause, clean_up)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: Any = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, Any]:
        self.replay_buffer = self._suitable_buffer()
        self._weighted_updates = None
        if reset_num_timesteps:
            self._collector.forget_steps_ahead()
        total, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, *args, **kwargs
        )
        self._collector.take_figures()
        if total > 0 and hasattr(self, "exploration_schedule"):
            # DQN sets its rate only after a step, and workers take many before it counts one.
            self.exploration_rate = self.exploration_schedule(1 - self.num_timesteps / total)
        return total, callback

    def collect_rollouts(
        self,
        env: Any,
        callback: Any,
        train_freq: Any,
        replay_buffer: Any,
        action_noise: Any = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Count the workers' next steps, as `learn` does before each round of training.

        Args:
            env: The model's own env, which is not stepped.
            callback: Is told of each step.
            train_freq: How many steps or episodes to count.
            replay_buffer: The model's own replay buffer.
            action_noise: The model's own `action_noise`.
            learning_starts: The model's own `learning_starts`.
            log_interval: Write the log after this many episodes.

        Returns:
            SB3's `RolloutReturn`.

        Raises:
            InputError: `env` or `replay_buffer` is not the model's own.
        """
        if env is not self.env or replay_buffer is not self.replay_buffer:
            raise InputError("workers collect only from the model's env, and into its buffer")
        self._refuse_unweighted_updates()
        collector = self._collector
        return self._with_workers(
            lambda: count_rollout(self, collector, callback, train_freq, log_interval)
        )

    def _refuse_unweighted_updates(self) -> None:
        if self.replay_buffer.shared.alpha is None:
            return
        if self._weighted_updates not in (None, self._n_updates):
            raise InputError(
                f"alpha is refused for {type(self).__name__}: its train does not call "
                "super().train, which applies the priorities"
            )
        self._weighted_updates = self._n_updates

    def train(self, *args: Any, **kwargs: Any) -> None:
        """Run the algorithm's own `train`, with priorities if the buffer has `alpha`.

        Args:
            *args: `gradient_steps` and `batch_size`, by position.
            **kwargs: Either of these by name.
        """
        _buffer_options.set_sampling(self.replay_buffer, self)
        train = functools.partial(super().train, *args, **kwargs)
        if self.replay_buffer.shared.alpha is None or (loss := self._loss()) is None:
            train()
        else:
            Prioritizer(self.replay_buffer, loss).train(self, train)
            self._weighted_updates = self._n_updates

    def dump_logs(self) -> None:
        """Write the log, with the shares of time that the learner and the workers spent waiting."""
        for key, value in self._collector.take_figures().items():
            self.logger.record(key, value)
        super().dump_logs()

    def _excluded_save_params(self) -> list[str]:
        running = ["_collector", "_is_learning", "_weighted_updates"]
        return [*super()._excluded_save_params(), *running, *_saving.hidden_names(self)]

    def save(self, path: Any, exclude: Any = None, include: Any = None) -> None:
        """Save the model, with the statistics of `normalize`. The plain SB3 class can load it too.

        Args:
            path: The file to write.
            exclude: The names of further attributes to leave out.
            include: The names of attributes to save although they are usually left out.
        """
        save = functools.partial(super().save, path, exclude, include)
        setattr(self, _saving.KEY, _saving.state_of(self, exclude or ()))
        interrupts.with_cleanup(save, lambda: vars(self).pop(_saving.KEY, None))

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: Any,
        env: EnvSource | None = None,
        device: Any = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """Load a model that this class or the plain SB3 class has saved.

        Args:
            path: The file to read.
            env: The id of an env, or a function that makes one. Without it the model can predict,
                but has no replay buffer and cannot learn until `set_env`.
            device: The learner's device.
            custom_objects: Values to use in place of saved ones, which are then not unpickled.
            print_system_info: Print the versions that the model was saved with.
            force_reset: Reset the env that `get_env` returns at the next `learn`.
            **kwargs: Settings to change, such as `workers`, `max_lead` or `learning_rate`.

        Returns:
            The model, with an empty replay buffer. To resume, also call `load_replay_buffer`.

        Raises:
            InputError: `env` is an instance of an env or a `VecEnv`, or a setting is refused.
        """
        model = super().load(path, None, device, custom_objects, print_system_info, **kwargs)
        given = (custom_objects or {}) | kwargs
        _saving.restore(model, given)
        check_counts(model.workers, model.envs_per_worker, model.max_lead)
        keywords = _envs.keywords_of(model._vec_normalize_env)
        if "normalize" in given:
            model.normalize = given["normalize"]
            keywords = _envs.normalize_keywords(model.normalize)
            if keywords is None:
                model._vec_normalize_env = None
            elif env is None:
                raise InputError("normalize: to change it, pass env= too")
        if env is not None:
            model._set_env(env, force_reset, keywords)
        return model

    def load_replay_buffer(self, path: Any, truncate_last_traj: bool = True) -> None:
        """Replace the replay buffer by a saved one, which may be one of SB3's own.

        Args:
            path: A file that `save_replay_buffer` wrote.
            truncate_last_traj: It makes no difference, since episodes that were under way never
                continue in a loaded buffer.

        Raises:
            InputError: The file is for an env with other spaces. The model keeps its buffer.
        """
        before = self.replay_buffer
        try:
            super().load_replay_buffer(path, truncate_last_traj)
            loaded = self._suitable_buffer()
        finally:
            self.replay_buffer = before
        self._collector.stop()
        self._collector.forget_steps_ahead()
        self.replay_buffer = loaded


def refuse_own_storing(kind: type[OffPolicyAlgorithm]) -> None:
    if kind._store_transition is not OffPolicyAlgorithm._store_transition:
        raise InputError(
            f"{kind.__name__} overrides _store_transition, which is never called, since workers "
            "store the steps. Change the steps in a wrapper of the env"
        )
