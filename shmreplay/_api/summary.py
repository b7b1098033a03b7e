"""What a notebook shows for a buffer or a table. It reads counters, and no rows."""

from __future__ import annotations

import html

from shmreplay._table.store import Store

_MOST_FIELDS = 20
_SETTINGS = ("alpha", "frame_stack", "rank", "max_times_sampled", "rewritable", "compress")


def as_html(store: Store) -> str | None:
    """None for a closed handle, which the notebook then shows by its repr."""
    if store.ring.closed:
        return None
    layout, counters = store.layout, store.ring.counters()
    facts = [
        f"{counters['held']:,} of {layout.capacity:,} rows",
        f"{store.segment.header.size / 2**20:,.1f} MiB",
        f"{counters['added']:,} added",
        f"{counters['sampled']:,} sampled",
    ]
    settings = layout.settings()
    facts += [f"{k}={settings[k]!r}" for k in _SETTINGS if settings.get(k) not in (None, [])]
    if not layout.rule.keeps_order:
        facts.append(f"eviction={layout.eviction!r}")
    if layout.limiter:
        facts.append(repr(layout.limiter))
    leaves = store.schema.leaves
    rows = [_row("th", "field", "dtype", "shape")]
    for leaf in leaves[:_MOST_FIELDS]:
        rows.append(_row("td", leaf.path, leaf.form[0], tuple(leaf.form[1])))
    if len(leaves) > _MOST_FIELDS:
        rows.append(_row("td", f"and {len(leaves) - _MOST_FIELDS} more", "", ""))
    title = f"<b>{store.schema.KIND}</b> <code>{html.escape(store.segment.name)}</code>"
    return f"<div>{title}<br>{html.escape(', '.join(facts))}<table>{''.join(rows)}</table></div>"


def _row(tag: str, *cells: object) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(str(cell))}</{tag}>' for cell in cells)}</tr>"
