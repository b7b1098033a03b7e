"""Policy weights that learners publish and workers pull, with no lock that anyone waits for.

The segment has several copies of the weights, each with a stamp, and a word that names the current
one: version * copies + copy. A publisher takes any other copy whose lock is free, clears its stamp,
fills it, stamps it, and swaps the word. Only a copy's holder can make it current, so the current
copy is never written. A reader copies it out, and starts again if the stamp has changed.

A reader that has had to start again pins its copy with a shared lock. Publishers take a pinned copy
only if no other is free, so they do not starve the reader, and a stopped reader holds up nobody.
"""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import bfloat16, checks, interrupts
from shmreplay._base.bfloat16 import BFloat16Leaf, Bits
from shmreplay._base.convert import Leaf
from shmreplay._base.files import Path, described_by
from shmreplay._base.handle import Handle
from shmreplay._base.tree import flatten
from shmreplay._base.warning import warn
from shmreplay._shm.descriptors import Seat
from shmreplay._shm.segment import FIRST_LOCK, WEIGHTS, Segment
from shmreplay._table.descriptions import leaf_dtype
from shmreplay.errors import FormatError, InputError, NoSlotError, WaitTimeoutError

Arrays = dict[str, NDArray[Any]]
_LINE = 128
_MAX_PUBLISHERS, _MAX_VERSION = 256, 2**52
_FIRST_PIN = FIRST_LOCK + 1024


class SharedWeights(Handle):
    """A policy's weights in shared memory, which learners publish and workers pull.

    The weights are a dict of arrays. A worker always gets one whole version, and a publisher never
    waits for a worker. To share the weights, pass this object to another process, or give its
    `name` to `attach`.

    Args:
        arrays: The first version, which fixes the names, shapes and dtypes. A PyTorch state dict
            works too.
        version: The number of the first version. Set it when you resume a run.
        max_publishers: How many publishers may be writing at the same moment. The segment holds
            `max_publishers + 2` copies of the weights.
        name: The name by which other programs can `attach`. By default a random one.
        directory: Put the segment in a file in this directory instead of `/dev/shm`, which may be
            too small.

    Raises:
        InputError: `arrays` is not a dict of numeric arrays.
        NoSpaceError: There is not enough room for the segment.
        NameInUseError: A segment of that name exists already.

    Examples:
        >>> import numpy as np
        >>> import shmreplay as sr
        >>> with sr.SharedWeights({"w": np.zeros(3, np.float32)}) as weights:
        ...     version = weights.publish({"w": [1, 2, 3]})  # in the learner
        ...     print(version, weights.pull()["w"])  # in a worker
        2 [1. 2. 3.]
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        *,
        version: int = 1,
        max_publishers: int = 2,
        name: str | None = None,
        directory: Path | None = None,
    ) -> None:
        if not isinstance(arrays, Mapping) or not all(isinstance(key, str) for key in arrays):
            raise InputError(f"arrays: expected a dict from names to arrays, got {type(arrays)}")
        version = checks.integer("version", version, 1, _MAX_VERSION)
        given = {key: bfloat16.portable(value, key) for key, value in arrays.items()}
        halves = any(isinstance(value, Bits) for value in given.values())
        description = {
            "max_publishers": checks.integer("max_publishers", max_publishers),
            "arrays": [
                [key, "bfloat16", value.bits.shape]
                if isinstance(value, Bits)
                else [key, leaf_dtype(value.dtype, key).name, value.shape]
                for key, value in given.items()
            ],
        }
        size = self._lay_out(description)
        # What format 1 can hold is written in it, so that the first release can read it.
        with Segment.create(
            WEIGHTS, description, size, name=name, directory=directory, version=2 if halves else 1
        ) as segment:
            self._segment = segment
            segment.mapping.store(segment.body, (version - 1) * self._copies)
            self.publish(given)

    @classmethod
    def attach(cls, name: str, *, directory: Path | None = None) -> SharedWeights:
        """Open existing weights by their name, from another program.

        Args:
            name: The `name` property of the handle that created the segment.
            directory: The `directory` that the segment was created with, if any.

        Returns:
            A handle that can publish and pull.

        Raises:
            NotFoundError: There is no such segment.
            FormatError: The segment belongs to another class, is damaged, or has a newer format.
        """
        self = cls.__new__(cls)
        self._segment = segment = Segment.attach(WEIGHTS, name, directory, writable=True)
        with described_by(segment.path):
            if self._lay_out(segment.description) > segment.header.size - segment.body:
                raise FormatError("the weights do not fit their segment")
        return self

    def _lay_out(self, description: dict[str, Any]) -> int:
        # One copy is current, and one more gives a slow reader time to finish.
        publishers = description["max_publishers"]
        self._copies = 2 + checks.integer("max_publishers", publishers, 1, _MAX_PUBLISHERS)
        self._pulled: tuple[int, Arrays] = (-1, {})
        self._warns_if_closed = True
        self._places: dict[str, tuple[Leaf, int]] = {}
        self._copy_size = _LINE  # the stamp
        for key, dtype, shape in description["arrays"]:
            sizes = tuple(checks.integer(key, size, 0) for size in shape)
            leaf = (
                BFloat16Leaf((key,), np.dtype(np.uint16), sizes)
                if dtype == "bfloat16"
                else Leaf((key,), leaf_dtype(dtype, key), sizes)
            )
            self._places[key] = leaf, self._copy_size
            self._copy_size += leaf.nbytes + -leaf.nbytes % _LINE
        return _LINE + self._copies * self._copy_size

    @property
    def name(self) -> str:
        """The segment's name, which another program passes to `attach`."""
        return self._segment.name

    @property
    def version(self) -> int:
        """The number of the newest version. Each `publish` adds one."""
        return self._segment.mapping.load(self._segment.body) // self._copies

    @property
    def pulled_version(self) -> int:
        """The number of the version that this handle last pulled, or 0 before its first `pull`."""
        return max(self._pulled[0], 0) // self._copies

    def publish(self, arrays: Mapping[str, Any]) -> int:
        """Make a new version of the weights available to every process.

        If the publisher is killed half-way, the previous version stays readable.

        Args:
            arrays: The new weights, with the same names and shapes as the first version.

        Returns:
            The number of the new version.

        Raises:
            InputError: The arrays do not match the first version. Nothing was changed.
            NoSlotError: `max_publishers` others are publishing at this moment.
        """
        values: dict[int, Any] = {}
        flatten({key: n for n, key in enumerate(self._places)}, arrays, values, "weights")
        converted = [leaf.convert(values[n]) for n, (leaf, _) in enumerate(self._places.values())]
        seat = self._segment.seat()
        return interrupts.with_cleanup(lambda: self._publish(converted, seat), seat.release)

    def _publish(self, values: list[NDArray[Any]], seat: Seat) -> int:
        mapping, current, copies = self._segment.mapping, self._segment.body, self._copies
        copy = self._take_spare_copy(seat)
        mapping.store(self._stamp_of(copy), 0)
        for target, value in zip(self._views(copy).values(), values, strict=True):
            target[...] = value
        while True:
            old = mapping.load(current)
            new = (old // copies + 1) * copies + copy
            mapping.store(self._stamp_of(copy), new)
            if mapping.swap(current, old, new):
                return new // copies

    def _take_spare_copy(self, seat: Seat) -> int:
        """Lock one that is not current, and if possible one that no reader has pinned."""
        mapping, current, copies = self._segment.mapping, self._segment.body, self._copies
        for _ in range(8 * copies):
            after = mapping.load(current) + 1
            others = [(after + n) % copies for n in range(copies - 1)]
            unpinned = (n for n in others if not self._segment.is_locked(_FIRST_PIN + n))
            if seat.take(FIRST_LOCK + n for n in itertools.chain(unpinned, others)):
                copy = seat.number - FIRST_LOCK
                if mapping.load(current) % copies != copy:
                    return copy
                seat.leave()
        raise NoSlotError(
            f"more than {copies - 2} processes are publishing at once; create the "
            "SharedWeights with a larger max_publishers"
        )

    def pull(self, timeout: float | None = None) -> Arrays:
        """Return the newest whole version of the weights.

        While nothing new has been published, the call returns the same dict again without copying.
        So it is cheap enough to call at every step.

        Args:
            timeout: If publishers overwrite a version while it is being copied, the copy starts
                again. This is how many seconds to keep trying. By default there is no limit.

        Returns:
            A dict of read-only arrays, which later versions do not change. Weights that were
            published as bfloat16 come as float32.

        Raises:
            WaitTimeoutError: The `timeout` ran out.
        """
        if timeout is not None:
            timeout = checks.seconds(timeout)
        segment, pulled = self._segment, self._pulled
        if self._warns_if_closed and segment.is_removed() and not segment.is_owner():
            self._warns_if_closed = False
            warn(
                f"the owner of the weights {segment.name} has closed them, so what is pulled here "
                "may never change again. Stop the workers first, or keep the weights open"
            )
        if segment.mapping.load(segment.body) != pulled[0]:
            pulled = self._pulled = self._copy_out(timeout)
        return pulled[1]

    def _copy_out(self, timeout: float | None) -> tuple[int, Arrays]:
        mapping, current, start = self._segment.mapping, self._segment.body, time.monotonic()
        arrays = {key: np.empty(leaf.shape, leaf.dtype) for key, (leaf, _) in self._places.items()}
        with contextlib.ExitStack() as unpinning:
            pin = None
            while True:
                word = mapping.load(current)
                copy = word % self._copies
                if pin:
                    pin.leave()
                    pin.take([_FIRST_PIN + copy], shared=True)
                for key, view in self._views(copy).items():
                    arrays[key][...] = view
                if mapping.load(self._stamp_of(copy)) == word:
                    break
                if word == mapping.load(current):
                    raise FormatError(f"{self._segment.path} is damaged: its stamps disagree")
                if timeout is not None and time.monotonic() - start >= timeout:
                    raise WaitTimeoutError(
                        f"timed out after {timeout:g} s: publishers overtook every copy"
                    )
                if not pin:
                    pin = self._segment.seat()
                    unpinning.callback(pin.release)
        for key, (leaf, _) in self._places.items():
            if isinstance(leaf, BFloat16Leaf):
                arrays[key] = bfloat16.widen(arrays[key])
            arrays[key].flags.writeable = False
        return word, arrays

    def close(self) -> None:
        """Close this handle. Closing the creator's handle also removes the segment's name."""
        self._segment.close()

    def _stamp_of(self, copy: int) -> int:
        return self._segment.body + _LINE + copy * self._copy_size

    def _views(self, copy: int) -> Arrays:
        memory, start = memoryview(self._segment.mapping), self._stamp_of(copy)
        return {
            key: np.ndarray(leaf.shape, leaf.dtype, np.frombuffer(memory, np.uint8), start + offset)
            for key, (leaf, offset) in self._places.items()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        self._segment.file  # noqa: B018 - raises if closed
        return _attach, (self.name, self._segment.directory)

    def __repr__(self) -> str:
        return f"<SharedWeights {self.name} arrays={len(self._places)}>"


def _attach(name: str, directory: str) -> SharedWeights:
    return SharedWeights.attach(name, directory=directory)
