"""A worker's loop over a vector env."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from shmreplay import _core
from shmreplay._base.convert import Ids, as_array
from shmreplay._envs.copies import clone
from shmreplay._envs.modes import has_ended
from shmreplay._envs.vector import VectorAdapter
from shmreplay._replay.vector import VectorWriter
from shmreplay._rollout import messages
from shmreplay._rollout.acting import act
from shmreplay._rollout.commands import Command
from shmreplay._rollout.loops import Loop
from shmreplay._rollout.vector_stepping import VectorStepper
from shmreplay.errors import InputError

_PARTIAL = "this env returns other sub-environments at each step. Make its batch_size num_envs"


class VectorLoop(Loop):
    _latest_ids: Ids | None = None  # during a run: its ids' column for the latest step

    def run(self, adapter: VectorAdapter) -> None:
        job = self.job
        schema = job.buffer._schema
        self._recurrent = hasattr(self.policy, "reset")
        if self._recurrent and adapter.partial:
            raise InputError(f"a policy with reset() keeps state for each row, but {_PARTIAL}")
        #: For each lane: the length of its episode so far, and then its return.
        self._totals = np.zeros((adapter.num_envs, 1 + math.prod(schema.reward_shape)))
        #: The rows whose next step is an episode's first.
        self._starting = np.ones(adapter.num_envs, bool)
        #: Episodes whose last rows the writer has kept back, and so have no ids yet.
        self._unreported: list[tuple[Any, ...]] = []
        with job.buffer.vector_writer(
            adapter.env, record=job.recorder, autoreset_mode=job.autoreset_mode
        ) as writer:
            writer._on_late_ids(self._fill_in_ids)
            stepper = VectorStepper(writer, self.infos, schema.template["obs"])
            stepper.reset(seed=self.seed if adapter.takes_reset_seed else None)
            run_refusal = _PARTIAL if adapter.partial else ""
            for command in self.commands.each(writer, adapter.num_envs, run_refusal):
                self._carry_out(command, stepper, writer)
                writer._flush()  # so that no row is added after a pause
                self._latest_ids = None

    def _carry_out(self, given: Command, stepper: VectorStepper, writer: VectorWriter) -> None:
        command, steps, ids = given
        adapter = stepper.adapter
        policy = self.policy
        current = self.commands.current
        totals = self._totals
        recurrent = self._recurrent
        info_keys = self.infos.keys
        policy_gives_extras = self.infos.policy_may_give_extras
        must_give_extras = self.infos.policy_must_give_extras
        needs_resets = adapter.needs_resets
        keeps_every_row = self.job.buffer._store.layout.rule.keeps_order
        ids_by_step = None if ids is None else ids.T
        for t in range(steps):
            if current[0] != command:
                break
            if recurrent and self._starting.any():
                self.reset_policy(self._starting)
            if policy_gives_extras:
                result, added = stepper.step(*act(policy, adapter.obs, True, must_give_extras))
            else:
                result, added = stepper.step(policy(clone(adapter.obs)))
            if ids_by_step is not None:
                self._latest_ids = column = ids_by_step[t]
                column[...] = added
            row_ids = added
            if not keeps_every_row:  # then -1 is also the id of a step that was not kept
                added = np.where(writer._was_reset(adapter.lanes), -1, 0)

            _, rewards, terminated, truncated, infos = result
            lanes = adapter.lanes
            finished = _core.add_to_totals(
                totals, lanes, added, rewards, terminated, truncated, row_ids
            )
            if finished is None:
                rewards = np.ascontiguousarray(as_array(rewards, "reward"), float)
                ended = has_ended(terminated, truncated, len(added))
                finished = _core.add_to_totals(totals, lanes, added, rewards, ended, ended, row_ids)
            reports_singly = finished and (info_keys or writer._keeps_rows_back())
            if finished and not reports_singly:
                self.send(messages.EPISODES, finished)
            if recurrent or reports_singly or (finished and needs_resets):
                ended = has_ended(terminated, truncated, len(added))
                self._starting = _starting(adapter, added, ended)
                if finished and reports_singly:
                    self._report_singly(finished, infos, ended, writer._keeps_rows_back())
                if finished and needs_resets:
                    stepper.reset(options={"reset_mask": ended})

    def _fill_in_ids(self, lanes: Ids, ids: Ids) -> None:
        if self._latest_ids is not None:
            self._latest_ids[lanes] = ids
        for last_id, episode in zip(ids.tolist(), self._unreported, strict=False):
            self.report(last_id, *episode)
        self._unreported.clear()

    def _report_singly(
        self, finished: bytes, infos: Any, ended: NDArray[np.bool_], lack_ids: bool
    ) -> None:
        rows = np.flatnonzero(ended).tolist()
        for row, figures in zip(rows, np.frombuffer(finished).reshape(len(rows), -1), strict=True):
            info = self.infos.of_row(infos, row, len(ended), self.infos.keys)
            if lack_ids:
                self._unreported.append((figures[2:], figures[1], copy.deepcopy(info)))
            else:
                self.report(figures[:1].view(np.int64).item(), figures[2:], figures[1], info)


def _starting(adapter: VectorAdapter, ids: Ids, ended: NDArray[np.bool_]) -> Any:
    """The rows whose next step is an episode's first."""
    was_reset = (ids == -1) & ~ended
    if adapter.mode is AutoresetMode.NEXT_STEP and not adapter.may_go_on_after_end:
        return was_reset
    return was_reset | ended
