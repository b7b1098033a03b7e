"""What the vector writer, the pool and the wrapper ask of any vector env."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from shmreplay._base.convert import Ids, as_array
from shmreplay._base.tree import tree_map, tree_take
from shmreplay._envs import infos as forms
from shmreplay._envs.adapter import Adapter, unwrapped
from shmreplay._envs.copies import clone
from shmreplay._envs.modes import parse_mode
from shmreplay.errors import InputError


class VectorAdapter(Adapter):
    """A lane is a sub-environment's number. The defaults suit an env with no habits of its own."""

    #: Whether `lanes_just_reset` or `rows_not_reset` has anything to say.
    infos_show_resets = False
    #: Whether a lane may go on without a reset after its episode has ended.
    may_go_on_after_end = False
    #: Whether `reset` is given a worker's seed.
    takes_reset_seed = True
    #: Whether the final observations are sure to be copies, which no reset can overwrite.
    copies_finals = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.num_envs = int(env.num_envs)
        self.all_lanes: Ids = np.arange(self.num_envs, dtype=np.int64)
        batch_size = self._batch_size()
        self.rows_per_step = self.num_envs
        if batch_size in range(1, self.num_envs):
            self.rows_per_step = int(batch_size)
        #: Whether each step returns only the sub-environments that are ready first.
        self.partial = self.rows_per_step < self.num_envs
        #: The writer sets the mode that it goes by.
        self.mode = AutoresetMode.NEXT_STEP
        #: For what must outlast one writer. The writer sets the dict of its predecessor.
        self.memory: dict[str, Any] = {}

        self.obs: Any = None  # on which the next actions are chosen
        self.lanes = self.all_lanes  # of those rows
        self._step_env: Any = None
        self._under_way: dict[int, Any] = {}  # by lane: the obs, action and extras that it was sent

    def _batch_size(self) -> Any:
        return getattr(unwrapped(self.env), "batch_size", 0)

    # Reading a step, whoever took it.

    def certain_mode(self) -> AutoresetMode | None:
        """A mode that is believed whatever the steps look like."""
        return parse_mode(getattr(unwrapped(self.env), "autoreset_mode", None))

    def declared_mode(self) -> AutoresetMode | None:
        """A mode that is believed unless the infos contradict it."""
        return None

    def lanes_in(self, infos: Any) -> Ids:
        """The lane of each row."""
        if not self.partial:
            return self.all_lanes
        lanes = forms.integers_of(infos, "env_id")
        if lanes is None:
            raise InputError("infos: this env steps some sub-environments at a time; need 'env_id'")
        if len(np.intersect1d(lanes, self.all_lanes)) != len(lanes):
            raise InputError(
                f"infos.env_id: expected distinct ids below {self.num_envs}, got {lanes}"
            )
        return lanes

    def lanes_just_reset(self, infos: Any, lanes: Ids) -> Ids | None:
        """The lanes whose rows the infos show to be resets, and no steps."""
        return None

    def rows_not_reset(self, infos: Any, lanes: Ids) -> NDArray[np.bool_] | None:
        """A mask of the rows for which the infos show that the env has not reset in this step."""
        return None

    def note_stored(self, lanes: Ids) -> None:
        """The step that `rows_not_reset` was last asked about has been stored."""

    def note_reset(self, lanes: Ids) -> None:
        """These lanes have been reset by hand."""

    def final_key(self, infos: Any) -> str | None:
        """Under which key the infos hold final observations, if they hold any."""
        return forms.final_key(infos)

    def require_true_finals(self) -> None:
        """Raise if final observations are known to be unlike the others."""

    # Stepping, for the pool and the wrapper.

    def prepare(self, obs_template: Any, info_keys: Collection[str]) -> None:
        """Called once, after `mode` is set and before `reset`. The keys are read from infos."""
        self._step_env = self.env.step

    @property
    def needs_resets(self) -> bool:
        """Whether the caller must reset the lanes that have ended."""
        return self.mode is AutoresetMode.DISABLED

    def reset(self, **options: Any) -> Any:
        obs, infos = result = self.env.reset(**options)
        self.obs = clone(obs)
        self.lanes = self.lanes_in(infos)
        return result

    def step(self, actions: Any, extras: Any) -> tuple[Any, Any, Any, Any, Any]:
        """The env's own result; and the obs, actions, extras and next_obs of the rows in it."""
        obs = self.obs
        actions = clone(actions)
        result = self._step_env(clone(actions))
        self.obs = next_obs = clone(result[0])
        if self.partial:
            obs, actions, extras = self._what_led_to(result[4], (obs, actions, extras or {}))
        return result, obs, actions, extras, next_obs

    def _what_led_to(self, infos: Any, sent: Any) -> Any:
        """Note what was sent to `lanes`, and find what was sent to the lanes that came back.

        Nothing led to a lane's first row. It is a reset, which the writer leaves out.
        """
        sent = tree_map(lambda leaf: as_array(leaf, "step"), sent)
        for row, lane in enumerate(self.lanes.tolist()):
            self._under_way[lane] = tree_take(sent, row)
        filler = self._under_way[self.lanes[0]]
        self.lanes = self.lanes_in(infos)
        rows = [self._under_way.get(lane, filler) for lane in self.lanes.tolist()]
        return tree_map(lambda *leaves: np.stack(leaves), *rows)
