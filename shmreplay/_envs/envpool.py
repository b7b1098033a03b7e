"""EnvPool, which is seeded when it is made, and may return only the envs that are ready first."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from shmreplay._base.convert import Ids
from shmreplay._envs.adapter import comes_from, unwrapped, wrappers
from shmreplay._envs.gymnasium_vector import GymnasiumVectorAdapter
from shmreplay._envs.infos import integers_of
from shmreplay.errors import InputError


class EnvPoolAdapter(GymnasiumVectorAdapter):
    infos_show_resets = True
    takes_reset_seed = False

    @staticmethod
    def recognizes(env: Any) -> bool:
        return GymnasiumVectorAdapter.recognizes(env) and comes_from(env, "envpool")

    @staticmethod
    def remade_with_seed(env: Any, seed: int) -> Any:
        old = unwrapped(env)
        config = old.spec.config._replace(seed=seed, env_seed=[])
        new = type(old)(type(old.spec)(config))
        old.close()
        if env is old:
            return new
        innermost_wrapper = list(wrappers(env))[-1]
        innermost_wrapper.env = new
        return env

    def _batch_size(self) -> Any:
        return unwrapped(self.env).config["batch_size"]

    def lanes_just_reset(self, infos: Any, lanes: Ids) -> Ids | None:
        """The first observations of a `reset` may arrive several steps late."""
        steps = integers_of(infos, "elapsed_step")
        return None if steps is None else lanes[steps == 0]

    def prepare(self, obs_template: Any, info_keys: Collection[str]) -> None:
        super().prepare(obs_template, info_keys)
        if not self.partial:
            return
        if self.env is not unwrapped(self.env):
            raise InputError(
                "env: EnvPool with batch_size below num_envs must be told whose actions it gets, "
                "which Gymnasium's wrappers cannot pass on. Leave it unwrapped"
            )
        self._step_env = self._step_lanes

    def _step_lanes(self, actions: Any) -> Any:
        return self.env.step(actions, self.lanes)
