"""Making a worker's env from the user's factory."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from shmreplay._replay import env_facts
from shmreplay._rollout.vector_stepping import SideBySide
from shmreplay.errors import InputError


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """What a pool tells its factories.

    Args:
        index: The worker's number, from 0. A replacement has the same.
        seed: Distinct for each worker and each replacement.
        num_envs: The rows in each of the policy's batches, or 1 for a single env.
        observation_space: The space of a single env, seeded.
        action_space: The space of a single env, seeded.
    """

    index: int
    seed: int
    num_envs: int
    observation_space: Any
    action_space: Any


def required_parameters(make_env: Callable[..., Any]) -> list[inspect.Parameter]:
    """What the factory asks for: nothing, `index` or `seed` by name, or one WorkerInfo."""
    try:
        parameters = inspect.signature(make_env).parameters.values()
    except ValueError:  # some built-in callables have no signature
        return []
    required = [
        p
        for p in parameters
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if len(required) > 1 and not {p.name for p in required} <= {"index", "seed"}:
        raise InputError(
            "make_env: expected a function of no argument, of one WorkerInfo, or of `index` and "
            f"`seed`; it needs {[p.name for p in required]}"
        )
    return required


def make_envs(make_env: Callable[..., Any], info: WorkerInfo) -> Any:
    """The factory's env, or a vector env of `info.num_envs` of them, each with its own seed."""
    required = required_parameters(make_env)

    def make(number: int) -> Any:
        own = dataclasses.replace(info, seed=info.seed + number)
        values = {p: getattr(own, p.name) if p.name in ("index", "seed") else own for p in required}
        env = make_env(
            *(value for p, value in values.items() if p.kind is not p.KEYWORD_ONLY),
            **{p.name: value for p, value in values.items() if p.kind is p.KEYWORD_ONLY},
        )
        if info.num_envs > 1 and (env_facts.is_vector(env) or env_facts.has_agents(env)):
            raise InputError(
                "envs_per_worker needs a factory of single envs, not of a VectorEnv or a "
                "ParallelEnv, whose policy gets several rows already. Use more workers"
            )
        if hasattr(env, "step_async") and hasattr(env, "env_method"):
            raise InputError(
                "make_env: this is a VecEnv of Stable-Baselines3, whose step hides truncations. "
                "Return a Gymnasium env; from SuperSuit, ask for base_class='gymnasium'"
            )
        return env

    if info.num_envs > 1:
        return SideBySide([make(number) for number in range(info.num_envs)])
    env = make(0)
    if env_facts.comes_from(env, "envpool") and all(p.name == "index" for p in required):
        return _reseeded(env, info.seed)
    return env


def _reseeded(env: Any, seed: int) -> Any:
    """EnvPool takes its seed when it is made and ignores that of `reset`, so make it again."""
    old = env_facts.unwrapped(env)
    new = type(old)(type(old.spec)(old.spec.config._replace(seed=seed, env_seed=[])))
    old.close()
    if env is old:
        return new
    *_, innermost = env_facts.wrappers(env)
    innermost.env = new
    return env
