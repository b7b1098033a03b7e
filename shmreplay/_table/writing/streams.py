"""The keys by which callers name their streams."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from shmreplay.errors import InputError


def _by_value(key: Any) -> Hashable:
    """A tensor hashes by identity, so like an array of no axes it stands for its value."""
    if isinstance(key, (tuple, frozenset)):
        return (tuple if isinstance(key, tuple) else frozenset)(map(_by_value, key))
    plain: Hashable = key.tolist() if hasattr(key, "tolist") else key
    return plain


def stream_key(key: Any, name: str = "stream") -> Hashable:
    if isinstance(key, (range, Iterator)):  # they are hashable, but are meant as several keys
        raise InputError(f"{name}: expected one key, got {key!r}")
    plain = _by_value(key)
    try:
        hash(plain)
    except TypeError:
        raise InputError(f"{name}: expected a hashable key, got {key!r}") from None
    return plain


def stream_keys(stream: Any, streams: Any, rows: int) -> list[Hashable]:
    """One key for all rows, or with `streams` one for each."""
    if streams is None:
        return [stream_key(stream)]
    if stream is not None:
        raise InputError("pass stream= for all rows, or streams= with a key for each; not both")
    keys = streams.tolist() if hasattr(streams, "tolist") else streams
    if isinstance(keys, (str, bytes, set, frozenset, Mapping)) or not isinstance(keys, Iterable):
        raise InputError(f"streams: expected a list with a key for each row, got {streams!r}")
    keys = [stream_key(key, "streams") for key in keys]
    if len(keys) != rows:
        raise InputError(f"streams: expected {rows} keys, one for each row, got {len(keys)}")
    return keys
