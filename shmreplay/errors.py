"""Errors and warnings. Each error is also the built-in that a user would catch."""


class ShmReplayError(Exception):
    """The base of every error that shmreplay raises."""


class InputError(ShmReplayError, ValueError):
    """An argument or a value was refused. Nothing was changed."""


class EmptyError(ShmReplayError, ValueError):
    """There is nothing, or too little, to sample."""


class ClosedError(ShmReplayError, ValueError):
    """The handle is closed or belongs to another process, or the buffer's owner is gone."""


class FormatError(ShmReplayError, ValueError):
    """A segment or file is foreign, damaged, or of a newer version."""


class WaitTimeoutError(ShmReplayError, TimeoutError):
    """A wait ran out of time.

    Attributes:
        rows_done: How many leading rows an add had dealt with. Only a lossless cursor stops one
            part-way.
    """

    rows_done = 0


class StorageError(ShmReplayError, OSError):
    """The operating system refused to create, open or write a segment or file."""


class NotFoundError(StorageError, FileNotFoundError):
    """There is no such segment, file or directory."""


class NameInUseError(StorageError, FileExistsError):
    """A segment of that name exists."""


class NoSpaceError(StorageError):
    """The memory or the disk is too small."""


class NoSlotError(ShmReplayError, OSError):
    """Every slot for a writer, a group, a lossless cursor, an updater or a publisher is taken."""


class WorkerError(ShmReplayError, RuntimeError):
    """A rollout worker was killed too often, or has failed.

    A worker's own exception is raised if it can be sent, and this is its cause, with the traceback.
    """


class MissingExtraError(ShmReplayError, ImportError):
    """A feature needs an optional package."""


class ShmReplayWarning(UserWarning):
    """The input was stored, but is probably not what was meant."""
