"""A worker's job: making its env and its policy, and starting the loop that suits them."""

from __future__ import annotations

import contextlib
import random
import sys
from typing import Any

import numpy as np

from shmreplay._envs.agents import AgentsAdapter
from shmreplay._envs.families import adapter_for, spaces_of
from shmreplay._envs.vector import VectorAdapter
from shmreplay._rollout.agents_loop import AgentsLoop
from shmreplay._rollout.commands import CommandReader
from shmreplay._rollout.factories import WorkerInfo, explaining_worker_info, make_envs
from shmreplay._rollout.loops import Job, Loop
from shmreplay._rollout.single_loop import SingleLoop
from shmreplay._rollout.spaces import warn_of_unscaled_actions
from shmreplay._rollout.vector_loop import VectorLoop
from shmreplay.errors import InputError


def roll_out(job: Job, commands: CommandReader, index: int, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    job.buffer._store.watchers.append(commands.rest_in_wait)

    def describe(num_envs: int, has_spaces: Any) -> WorkerInfo:
        observation_space, action_space = spaces_of(has_spaces)
        observation_space.seed(seed)
        action_space.seed(seed)
        return WorkerInfo(index, seed, num_envs, observation_space, action_space)

    with explaining_worker_info(job.make_env):
        env = make_envs(job.make_env, describe(job.envs_per_worker, job.buffer))
    with contextlib.closing(env):
        adapter: Any = adapter_for(env)
        loop: type[Loop]
        if isinstance(adapter, AgentsAdapter):
            loop = AgentsLoop
            info = describe(1, job.buffer)  # the env may list no agents before its reset
        elif isinstance(adapter, VectorAdapter):
            loop = VectorLoop
            info = describe(adapter.rows_per_step, env)
        else:
            loop = SingleLoop
            info = describe(1, env)
        if loop is not AgentsLoop:  # that one checks the spaces after its reset
            warn_of_unscaled_actions(job.buffer, env)
        policy = job.make_policy(info)
        if not callable(policy):
            raise InputError(
                "make_policy: expected a factory that returns a policy, such as "
                f"lambda info: lambda obs: action; it returned {policy!r}"
            )
        with explaining_worker_info(job.make_env):
            loop(job, commands, policy, seed).run(adapter)
