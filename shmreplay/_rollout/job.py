"""A worker's job: making its env and its policy, and starting the loop that suits them."""

from __future__ import annotations

import contextlib
import random
import sys
from typing import Any

import numpy as np

from shmreplay._replay import env_facts
from shmreplay._rollout.commands import CommandReader
from shmreplay._rollout.factories import WorkerInfo, make_envs
from shmreplay._rollout.loops import Job, Loops
from shmreplay.errors import InputError


def roll_out(job: Job, commands: CommandReader, index: int, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    job.buffer._store.watchers.append(commands.rest_in_wait)

    def describe(count: int, source: Any) -> WorkerInfo:
        observation_space, action_space = env_facts.spaces_of(source)
        observation_space.seed(seed)
        action_space.seed(seed)
        return WorkerInfo(index, seed, count, observation_space, action_space)

    with contextlib.closing(
        make_envs(job.make_env, describe(job.envs_per_worker, job.buffer))
    ) as env:
        several, agents = env_facts.is_vector(env), env_facts.has_agents(env)
        count = env_facts.rows_per_step(env) if several else 1
        policy = job.make_policy(describe(count, job.buffer if agents else env))
        if not callable(policy):
            raise InputError(
                "make_policy: expected a factory that returns a policy, such as "
                f"lambda info: lambda obs: action; it returned {policy!r}"
            )
        loops = Loops(job, commands, policy, seed)
        (loops.agents if agents else loops.vector_env if several else loops.one_env)(env)
