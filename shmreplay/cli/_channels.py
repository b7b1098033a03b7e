"""`top`'s screen for a channel."""

from __future__ import annotations

from typing import Any

from shmreplay import Channel
from shmreplay.cli import _text


def render(channel: Channel, before: dict[str, Any], stats: dict[str, Any], seconds: float) -> str:
    calls, rows, batches = (stats[key] - before[key] for key in ("calls", "rows", "batches"))
    earlier = {slot["slot"]: slot for slot in before["slots"] if slot["role"] == "server"}
    lines: list[tuple[object, ...]] = [("PID", "ROLE", "SLOT", "ROWS/S", "STATE")]
    for slot in stats["slots"]:
        if slot["role"] == "server":
            served = slot["rows"] - earlier.get(slot["slot"], slot)["rows"]
            rate, state = f"{served / seconds:,.0f}", "running" if served else "idle"
        else:
            rate, state = "-", "waiting for a reply" if slot["waiting"] else "between calls"
        lines.append((slot["pid"], slot["role"], slot["slot"], rate, state))
    batch = f"{rows / batches:,.1f}" if batches else "-"
    return (
        f"{channel.name}  {_text.size(channel.nbytes)}\n"
        f"calls {calls / seconds:,.0f}/s  rows {rows / seconds:,.0f}/s  rows in a batch {batch}  "
        f"failed calls {stats['failed_calls']:,}\n"
        f"servers {stats['servers']}  clients {stats['clients']} of {channel.max_clients}  "
        f"waiting {stats['waiting']}\n\n"
    ) + _text.table(lines)
