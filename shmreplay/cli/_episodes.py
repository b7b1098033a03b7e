"""`episodes`."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from shmreplay import ReplayBuffer, Table
from shmreplay._base import checks
from shmreplay.cli import _text
from shmreplay.errors import InputError
from shmreplay.typing import Batch

ORDERS = ("age", "length", "return")


def chosen(buffer: ReplayBuffer | Table, sort: str, reverse: bool, limit: int | None) -> Batch:
    """The oldest, the longest or the best come first."""
    if limit is not None:
        checks.integer("--limit", limit, 0)
    episodes = buffer.list_episodes()
    if sort == "age":
        keys = episodes["ids"]
    elif sort == "length":
        keys = -episodes["length"]
    elif "total_reward" in episodes:
        totals = episodes["total_reward"]
        keys = -totals.sum(tuple(range(1, totals.ndim)))
    else:
        raise InputError("--sort return is refused for a table, whose rows have no reward")
    order = np.argsort(-keys if reverse else keys, kind="stable")[:limit]
    return {key: column[order] for key, column in episodes.items()}


def entries(episodes: Batch) -> list[dict[str, Any]]:
    keys = ["id" if key == "ids" else key for key in episodes]
    columns = (column.tolist() for column in episodes.values())
    return [dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True)]


def as_json(episodes: Batch) -> str:
    """JSON has no NaN and no infinity, so such a return is null."""
    if "total_reward" in episodes:
        totals = episodes["total_reward"]
        episodes = episodes | {
            "total_reward": np.where(np.isfinite(totals), totals, np.array(None))
        }
    return json.dumps(entries(episodes), indent=2)


def render(episodes: Batch) -> str:
    if not len(episodes["ids"]):
        return "no episodes"
    has_returns = "total_reward" in episodes
    rows: list[list[object]] = [["ID", "LENGTH", "RETURN", "START", "END"]]
    for episode in entries(episodes):
        total = ", ".join(f"{each:,.6g}" for each in np.ravel(episode.get("total_reward", [])))
        start = "held" if episode["from_start"] else "lost"
        rows.append([episode["id"], f"{episode['length']:,}", total, start, _ending(episode)])
    if not has_returns:
        rows = [row[:2] + row[3:] for row in rows]
    return _text.table(rows)


def _ending(episode: dict[str, Any]) -> str:
    for way in ("terminated", "truncated", "ended"):
        if episode.get(way):
            return way
    return "none"
