"""A worker's loop over one env."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from shmreplay import _core
from shmreplay._envs.copies import clone_slowly
from shmreplay._envs.gymnasium_single import SingleAdapter
from shmreplay._rollout.acting import act
from shmreplay._rollout.loops import Loop, summand


class SingleLoop(Loop):
    def run(self, adapter: SingleAdapter) -> None:
        job = self.job
        infos = self.infos
        current = self.commands.current
        schema = job.buffer._schema
        core_can_step = not (schema.extras or schema.reward_shape)
        extras_rules = infos.policy_may_give_extras, infos.policy_must_give_extras
        length = 0
        total: Any = 0.0
        step: Any  # never None, since the env is reset after each episode
        adapter.state_mode(job.autoreset_mode)
        infos.note_reset(adapter, adapter.reset(seed=self.seed)[1])
        with job.buffer.writer(record=job.recorder) as writer:
            ordinary_steps = functools.partial(
                _core.ordinary_steps,
                self.policy,
                adapter.env.step,
                writer,
                clone_slowly,
                np.asarray(current),
            )
            for command, steps, ids in self.commands.each(writer, 1):
                t = 0
                while t < steps and current[0] == command:
                    if not length:
                        self.reset_policy()
                    if core_can_step:
                        ids_left = None if ids is None else ids[0, t:]
                        count, total, adapter.obs, unusual = ordinary_steps(
                            command, adapter.obs, total, steps - t, ids_left
                        )
                        t += count
                        length += count
                        if not unusual:
                            break
                        result, step = adapter.interpret(*unusual)
                        extras = None
                    else:
                        action, extras = act(self.policy, adapter.obs, *extras_rules)
                        result, step = adapter.step(action)
                        if infos.has_extras:
                            extras = infos.for_step(extras, result[4])
                    id = writer.add_transition(*step, extras=extras)
                    if ids is not None:
                        ids[0, t] = id
                    t += 1
                    length += 1
                    total = total + summand(step[2])
                    if adapter.ended:
                        info = infos.of_step(result[4], infos.keys) if infos.keys else None
                        self.report(id, total, length, info)
                        adapter.reset()
                        length = 0
                        total = 0.0
