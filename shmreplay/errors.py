"""The errors and warnings of shmreplay.

Each specific error is also a built-in exception. For example, `except TimeoutError` catches a
`WaitTimeoutError`.
"""


class ShmReplayError(Exception):
    """The base of every error that shmreplay raises."""


class InputError(ShmReplayError, ValueError):
    """An argument or a value was refused. Nothing was changed."""


class EmptyError(ShmReplayError, ValueError):
    """There is nothing, or too little, to sample."""


class ClosedError(ShmReplayError, ValueError):
    """The handle is closed or belongs to another process, or the buffer's creator is gone."""


class FormatError(ShmReplayError, ValueError):
    """A segment or file is not of the expected kind, is damaged, or has a newer format."""


class WaitTimeoutError(ShmReplayError, TimeoutError):
    """A call waited for longer than its `timeout`.

    Attributes:
        rows_done: For an add of several rows, how many of the first rows were dealt with before the
            timeout. Only a lossless cursor can stop an add part-way.
    """

    rows_done = 0


class StorageError(ShmReplayError, OSError):
    """The operating system refused to create, open or write a segment or file."""


class NotFoundError(StorageError, FileNotFoundError):
    """There is no such segment, file or directory."""


class NameInUseError(StorageError, FileExistsError):
    """A segment or dataset of that name exists already."""


class NoSpaceError(StorageError):
    """There is not enough room in shared memory, or on the disk."""


class NoSlotError(ShmReplayError, OSError):
    """There is no place for another writer, group, cursor, updater, publisher, client or server."""


class WorkerError(ShmReplayError, RuntimeError):
    """Rollout workers were killed too often, or one of them has failed, or a channel's server has.

    When a worker raises an exception that can be sent between processes, the pool raises that same
    exception. Its cause is then a `WorkerError` that holds the worker's traceback.
    """


class MissingExtraError(ShmReplayError, ImportError):
    """A feature needs an optional package that is not installed."""


class ShmReplayWarning(UserWarning):
    """The call went ahead, but probably does not do what you meant."""
