"""Stepping several envs into a vector writer, with the care that stepping.py takes."""

from __future__ import annotations

import contextlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from numpy.typing import NDArray

from shmreplay._base.convert import as_array
from shmreplay._base.tree import tree_leaves, tree_map, tree_take
from shmreplay._replay import env_facts
from shmreplay._replay.vector import VectorWriter
from shmreplay._rollout.infos import InfoReader, widening
from shmreplay._rollout.stepping import Stepper, clone, final_in, replaced
from shmreplay.errors import InputError

_NUMPY_ONLY = gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv  # they take no tensor for a mask


def _alike(one: Any, other: Any) -> bool:
    def close(*pair: Any) -> bool:
        if isinstance(pair[0], str):
            return bool(pair[0] == pair[1])
        a, b = (as_array(leaf, "obs") for leaf in pair)
        return a.shape == b.shape and np.allclose(a, b, 1e-3, equal_nan=True)

    try:
        return all(tree_leaves(tree_map(close, one, other)))
    except (TypeError, InputError):  # they are nested differently
        return False


class _FinalCopier:
    """Stands in for a sub-environment whose SyncVectorEnv would keep its final array uncopied."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.boundary: list[Any] = []  # after an end: the final observation, and the next one

    def reset(self, **options: Any) -> Any:
        self.boundary.append((result := self._env.reset(**options))[0])
        return result

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self._env.step(action)
        if terminated or truncated:
            self.boundary = [obs := clone(final_in(info, obs))]
        return obs, reward, terminated, truncated, info

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


class VectorStepper:
    """Steps a vector env into its writer. `lanes` are the sub-environments of the latest rows."""

    def __init__(self, envs: Any, writer: VectorWriter, infos: InfoReader) -> None:
        self._envs, self._writer, self._inner = envs, writer, env_facts.unwrapped(envs)
        self._takes_ids = writer._partial and env_facts.comes_from(envs, "envpool")
        if self._takes_ids and envs is not self._inner:
            raise InputError(
                "env: EnvPool with batch_size below num_envs must be told whose actions it gets, "
                "which Gymnasium's wrappers cannot pass on. Leave it unwrapped"
            )
        self._copiers = []
        if (
            isinstance(self._inner, gym.vector.SyncVectorEnv)
            and writer._mode is AutoresetMode.SAME_STEP
        ):
            self._copiers = [_FinalCopier(env) for env in self._inner.envs]
            writer._finals.trust()
        #: Attributes of the innermost env that are replaced during a step.
        self._stand_ins: dict[str, Any] = {"envs": self._copiers} if self._copiers else {}
        if infos.keys and isinstance(self._inner, gym.vector.VectorEnv):
            self._stand_ins["_add_info"] = widening(self._inner)
        self._step = self._step_carefully if self._takes_ids or self._stand_ins else envs.step
        self._infos, self._extras = infos, infos or None
        self._side_by_side = isinstance(envs, SideBySide)
        if self._side_by_side:
            envs.infos = infos
        self.obs: Any = None
        self.lanes = writer._all
        self._sent: dict[int, Any] = {}  # by lane: the obs, action and extras of a step under way

    def reset(self, **options: Any) -> Any:
        mask = clone((options.get("options") or {}).get("reset_mask"))
        if hasattr(mask, "detach") and isinstance(self._inner, _NUMPY_ONLY):
            options["options"] = {**options["options"], "reset_mask": as_array(mask, "reset_mask")}
        obs, infos = result = self._envs.reset(**options)
        self._infos.note_reset(self._envs, infos)
        self._writer._after_reset(mask, infos)
        self.obs, self.lanes = clone(obs), self._writer._lanes_in(infos)
        return result

    def step(self, actions: Any, extras: Any = None) -> tuple[Any, NDArray[np.int64]]:
        """The env's own result, and each row's id, or -1 where it only reset."""
        writer, obs, actions = self._writer, self.obs, clone(actions)
        next_obs, rewards, terminated, truncated, infos = result = self._step(clone(actions))
        if self._side_by_side:
            self.obs = self._envs.obs
        else:
            self.obs = next_obs = clone(next_obs)
        if writer._partial:
            asked, self.lanes = self.lanes, writer._lanes_in(infos)
            obs, actions, extras = self._match(asked, (obs, actions, extras or {}))
        if self._extras is not None:
            extras = self._extras.for_rows(
                extras, infos, len(self.lanes), lambda: writer._may_only_reset(self.lanes)
            )
        return result, writer.add_step(
            obs, actions, rewards, next_obs, terminated, truncated, infos, extras=extras
        )

    def _step_carefully(self, actions: Any) -> Any:
        if self._takes_ids:
            return self._envs.step(actions, self.lanes)
        with replaced(vars(self._inner), self._stand_ins):
            result = self._envs.step(actions)
        if self._envs is not self._inner:
            self._check_wrappers(result[0], result[4])
        return result

    def _check_wrappers(self, obs: Any, infos: Any) -> None:
        """Refuse those that change observations, and leave the final ones as they were."""
        template, key = self._writer._schema.template["obs"], env_facts.final_key(infos)
        for row, copier in enumerate(self._copiers):
            boundary, copier.boundary = copier.boundary, []
            if (
                key
                and boundary
                and not _alike(boundary[1], env_facts.take_row(obs, row, template))
                and _alike(boundary[0], env_facts.final_observation(infos, key, row, template))
            ):
                raise InputError(
                    "the env resets in the same step, and a wrapper changes its observations "
                    f"but not infos[{key!r}]. Change those too, wrap each sub-environment, "
                    "or use next-step mode"
                )

    def _match(self, asked: NDArray[np.int64], sent: Any) -> Any:
        """Note what was sent to the `asked` lanes, and find what led to the rows that came back.

        Nothing led to a lane's first row. It is a reset, which the writer leaves out.
        """
        sent = tree_map(lambda leaf: as_array(leaf, "step"), sent)
        self._sent |= {lane: tree_take(sent, row) for row, lane in enumerate(asked.tolist())}
        rows = [self._sent.get(lane, self._sent[asked[0]]) for lane in self.lanes.tolist()]
        return tree_map(lambda *leaves: np.stack(leaves), *rows)


class SideBySide:
    """Single envs as a vector env, each of which is reset by itself as soon as it has ended."""

    autoreset_mode = AutoresetMode.DISABLED
    infos: InfoReader  # says which values of a last step's info to keep

    def __init__(self, envs: list[Any]) -> None:
        self._envs, self._steppers, self.num_envs = envs, list(map(Stepper, envs)), len(envs)
        self.single_observation_space, self.single_action_space = env_facts.spaces_of(envs[0])
        self._actions = batch_space(self.single_action_space, self.num_envs)
        self.obs: Any = None  # on which the next actions are chosen

    def reset(self, *, seed: int) -> tuple[Any, list[Any]]:
        infos = [stepper.reset(seed=seed + n)[1] for n, stepper in enumerate(self._steppers)]
        return self._stack([stepper.obs for stepper in self._steppers]), infos

    def step(self, actions: Any) -> tuple[Any, ...]:
        try:
            actions = list(iterate(self._actions, actions))
        except TypeError:
            raise InputError(
                f"policy: expected a batch of {self.num_envs} actions, got {actions!r}"
            ) from None
        if len(actions) != self.num_envs:
            raise InputError(f"policy: expected {self.num_envs} actions, got {len(actions)}")
        steps, infos, ended = list[Any](), [], False
        for stepper, action in zip(self._steppers, actions, strict=False):
            (_, _, _, _, info), step = stepper.step(action)
            if stepper.ended:  # the reset may overwrite what the step has returned
                info, step, ended = (
                    clone(self.infos.of_step(info, self.infos.keys)),
                    clone(step),
                    True,
                )
                stepper.reset()
            steps.append(step)
            infos.append(info)
        _, _, rewards, finals, terminated, truncated = zip(*steps, strict=True)
        next_obs = self._stack(finals)
        self.obs = self._stack([stepper.obs for stepper in self._steppers]) if ended else next_obs
        return next_obs, *map(_column, (rewards, terminated, truncated)), infos

    def _stack(self, observations: Any) -> Any:
        space, count = self.single_observation_space, self.num_envs
        if type(observations[0]) is np.ndarray and space.shape is not None:
            batch = as_array(observations, "obs")
            if (batch.dtype, batch.shape) == (space.dtype, (count, *space.shape)):
                return batch
        return concatenate(space, observations, create_empty_array(space, count))

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for env in self._envs:
                closing.callback(env.close)


def _column(values: tuple[Any, ...]) -> NDArray[Any]:
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        return np.array(values)
    return np.array([as_array(value, "step").ravel() for value in values]).squeeze()
