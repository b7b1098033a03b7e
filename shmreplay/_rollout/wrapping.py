"""What the wrappers of vector envs and of envs with several agents have in common."""

from __future__ import annotations

from typing import Any

import gymnasium as gym
from typing_extensions import Self

from shmreplay._replay.vector import VectorWriter
from shmreplay._replay.writer import Writer


class WritingWrapper:
    """A base to list before the library's own. The first reset sets `_writer`."""

    env: Any
    _writer: Writer | VectorWriter | None = None

    def _require_reset(self) -> None:
        if not self._writer:
            raise gym.error.ResetNeeded("call reset() before step()")

    def _finish(self) -> None:
        """The last thing that a wrapper does while it can still add."""

    def close(self, **kwargs: Any) -> None:
        """Close the wrapper's writer, and then the env.

        Args:
            **kwargs: Passed on to the wrapped env.
        """
        try:
            if self._writer:
                with self._writer:
                    self._finish()
        finally:
            self.env.close(**kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
