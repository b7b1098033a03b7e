"""Tables and sizes for the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def size(nbytes: float) -> str:
    for unit in ("KiB", "MiB", "GiB"):
        nbytes /= 1024
        if nbytes < 1024 or unit == "GiB":
            break
    return f"{nbytes:,.1f} {unit}"


def table(rows: Iterable[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def groups(stats: dict[str, dict[str, int]]) -> list[str]:
    """Their table, if there are any."""
    keys = ["taken", "behind", "missed"]
    if any("unacknowledged" in group for group in stats.values()):
        keys.append("unacknowledged")
    rows = [
        (
            name,
            *(f"{group[key]:,}" if key in group else "-" for key in keys),
            "yes" if group["lossless"] else "no",
        )
        for name, group in stats.items()
    ]
    return [table([("GROUP", *map(str.upper, keys), "LOSSLESS"), *rows])] if rows else []
