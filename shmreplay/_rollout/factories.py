"""Making a worker's env from the user's factory.

The one rule: a factory is given its required parameters, and keeps its defaults. Those named
`index` and `seed` get those numbers. A single one of any other name gets the `WorkerInfo`.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

from shmreplay._base.warning import warn
from shmreplay._envs.adapter import require_gymnasium_steps
from shmreplay._envs.families import adapter_for, family_of, spaces_of
from shmreplay._envs.gymnasium_single import SingleAdapter
from shmreplay._envs.side_by_side import SideBySide
from shmreplay.errors import InputError, ShmReplayError

_NUMBERS = ("index", "seed")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclasses.dataclass(frozen=True)
class WorkerInfo:
    """What a `RolloutPool` tells `make_policy` and `make_env` about their worker.

    Args:
        index: The worker's number, from 0. A worker that replaces a killed one has the same number.
        seed: A seed that differs for each worker, and for each replacement.
        num_envs: How many rows each batch of the policy has, or 1 for a single env.
        observation_space: The observation space of a single env, already seeded.
        action_space: The action space of a single env, already seeded.
    """

    index: int
    seed: int
    num_envs: int
    observation_space: Any
    action_space: Any


def required_parameters(make_env: Callable[..., Any]) -> list[Parameter]:
    """What the factory asks for: nothing, `index` or `seed` by name, or one WorkerInfo."""
    required = _required(_signature(make_env))
    if not _can_be_given(required):
        raise InputError(
            "make_env: expected a function of no argument, of one WorkerInfo, or of `index` and "
            f"`seed`; it needs {[p.name for p in required]}"
        )
    return required


def make_envs(make_env: Callable[..., Any], info: WorkerInfo) -> Any:
    """The factory's env, or a vector env of `info.num_envs` of them, each with its own seed."""
    required = required_parameters(make_env)
    defaults = _numbers_with_defaults(make_env)
    if info.num_envs > 1:
        env = _side_by_side(make_env, required, info)
    else:
        env = _call(make_env, required, info)
        if all(p.name == "index" for p in required):  # so it has not had the seed
            remade = family_of(env).remade_with_seed(env, info.seed)
            if remade is not None:
                env = remade
                defaults.pop("seed", None)
    is_one_of_several = info.num_envs > 1 or info.index > 0
    if defaults and is_one_of_several:
        kept = ", ".join(f"{name}={value!r}" for name, value in defaults.items())
        warn(
            f"make_env: every env is made with {kept}, because only required parameters are "
            "given. To give each env its own, remove the default. To keep it, pass "
            f"functools.partial(make_env, {kept})"
        )
    return env


@contextlib.contextmanager
def explaining_worker_info(make_env: Callable[..., Any]) -> Iterator[None]:
    """Explain the error of an env that has taken the WorkerInfo for something else."""
    try:
        yield
    except Exception as error:
        names = [p.name for p in required_parameters(make_env) if p.name not in (*_NUMBERS, "info")]
        if not names or "WorkerInfo" not in str(error) or isinstance(error, ShmReplayError):
            raise
        raise InputError(
            f"make_env: its parameter {names[0]!r} was given the WorkerInfo, as any is that is not "
            f"named `index` or `seed`, and then: {type(error).__name__}: {error}. For the worker's "
            f"number, pass `lambda index: make_env({names[0]}=index)`"
        ) from error


def _side_by_side(make_env: Callable[..., Any], required: list[Parameter], info: WorkerInfo) -> Any:
    singles = []
    for number in range(info.num_envs):
        env = _call(make_env, required, dataclasses.replace(info, seed=info.seed + number))
        adapter = adapter_for(env)
        if not isinstance(adapter, SingleAdapter):
            raise InputError(
                "envs_per_worker needs a factory of single envs, not of a VectorEnv or of an env "
                "with several agents. Use more workers"
            )
        singles.append(adapter)
    return SideBySide(singles, spaces_of(singles[0].env))


def _call(make_env: Callable[..., Any], required: list[Parameter], info: WorkerInfo) -> Any:
    values = [getattr(info, p.name) if p.name in _NUMBERS else info for p in required]
    positional, keywords = _arguments(required, values)
    env = make_env(*positional, **keywords)
    require_gymnasium_steps(env)
    return env


def _arguments(parameters: list[Parameter], values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    positional = []
    keywords = {}
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.kind is Parameter.KEYWORD_ONLY:
            keywords[parameter.name] = value
        else:
            positional.append(value)
    return positional, keywords


def _signature(make_env: Callable[..., Any]) -> inspect.Signature:
    """`functools.wraps` shows the inner function's, which holds only if the wrapper accepts it."""
    wrapper = make_env
    if inspect.isfunction(make_env):
        wrapper = inspect.unwrap(make_env, stop=lambda function: not _passes_on(function))
    try:
        shown = inspect.signature(make_env)
        own = inspect.signature(wrapper, follow_wrapped=False)
    except ValueError:  # some built-in callables have no signature
        return inspect.Signature()
    required = _required(shown)
    positional, keywords = _arguments(required, required)
    try:
        own.bind(*positional, **keywords)
    except TypeError:
        return own
    return shown


def _passes_on(function: Any) -> bool:
    """Whether it is a wrapper that takes only `*arguments` and `**options`."""
    if not inspect.isfunction(function):
        return False
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return bool(parameters) and all(p.kind in _VARIADIC for p in parameters)


def _required(signature: inspect.Signature) -> list[Parameter]:
    parameters = signature.parameters.values()
    return [p for p in parameters if p.default is p.empty and p.kind not in _VARIADIC]


def _can_be_given(required: list[Parameter]) -> bool:
    return len(required) <= 1 or all(p.name in _NUMBERS for p in required)


def _numbers_with_defaults(make_env: Callable[..., Any]) -> dict[str, Any]:
    """The defaults of `index` and `seed`, except None and those that the user has chosen."""
    chosen = make_env.keywords if isinstance(make_env, functools.partial) else {}
    defaults = {}
    for name, parameter in _signature(make_env).parameters.items():
        has_default = parameter.default is not parameter.empty and parameter.default is not None
        if name in _NUMBERS and has_default and name not in chosen:
            defaults[name] = parameter.default
    return defaults
