"""What the pool and the wrappers ask of any env that has several agents."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

from shmreplay._base.convert import as_array
from shmreplay._base.warning import warn
from shmreplay._envs.adapter import Adapter
from shmreplay._envs.copies import clone
from shmreplay._envs.gymnasium_single import Step
from shmreplay.errors import InputError


class Streams(Protocol):
    """Where an adapter puts each agent's steps, as soon as they are complete."""

    #: If False, `add` needs no info.
    reads_infos: bool

    def add(self, agent: Hashable, step: Step, extras: Any, info: Any, last: bool) -> object:
        """`last`: the step ends the agent's episode, or the agent has left without a flag."""

    def cut(self, agent: Hashable) -> None:
        """The agent's next step does not continue its earlier ones."""


class AgentsAdapter(Adapter):
    """The env lists its `agents`, and its spaces are methods that take an agent."""

    #: Why `pool.run` is refused, or "".
    run_refusal = ""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        #: By agent, for those that act next. It is empty once the env must be reset.
        self.obs: dict[Hashable, Any] = {}
        self.possible_agents = list(getattr(env, "possible_agents", ()))
        self._possible = set(self.possible_agents)
        self._warned_of: set[str] = set()

    @staticmethod
    def spaces_of(env: Any) -> tuple[Any, Any]:
        agents = getattr(env, "possible_agents", None) or getattr(env, "agents", None)
        if not agents:
            raise InputError(
                "env: it lists no possible_agents. Reset it first, so that it has agents"
            )
        for agent in agents:
            require_same_spaces(env, agents[0], agent)
        return env.observation_space(agents[0]), env.action_space(agents[0])

    def reset(self, streams: Streams, **options: Any) -> Any:
        """Cut the open episodes, and return the env's own result."""
        raise NotImplementedError

    def step(self, streams: Streams, actions: Any, extras: Any = None) -> Any:
        """Take actions and any extras by agent, and return the env's own result."""
        raise NotImplementedError

    def finish(self, streams: Streams) -> None:
        """Before the env is closed: add the steps that are complete, if any still wait."""

    def _check_by_agent(self, actions: Any, extras: Any) -> None:
        extras_fit = extras is None or isinstance(extras, (dict, Mapping))
        if not isinstance(actions, (dict, Mapping)) or not extras_fit:
            raise InputError("expected a dict with an action for each agent, and so for any extras")
        if extras and extras.keys() - actions.keys() - self._possible:
            raise InputError(
                f"extras: expected {{agent: {{name: value}}}}, got the keys {[*extras]}"
            )

    def _instead_of_final_obs(self, agent: Hashable, obs: Any, terminated: Any) -> Any:
        """No value is bootstrapped from a terminal observation, so any will do."""
        if not terminated:
            raise InputError(
                f"{agent!r} has not terminated, and the env gives it no observation. If its agents "
                "take turns, make it an AECEnv"
            )
        self._warn_once(
            "no observation",
            "the env gives an agent that terminates no observation, so next_obs repeats its obs",
        )
        return clone(obs)

    def _warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned_of:
            self._warned_of.add(topic)
            warn(message)


def require_same_spaces(env: Any, one: Any, other: Any) -> None:
    for kind, pad in (("observation", "pad_observations_v0"), ("action", "pad_action_space_v0")):
        space_of = getattr(env, f"{kind}_space")
        first, second = space_of(one), space_of(other)
        if first != second:
            raise InputError(
                f"env: the {kind} spaces of {one!r} and {other!r} differ: {first} and {second}. "
                f"Pad them with supersuit.{pad}(env), or give each kind of agent a buffer of "
                "its own"
            )


def is_nonzero(reward: Any) -> bool:
    """For a number, or a vector of rewards."""
    if isinstance(reward, (int, float)):
        return reward != 0
    return reward is not None and bool(as_array(reward, "reward").any())
