"""What envs say about themselves, and the forms in which they report an episode's end."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium.vector import AutoresetMode

from shmreplay.errors import InputError

#: Where an env that resets in the same step leaves the final observation: Gymnasium's name, its
#: older one, and that of Stable-Baselines3 and SuperSuit.
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
STATE_THE_MODE = "State how the env resets: autoreset_mode='NextStep', 'SameStep' or 'Disabled'"


def is_vector(env: Any) -> bool:
    """Simulators such as Isaac Lab are vector envs without deriving from VectorEnv."""
    return hasattr(env, "num_envs") and (
        hasattr(env, "single_observation_space") or _is_supersuits(env)
    )


def _is_supersuits(env: Any) -> bool:
    """Its vector envs have the spaces of one sub-environment for their own."""
    return hasattr(env, "num_envs") and comes_from(env, "supersuit")


def has_agents(env: Any) -> bool:
    """Whether it is PettingZoo's, whose spaces are methods that take an agent."""
    return callable(getattr(env, "observation_space", None))


def spaces_of(env: Any) -> tuple[Any, Any]:
    """The observation and action spaces of an env, one sub-environment, or any one agent."""
    if has_agents(env):
        return _spaces_of_agents(env)
    if _is_supersuits(env):
        return env.observation_space, env.action_space
    for prefix in ("single_", ""):
        if hasattr(env, f"{prefix}observation_space"):
            return getattr(env, f"{prefix}observation_space"), getattr(env, f"{prefix}action_space")
    raise InputError(f"env: expected a Gymnasium Env or VectorEnv, or a ParallelEnv; got {env!r}")


def _spaces_of_agents(env: Any) -> tuple[Any, Any]:
    if hasattr(env, "agent_iter"):
        raise InputError(
            "env: its agents take turns. Make it with parallel_env(), or convert it with "
            "pettingzoo.utils.aec_to_parallel; or add each agent's steps yourself, with stream="
        )
    if not (agents := getattr(env, "possible_agents", None) or getattr(env, "agents", None)):
        raise InputError("env: it lists no possible_agents. Reset it first, so that it has agents")
    for agent in agents:
        require_alike(env, agents[0], agent)
    return env.observation_space(agents[0]), env.action_space(agents[0])


def require_alike(env: Any, one: Any, other: Any) -> None:
    for kind, pad in (("observation", "pad_observations_v0"), ("action", "pad_action_space_v0")):
        first, second = map(getattr(env, f"{kind}_space"), (one, other))
        if first != second:
            raise InputError(
                f"env: the {kind} spaces of {one!r} and {other!r} differ: {first} and {second}. "
                f"Pad them with supersuit.{pad}(env), or give each kind of agent a buffer of "
                "its own"
            )


def unwrapped(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def wrappers(env: Any) -> Iterator[Any]:
    """The Gymnasium wrappers around an env, the outermost first."""
    while isinstance(env, (gym.Wrapper, gym.vector.VectorWrapper)):
        yield env
        env = env.env


def comes_from(env: Any, package: str) -> bool:
    kinds = type(unwrapped(env)).__mro__
    return any(kind.__module__.partition(".")[0] == package for kind in kinds)


def rows_per_step(envs: Any) -> int:
    """`num_envs`, or fewer if the env returns whichever sub-environments are ready first."""
    inner = unwrapped(envs)
    pooled = comes_from(inner, "envpool")
    rows = inner.config["batch_size"] if pooled else getattr(inner, "batch_size", 0)
    return int(rows if rows in range(1, envs.num_envs) else envs.num_envs)


def parse_mode(mode: Any) -> AutoresetMode | None:
    """An AutoresetMode, or its name or value in any case."""
    if mode is None or isinstance(mode, AutoresetMode):
        return mode
    for known in AutoresetMode:
        if "".join(filter(str.isalpha, str(mode))).lower() == known.value.lower():
            return known
    raise InputError(f"autoreset_mode: expected 'NextStep', 'SameStep' or 'Disabled', got {mode!r}")


def own_mode(envs: Any) -> AutoresetMode | None:
    if _is_supersuits(envs):
        return AutoresetMode.SAME_STEP
    return parse_mode(getattr(unwrapped(envs), "autoreset_mode", None))


def metadata_mode(envs: Any) -> AutoresetMode | None:
    """Less sure than `own_mode`, since vector envs write into dicts that other envs share."""
    metadata = getattr(envs, "metadata", None) or {}
    inherited = metadata is gym.Env.metadata or metadata is gym.vector.VectorEnv.metadata
    return None if inherited else parse_mode(metadata.get("autoreset_mode"))


def info_column(infos: Any, key: str) -> Any:
    """The rows' values for `key`, from a dict of columns or a list of dicts; or None."""
    if isinstance(infos, (list, tuple)):
        values = [info.get(key) for info in infos]
        return values if any(value is not None for value in values) else None
    return infos.get(key) if isinstance(infos, Mapping) else None


def final_key(infos: Any) -> str | None:
    """Under which key a step's infos, or a single env's info, hold final observations."""
    return next((key for key in FINAL_KEYS if info_column(infos, key) is not None), None)


def final_observation(infos: Any, key: str, row: int, template: Any) -> Any:
    """One row's final observation, or None. `template` is nested as observations are."""
    present = info_column(infos, f"_{key}")
    try:
        found = present is None or present[row]
        return take_row(info_column(infos, key), row, template) if found else None
    except (IndexError, TypeError) as error:
        raise InputError(f"infos.{key}: expected an entry for each row ({error})") from None


def take_row(batch: Any, row: int, template: Any) -> Any:
    """A batch has an observation for each row, or is nested like one with rows in its leaves."""
    if isinstance(template, dict) and isinstance(batch, Mapping):
        return {k: take_row(batch[k], row, part) for k, part in template.items() if k in batch}
    if isinstance(template, tuple) and isinstance(batch, tuple):
        return tuple(take_row(b, row, part) for b, part in zip(batch, template, strict=False))
    return batch[row]
