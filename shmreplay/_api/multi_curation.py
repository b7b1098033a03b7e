"""The calls of a Mixture that find episodes and remove rows, each in the source that has them."""

from __future__ import annotations

from typing import SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shmreplay._api.multi_source import MultiSource
from shmreplay._base import checks, convert
from shmreplay._table.reading import pieces
from shmreplay._table.reading.lookup import batch_of_ids


class CurationOfSources(MultiSource):
    def episode_ids(self, id: SupportsIndex) -> NDArray[np.int64]:
        """Find the rows of the episode that has this row, as far as they are held without a gap.

        Args:
            id: An id from one of this object's own batches.

        Returns:
            This object's ids of the rows, in order. They are empty if the row is not held.

        Raises:
            InputError: The id does not come from this object, or its source has an `eviction`
                other than "oldest".
        """
        routes, local = self._route(np.array([pieces.one_id(id)]))
        answers = self._call("episode_ids", {n: (local[0],) for n in routes if n >= 0})
        return np.concatenate(
            [local[:0], *(ids | n << self._ID_BITS for n, ids in answers.items())]
        )

    def nearby(
        self, ids: ArrayLike, offsets: ArrayLike, *, repeat_edge: bool = False
    ) -> NDArray[np.int64]:
        """Find the rows that come so many steps after, or before, each of these in its episode.

        Args:
            ids: Ids from this object's own batches, in an array of any shape.
            offsets: A list of distances in steps, such as `range(-1, 16)`. Negative ones go back.
            repeat_edge: Give an episode's first row for an offset before its start, and its last
                row for one past its end. Rows that are merely not held still give -1.

        Returns:
            This object's ids, with the shape of `ids` and a last axis for the offsets. An id is -1
            where there is no such row, or where a gap lies between.

        Raises:
            InputError: An id does not come from this object, or its source has an `eviction` other
                than "oldest".
        """
        ids = batch_of_ids(ids)
        options = pieces.checked_offsets(offsets, ids.size), checks.flag("repeat_edge", repeat_edge)
        routes, local = self._route(ids.flatten())
        arguments = {n: (local[rows], *options) for n, rows in routes.items() if n >= 0}
        found = np.full((ids.size, len(options[0])), -1, np.int64)
        for number, answer in self._call("nearby", arguments).items():
            found[routes[number]] = answer | number << self._ID_BITS  # which leaves -1 as it is
        return found.reshape(*ids.shape, len(options[0]))

    def remove(self, ids: ArrayLike) -> NDArray[np.bool_]:
        """Remove rows from the sources that hold them, for every process.

        Args:
            ids: Ids from this object's own batches, in an array of any shape.

        Returns:
            For each id, whether this call removed the row. It is false for a row that was gone
            already, for -1, and for an id that is repeated.

        Raises:
            InputError: An id does not come from this object, or its source is read-only or has an
                older format. Nothing was removed.
        """
        ids = convert.as_ids(ids)
        routes, local = self._route(ids.flatten())
        arguments = {n: (local[rows],) for n, rows in routes.items() if n >= 0}
        removed = np.zeros(ids.size, bool)
        for number, answer in self._call("remove", arguments).items():
            removed[routes[number]] = answer
        return removed.reshape(ids.shape)
