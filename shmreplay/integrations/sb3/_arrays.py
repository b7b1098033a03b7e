"""SB3's arrays, which are indexed by position and env, as views of a ring that is indexed by id."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from shmreplay._base.convert import as_index
from shmreplay.errors import InputError
from shmreplay.typing import Ids

UNUSED, NOT_KEPT = -1, -2  # in place of an id: before the first lap, and by a reservoir


def refuse_write(*_: object) -> NoReturn:
    raise InputError(
        "SharedReplayBuffer's arrays are read-only: other processes may be reading those rows. To "
        "change actions or rewards, pass rewritable= in replay_buffer_kwargs and use shared.update"
    )


class ArraysByKey(dict[str, "Array"]):
    """For Dict observations."""

    __setitem__ = __delitem__ = refuse_write


class Array(NDArrayOperatorsMixin):
    """A read-only array shaped (buffer_size, n_envs, ...) that copies only the rows asked for.

    Anything but indexing copies them all.
    """

    def __init__(self, ids: Callable[[], Ids], read: Callable[[Ids], NDArray[Any]]) -> None:
        self._current_ids, self._read = ids, read  # it stays true after the buffer's `reset`
        self._none = read(ids()[:0])
        self.dtype, self.ndim = self._none.dtype, self._none.ndim

    @property
    def _ids(self) -> Ids:
        return self._current_ids()

    @property
    def shape(self) -> tuple[int, ...]:
        return self._ids.shape + self._none.shape[2:]

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: Any) -> Any:
        index = as_index(index)
        keys = index if isinstance(index, tuple) else (index,)
        lead, rest = keys[:2], keys[2:]
        if all(map(_picks_rows, lead)) and all(map(_is_basic, rest)) and _stay_in_place(keys):
            ids = np.asarray(self._ids[lead])
            result = self._read(ids)[(slice(None),) * ids.ndim + rest]
        elif len(keys) == 1 and np.shape(index) == self._ids.shape and not _is_basic(index):
            result = self._read(self._ids[index])
        else:
            result = self._read(self._ids)[index]
        if isinstance(result, np.ndarray) and not any(
            not _is_basic(k) and np.ndim(k) for k in keys
        ):
            result.flags.writeable = False  # in SB3 it is a view, so a write here would be lost
        return result

    __setitem__ = refuse_write

    def __contains__(self, value: object) -> bool:
        return value in self[:]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        whole: NDArray[Any] = self[:]
        return whole.astype(dtype or self.dtype, copy=bool(copy))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        targets = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(target, Array) for target in targets):
            refuse_write()
        arrays = (value[:] if isinstance(value, Array) else value for value in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy would take a pointer into a copy that is then freed
            raise AttributeError(name)
        return getattr(self[:], name)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (self[:],)

    def __repr__(self) -> str:
        return f"<read-only array of {self.dtype} {self.shape}>"


def _is_basic(key: Any) -> bool:
    return key is None or key is ... or isinstance(key, slice) or _is_integer(key)


def _is_integer(key: Any) -> bool:
    return isinstance(key, (int, np.integer)) and not isinstance(key, bool)


def _picks_rows(key: Any) -> bool:
    """Whether it indexes exactly one axis."""
    if isinstance(key, slice):
        return True
    array = np.asarray(key)
    return array.dtype.kind in "iu" or (array.dtype == bool and array.ndim == 1)


def _stay_in_place(keys: tuple[Any, ...]) -> bool:
    """NumPy moves axes to the front if an array and a later integer index do not adjoin."""
    return all(map(_is_basic, keys[:2])) or not any(map(_is_integer, keys[2:]))
