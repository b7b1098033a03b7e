"""A worker's loop for each kind of env. Each step's own cost must stay small beside CartPole's."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from shmreplay import _core
from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.convert import Ids, as_array
from shmreplay._formats.recorder import Recorder
from shmreplay._replay import env_facts
from shmreplay._replay.vector import VectorWriter
from shmreplay._rollout import infos, messages
from shmreplay._rollout.agents import AgentStepper, info_of
from shmreplay._rollout.commands import CommandReader
from shmreplay._rollout.factories import WorkerInfo
from shmreplay._rollout.stepping import Stepper, act, clone, clone_slowly, has_ended
from shmreplay._rollout.vector_stepping import SideBySide, VectorStepper
from shmreplay.errors import InputError

_PAIR = struct.Struct("dd")


@dataclass
class Job:
    buffer: ReplayBuffer
    make_env: Callable[..., Any]
    make_policy: Callable[[WorkerInfo], Callable[[Any], Any]]
    envs_per_worker: int
    recorder: Recorder | None
    autoreset_mode: AutoresetMode | None
    info_keys: tuple[str, ...]


def _summand(reward: Any) -> Any:
    if isinstance(reward, (float, int, np.generic)):
        return float(reward)
    vector = as_array(reward, "reward").astype(float).ravel()
    return vector.item() if vector.size == 1 else vector


class Loops:
    def __init__(
        self, job: Job, commands: CommandReader, policy: Callable[[Any], Any], seed: int
    ) -> None:
        self._job, self._commands, self._policy, self._seed = job, commands, policy, seed
        self._extras, self._send = infos.InfoReader(job.buffer, job.info_keys), commands.outbox.send
        self._reset_policy = getattr(policy, "reset", lambda *mask: None)

    def _report(self, total: Any, length: float, info: Any, agent: Any = None) -> None:
        if info or agent is not None:
            self._send(
                messages.DETAILED,
                messages.pack((np.ravel(total).tolist(), length, info or {}, agent)),
            )
        elif type(total) is float:
            self._send(messages.EPISODES, _PAIR.pack(length, total))
        else:
            self._send(messages.EPISODES, np.append(float(length), total).tobytes())

    def one_env(self, env: Any) -> None:
        job, policy, current, extras = self._job, self._policy, self._commands.current, self._extras
        stepper, length, words = Stepper(env, job.autoreset_mode), 0, np.asarray(current)
        plain = not (job.buffer._schema.extras or job.buffer._schema.reward_shape)
        total: Any = 0.0
        step: Any  # never None, since the env is reset after each episode
        extras.note_reset(env, stepper.reset(seed=self._seed)[1])
        with job.buffer.writer(record=job.recorder) as writer:
            quiet_steps = functools.partial(
                _core.quiet_steps, policy, env.step, writer, clone_slowly, words
            )
            for command, steps, ids in self._commands.each(writer, 1):
                t = 0
                while t < steps and current[0] == command:
                    if not length:
                        self._reset_policy()
                    if plain:
                        count, total, stepper.obs, last = quiet_steps(
                            command,
                            stepper.obs,
                            total,
                            steps - t,
                            None if ids is None else ids[0, t:],
                        )
                        t, length = t + count, length + count
                        if not last:
                            break
                        (result, step), values = stepper.digest(*last), None
                    else:
                        action, values = act(policy, stepper.obs, *extras.others)
                        result, step = stepper.step(action)
                        values = extras.for_step(values, result[4]) if extras else values
                    id = writer.add_transition(*step, extras=values)
                    if ids is not None:
                        ids[0, t] = id
                    t, length, total = t + 1, length + 1, total + _summand(step[2])
                    if stepper.ended:
                        self._report(
                            total,
                            length,
                            job.info_keys and self._extras.of_step(result[4], job.info_keys),
                        )
                        stepper.reset()
                        total, length = 0.0, 0

    def vector_env(self, envs: Any) -> None:
        job, policy, current, count = self._job, self._policy, self._commands.current, envs.num_envs
        recurrent, partial = hasattr(policy, "reset"), env_facts.rows_per_step(envs) < count
        reason = (
            "this env returns other sub-environments at each step. Make its batch_size num_envs"
        )
        if recurrent and partial:
            raise InputError(f"a policy with reset() keeps state for each row, but {reason}")
        totals = np.zeros((count, 1 + math.prod(job.buffer._schema.reward_shape)))
        options: Any = {"record": job.recorder, "autoreset_mode": job.autoreset_mode}
        with job.buffer.vector_writer(envs, **options) as writer:
            stepper = VectorStepper(envs, writer, self._extras)
            stepper.reset(seed=None if env_facts.comes_from(envs, "envpool") else self._seed)
            by_hand = writer._mode is AutoresetMode.DISABLED and not isinstance(envs, SideBySide)
            has_extras, needed = self._extras.others
            # In a reservoir, -1 is also the id of a step that was not kept.
            lossy = job.buffer._store.layout.eviction == "reservoir"
            starting, unsure = np.ones(count, bool), writer._guess is not None
            for command, steps, ids in self._commands.each(writer, count, reason * partial):
                for t in range(steps):
                    if current[0] != command:
                        break
                    if recurrent and starting.any():
                        self._reset_policy(starting)
                    if has_extras:
                        result, added = stepper.step(*act(policy, stepper.obs, True, needed))
                    else:
                        result, added = stepper.step(policy(clone(stepper.obs)))
                    if ids is not None:
                        ids[:, t] = added
                    if unsure:
                        unsure = _settle(writer, ids, t)
                    stepped = np.where(writer._only_reset(stepper.lanes), -1, 0) if lossy else added
                    finished = _core.tally(
                        totals, stepper.lanes, stepped, result[1], result[2], result[3]
                    )
                    if finished is None:
                        rewards = np.ascontiguousarray(as_array(result[1], "reward"), float)
                        ended = has_ended(result[2], result[3], len(added))
                        finished = _core.tally(
                            totals, stepper.lanes, stepped, rewards, ended, ended
                        )
                    if finished and not job.info_keys:
                        self._send(messages.EPISODES, finished)
                    if recurrent or (finished and (by_hand or job.info_keys)):
                        ended = has_ended(result[2], result[3], len(added))
                        starting = _starting(writer, stepped, ended)
                        if finished and job.info_keys:
                            self._report_rows(finished, result[4], np.flatnonzero(ended))
                        if finished and by_hand:
                            stepper.reset(options={"reset_mask": ended})
                writer._settle_guess()  # so that it keeps no row back for after a pause

    def _report_rows(self, finished: bytes, step_infos: Any, rows: Ids) -> None:
        for row, totals in zip(rows, np.frombuffer(finished).reshape(len(rows), -1), strict=True):
            self._report(
                totals[1:], totals[0], self._extras.of_row(step_infos, row, self._job.info_keys)
            )

    def agents(self, env: Any) -> None:
        job, current = self._job, self._commands.current
        if job.autoreset_mode:
            raise InputError("autoreset_mode is refused with a ParallelEnv, which the pool resets")
        rows = {agent: row for row, agent in enumerate(getattr(env, "possible_agents", ()))}
        refusal = (
            "" if rows else "its ids have a row for each of possible_agents, and there are none"
        )
        totals: dict[Any, tuple[Any, int]] = {}
        with job.buffer.writer(record=job.recorder) as writer:
            stepper, starting = AgentStepper(env, writer, self._extras), True
            stepper.reset(seed=self._seed)
            job.buffer._schema.require_spaces_of(env)
            for command, steps, ids in self._commands.each(writer, len(rows), refusal):
                for t in range(steps):
                    if current[0] != command:
                        break
                    if starting:
                        self._reset_policy()
                    actions, extras = act(self._policy, stepper.obs, *self._extras.others)
                    if isinstance(actions, dict) and (idle := stepper.obs.keys() - actions.keys()):
                        raise InputError(f"policy: it gave no action for {[*idle]}")
                    result, taken = stepper.step(actions, extras)
                    for agent, id, reward, ended in taken:
                        total, length = totals.pop(agent, (0.0, 0))
                        totals[agent] = total + _summand(reward), length + 1
                        if ids is not None:
                            if agent not in rows:
                                raise InputError(f"run: {agent!r} is none of possible_agents")
                            ids[rows[agent], t] = id
                        if ended:
                            info = self._extras.of_step(info_of(result[4], agent), job.info_keys)
                            self._report(*totals.pop(agent), info, agent)
                    if starting := not stepper.obs:
                        stepper.reset()


def _starting(writer: VectorWriter, ids: Ids, ended: Any) -> Any:
    """The rows whose next step is an episode's first."""
    reset = (ids == -1) & ~ended
    # After an end in ale-py, the next row may be a reset or a step of the next life.
    return reset if writer._mode is AutoresetMode.NEXT_STEP and not writer._ale else reset | ended


def _settle(writer: VectorWriter, ids: Ids | None, t: int) -> bool:
    """Give a run the ids of the rows that a writer keeps back while it guesses the autoreset mode.

    Returns whether it is still guessing.
    """
    guess = writer._guess
    if guess and ids is not None and not guess.late and t + 1 == ids.shape[1]:
        writer._settle_guess()
        t += 1
    if guess and guess.late and ids is not None and t:
        ids[guess.late[0], t - 1] = guess.late[1]
    return bool(guess and not guess.settled)
