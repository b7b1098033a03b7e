"""The calls of Table and ReplayBuffer that find episodes, and remove rows."""

from __future__ import annotations

from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shmreplay._base.handle import Handle
from shmreplay._base.tree import Batch
from shmreplay._replay.schema import StepSchema
from shmreplay._table.reading import pieces
from shmreplay._table.store import Store
from shmreplay._table.writing.updater import Updater


class Curation(Handle):
    _store: Store
    _updater: Updater

    def list_episodes(self) -> Batch:
        """List the episodes that are held, oldest first. This takes one pass over the rows.

        An episode may have lost rows, by being overwritten or removed. So each entry is a piece:
        an unbroken run of one episode's rows. In a `Table`, an episode is a stream's rows up to an
        `end_episode`.

        Returns:
            A dict of arrays with one entry for each piece. `ids` is its first row, and `length`
            its number of rows. `from_start` says that its first row began the episode, and `ended`
            that its last row ended it. A `ReplayBuffer` adds `total_reward`, `terminated` and
            `truncated`.

        Raises:
            InputError: `eviction` is not "oldest", so the rows have no order.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"t": np.int64}) as table, table.writer() as writer:
            ...     ids = writer.add_batch({"t": [0, 1, 2]})
            ...     writer.end_episode()
            ...     ids = writer.add_batch({"t": [0, 1]})
            ...     episodes = table.list_episodes()
            >>> episodes["ids"], episodes["length"], episodes["ended"]
            (array([0, 3]), array([3, 2]), array([ True, False]))
        """
        schema = self._store.schema
        reward_shape = schema.reward_shape if isinstance(schema, StepSchema) else None
        return pieces.list_episodes(self._store, reward_shape)

    def episode_ids(self, id: SupportsIndex) -> NDArray[np.int64]:
        """Find the rows of the episode that has this row, as far as they are held without a gap.

        Args:
            id: The id of any row of the episode, such as a report's `last_id`.

        Returns:
            The ids in order, to pass to `get`, `update` or `remove`. They are empty if the row is
            not held.

        Raises:
            InputError: `id` is not one integer, or `eviction` is not "oldest".

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"t": np.int64}) as table:
            ...     ids = table.writer().add_batch({"t": [0, 0, 1, 1]}, streams=list("abab"))
            ...     print(table.episode_ids(ids[-1]))
            [1 3]
        """
        return pieces.episode_ids(self._store, id)

    def nearby(
        self, ids: ArrayLike, offsets: ArrayLike, *, repeat_edge: bool = False
    ) -> NDArray[np.int64]:
        """Find the rows that come so many steps after, or before, each of these in its episode.

        Args:
            ids: The ids of the rows, in an array of any shape.
            offsets: A list of distances in steps, such as `range(-1, 16)`. Negative ones go back.
            repeat_edge: Give an episode's first row for an offset before its start, and its last
                row for one past its end. Rows that are merely not held still give -1.

        Returns:
            Ids with the shape of `ids` and a last axis for the offsets, to pass to `get`. An id
            is -1 where there is no such row, or where a gap lies between.

        Raises:
            InputError: The ids or offsets are not integers, or `eviction` is not "oldest".

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"t": np.int64}) as table:
            ...     ids = table.writer().add_batch({"t": [0, 1, 2]})
            ...     print(table.nearby(ids[1], [-2, -1, 0, 1, 2], repeat_edge=True))
            [ 0  0  1  2 -1]
        """
        return pieces.nearby(self._store, ids, offsets, repeat_edge)

    def remove(self, ids: ArrayLike) -> NDArray[np.bool_]:
        """Remove rows, for every process. No later read, export or checkpoint has them.

        n-step returns and sequences end at the gap. The rows count as evicted, but their room is
        used again only when the ring comes round to it, and their bytes are not erased.

        Args:
            ids: The ids of the rows, in an array of any shape.

        Returns:
            For each id, whether this call removed the row. It is false for a row that was gone
            already, for -1, and for an id that is repeated.

        Raises:
            InputError: The ids are not integers or come from a `Mixture`, the handle is read-only,
                or the segment has an older format. Nothing was removed.
            NoSlotError: Too many handles and threads are updating or removing at once.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> with sr.Table(10, {"value": np.int64}) as table:
            ...     ids = table.writer().add_batch({"value": [7, 8, 9]})
            ...     print(table.remove([ids[1], ids[1]]), table.newest(3)["value"])
            [ True False] [7 9]
        """
        return self._updater.remove(ids)
