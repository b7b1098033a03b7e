"""SuperSuit's vector envs, in which each agent of a ParallelEnv is a sub-environment."""

from __future__ import annotations

from typing import Any

from gymnasium.vector import AutoresetMode

from shmreplay._envs.adapter import comes_from
from shmreplay._envs.gymnasium_vector import GymnasiumVectorAdapter
from shmreplay.errors import InputError


class SuperSuitAdapter(GymnasiumVectorAdapter):
    @staticmethod
    def recognizes(env: Any) -> bool:
        return hasattr(env, "num_envs") and comes_from(env, "supersuit")

    @staticmethod
    def spaces_of(env: Any) -> tuple[Any, Any]:
        """It has the spaces of one sub-environment for its own."""
        return env.observation_space, env.action_space

    def certain_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP

    def check_reset_keys(self, keys: set[str]) -> None:
        if keys:
            raise InputError(
                f"infos: SuperSuit overwrites {sorted(keys)} of each last step with those of the "
                "reset. Use the ParallelEnv itself"
            )
