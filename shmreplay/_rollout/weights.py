"""Policy weights that learners publish and workers pull, with no lock that anyone waits for.

The segment has several copies of the weights, each with a stamp, and a word that names the current
one: version * copies + copy. A publisher takes any other copy whose lock is free, clears its stamp,
fills it, stamps it, and swaps the word. Only a copy's holder can make it current, so the current
copy is never written. A reader copies it out, and starts again if the stamp has changed.

A reader that has had to start again pins its copy with a shared lock. Publishers take a pinned copy
only if no other is free, so they do not starve the reader, and a stopped reader holds up nobody.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Mapping
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import checks, interrupts, waiting
from shmreplay._base.files import Path, described_by
from shmreplay._base.handle import Handle
from shmreplay._base.tree import nest
from shmreplay._base.warning import warn
from shmreplay._base.weight_values import portable_tree
from shmreplay._rollout.weight_layout import LINE, WeightLayout, describe
from shmreplay._rollout.weight_targets import CopyViews, check_target
from shmreplay._shm.descriptors import Seat
from shmreplay._shm.segment import FIRST_LOCK, WEIGHTS, Segment
from shmreplay.errors import ClosedError, FormatError, InputError, NoSlotError, WaitTimeoutError

Arrays = dict[str, Any]
_Into = TypeVar("_Into", bound=Mapping[str, Any])
_MAX_PUBLISHERS, _MAX_VERSION = 256, 2**52
_FIRST_PIN = FIRST_LOCK + 1024
_EVENT_AT = 8  # in the body, after the word that names the current copy


class SharedWeights(Handle):
    """A policy's weights in shared memory, which learners publish and workers pull.

    The weights are a dict of arrays, which may be nested. A worker always gets one whole version,
    and a publisher never waits for a worker. To share the weights, pass this object to another
    process, or give its `name` to `attach`.

    Args:
        arrays: The first version, which fixes the names, shapes and dtypes. A PyTorch state dict
            works too, and so do JAX's parameters.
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
        if not isinstance(arrays, Mapping):
            raise InputError(f"arrays: expected a dict from names to arrays, got {type(arrays)}")
        version = checks.integer("version", version, 1, _MAX_VERSION)
        given = portable_tree(arrays)
        description, format = describe(given)
        description["max_publishers"] = checks.integer("max_publishers", max_publishers)
        size = self._lay_out(description)
        with Segment.create(
            WEIGHTS, description, size, name=name, directory=directory, version=format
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
        self._layout = WeightLayout(description)
        self._made_views: dict[int, CopyViews] = {}
        self._cached: tuple[int, Arrays] = (0, {})  # a version, and what `pull` made of it
        self._pulled_version = 0
        self._warns_if_closed = True
        return LINE + self._copies * self._layout.nbytes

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
        return self._pulled_version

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
        values = self._layout.values_of(arrays, "weights")
        leaves = self._layout.leaves
        converted = [leaf.convert(value) for leaf, value in zip(leaves, values, strict=True)]
        seat = self._segment.seat()
        return interrupts.with_cleanup(lambda: self._publish(converted, seat), seat.release)

    def _publish(self, values: list[NDArray[Any]], seat: Seat) -> int:
        mapping, current, copies = self._segment.mapping, self._segment.body, self._copies
        copy = self._take_spare_copy(seat)
        mapping.store(self._stamp_of(copy), 0)
        for target, value in zip(self._views(copy).arrays, values, strict=True):
            target[...] = value
        while True:
            old = mapping.load(current)
            new = (old // copies + 1) * copies + copy
            mapping.store(self._stamp_of(copy), new)
            if mapping.swap(current, old, new):
                self._published().notify()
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

    def wait_for(self, version: int, timeout: float | None = None) -> int:
        """Wait until this version, or a later one, has been published.

        A pool's worker that waits here counts as paused.

        Args:
            version: The number of the version to wait for.
            timeout: How many seconds to wait. By default there is no limit.

        Returns:
            The number of the newest version.

        Raises:
            WaitTimeoutError: The `timeout` ran out.
            ClosedError: The creator has closed its handle or died.

        Examples:
            >>> import shmreplay as sr
            >>> with sr.SharedWeights({"w": [0.0]}) as weights:
            ...     version = weights.publish({"w": [0.5]})  # in the learner
            ...     print(weights.wait_for(2))  # in a worker
            2
        """
        version = checks.integer("version", version, 0)

        def is_published() -> bool:
            if self.version >= version:
                return True
            waiting.rest_if_paused()
            try:
                self._segment.check_owner()
            except ClosedError:
                if self.version < version:  # or else it was the owner's last act
                    raise
            return self.version >= version

        def why() -> str:
            return f"version {version} of the weights; the newest is {self.version}"

        waiting.wait(is_published, why, checks.seconds(timeout), self._published())
        return self.version

    @overload
    def pull(self, timeout: float | None = None, *, into: None = None) -> Arrays: ...

    @overload
    def pull(self, timeout: float | None = None, *, into: _Into) -> _Into: ...

    def pull(
        self, timeout: float | None = None, *, into: Mapping[str, Any] | None = None
    ) -> Mapping[str, Any]:
        """Return the newest whole version of the weights.

        While nothing new has been published, the call returns the same dict again without copying.
        So it is cheap enough to call at every step.

        Args:
            timeout: If publishers overwrite a version while it is being copied, the copy starts
                again. This is how many seconds to keep trying. By default there is no limit.
            into: Your own arrays or CPU tensors, with the nesting, shapes and dtypes of the
                weights. The call then always copies, straight into them. After a timeout or
                Ctrl-C, their contents are undefined until a later pull into them returns.

        Returns:
            A dict of read-only arrays, which later versions do not change. Weights that were
            published as bfloat16 or float8 come as float32. With `into`, that dict itself.

        Raises:
            WaitTimeoutError: The `timeout` ran out.
            InputError: `into` does not match the weights. Nothing was written.

        Examples:
            >>> import numpy as np
            >>> import shmreplay as sr
            >>> mine = {"layer": {"w": np.zeros(2)}}
            >>> with sr.SharedWeights({"layer": {"w": np.ones(2)}}) as weights:
            ...     print(weights.pull(into=mine) is mine, mine)
            True {'layer': {'w': array([1., 1.])}}
        """
        if timeout is not None:
            timeout = checks.seconds(timeout)
        newest = self._newest_for_reader()
        if into is not None:
            targets = self._layout.values_of(into, "into")
            for leaf, target in zip(self._layout.leaves, targets, strict=True):
                check_target(leaf, target)
            self._copy_into(targets, timeout)
            return into
        cached = self._cached
        if cached[0] != newest:
            cached = self._cached = self._copy_out(timeout)
        self._pulled_version = cached[0]
        return cached[1]

    def _newest_for_reader(self) -> int:
        """The newest version, with a warning if it may be the last."""
        segment = self._segment
        if self._warns_if_closed and segment.is_removed() and not segment.is_owner():
            self._warns_if_closed = False
            warn(
                f"the owner of the weights {segment.name} has closed them, so what is pulled here "
                "may never change again. Stop the workers first, or keep the weights open"
            )
        return segment.mapping.load(segment.body) // self._copies

    def _copy_out(self, timeout: float | None) -> tuple[int, Arrays]:
        leaves = self._layout.leaves
        for leaf in leaves:
            if leaf.is_bits and not leaf.fits_float32:
                raise InputError(f"{leaf.path}: NumPy has no {leaf.name}. Pull it with into=")
        arrays = [np.empty(leaf.shape, leaf.dtype) for leaf in leaves]
        version = self._copy_into(arrays, timeout)
        for number, leaf in enumerate(leaves):
            if leaf.is_bits:
                arrays[number] = leaf.widen(arrays[number])
            arrays[number].flags.writeable = False
        return version, nest(self._layout.template, arrays)

    def _copy_into(self, targets: list[Any], timeout: float | None) -> int:
        """Fill a target for each leaf from one whole version, and return its number."""
        start = time.monotonic()
        version = self._try_copy(targets, None)
        if version is None:
            pin = self._segment.seat()

            def try_again() -> int:
                while timeout is None or time.monotonic() - start < timeout:
                    if found := self._try_copy(targets, pin):
                        return found
                raise WaitTimeoutError(
                    f"timed out after {timeout:g} s: publishers overtook every copy"
                )

            version = interrupts.with_cleanup(try_again, pin.release)
        self._pulled_version = version
        return version

    def _try_copy(self, targets: list[Any], pin: Seat | None) -> int | None:
        """The version that was copied, or None if a publisher overwrote it meanwhile."""
        mapping, current = self._segment.mapping, self._segment.body
        word = mapping.load(current)
        version, copy = divmod(word, self._copies)
        if pin:
            pin.leave()
            pin.take([_FIRST_PIN + copy], shared=True)
        self._views(copy).read_into(targets)
        if mapping.load(self._stamp_of(copy)) == word:
            return version
        if word == mapping.load(current):
            raise FormatError(f"{self._segment.path} is damaged: its stamps disagree")
        return None

    def close(self) -> None:
        """Close this handle. Closing the creator's handle also removes the segment's name."""
        self._segment.close()
        self._made_views = {}  # they would keep the memory mapped

    def _published(self) -> waiting.Event:
        return waiting.Event(self._segment.mapping, self._segment.body + _EVENT_AT)

    def _stamp_of(self, copy: int) -> int:
        return self._segment.body + LINE + copy * self._layout.nbytes

    def _views(self, copy: int) -> CopyViews:
        made, layout = self._made_views, self._layout
        if copy not in made:
            memory = np.frombuffer(memoryview(self._segment.mapping), np.uint8)
            arrays: list[NDArray[Any]] = [
                np.ndarray(leaf.shape, leaf.dtype, memory, self._stamp_of(copy) + offset)
                for leaf, offset in zip(layout.leaves, layout.offsets, strict=True)
            ]
            made[copy] = CopyViews(layout.leaves, arrays)
        return made[copy]

    def __reduce__(self) -> tuple[Any, ...]:
        self._segment.file  # noqa: B018 - raises if closed
        return _attach, (self.name, self._segment.directory)

    def __repr__(self) -> str:
        return f"<SharedWeights {self.name} arrays={len(self._layout.leaves)}>"


def _attach(name: str, directory: str) -> SharedWeights:
    return SharedWeights.attach(name, directory=directory)
