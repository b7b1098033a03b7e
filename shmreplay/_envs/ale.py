"""ale-py's vector env. With `life_loss_info`, it reports a lost life as an end, and plays on."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base.convert import Ids
from shmreplay._envs.adapter import comes_from
from shmreplay._envs.gymnasium_vector import GymnasiumVectorAdapter
from shmreplay._envs.infos import integers_of

_UNKNOWN = -1


class AleAdapter(GymnasiumVectorAdapter):
    """It counts frames overall and in the current game. If both rise alike, it has not reset."""

    infos_show_resets = True
    may_go_on_after_end = True
    _new_frames: Ids | None = None  # both counts, in the step that is being stored

    @staticmethod
    def recognizes(env: Any) -> bool:
        return GymnasiumVectorAdapter.recognizes(env) and comes_from(env, "ale_py")

    def _last_frames(self) -> Ids:
        """Both counts, in each lane's last row."""
        if "frames" not in self.memory:
            self.memory["frames"] = np.full((2, self.num_envs), _UNKNOWN, np.int64)
        frames: Ids = self.memory["frames"]
        return frames

    def rows_not_reset(self, infos: Any, lanes: Ids) -> NDArray[np.bool_] | None:
        overall = integers_of(infos, "frame_number")
        in_game = integers_of(infos, "episode_frame_number")
        if overall is None or in_game is None:
            self._new_frames = None
            return None
        self._new_frames = np.array([overall, in_game])
        before = self._last_frames()[:, lanes]
        rise, rise_in_game = self._new_frames - before
        same_game: NDArray[np.bool_] = (rise == rise_in_game) & (rise > 0) & (before[0] != _UNKNOWN)
        return same_game

    def note_stored(self, lanes: Ids) -> None:
        if self._new_frames is not None:
            self._last_frames()[:, lanes] = self._new_frames

    def note_reset(self, lanes: Ids) -> None:
        self._last_frames()[:, lanes] = _UNKNOWN
