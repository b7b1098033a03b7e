"""Tables and replay buffers by the name of their kind, for code that makes either one."""

from __future__ import annotations

from typing import Any

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._api.table import Table
from shmreplay._replay.schema import StepSchema
from shmreplay._table.layout import Layout
from shmreplay._table.schema import Schema

KINDS: dict[str, type[Table | ReplayBuffer]] = {"Table": Table, "ReplayBuffer": ReplayBuffer}


def attach(kind: str, name: str, directory: str) -> Any:
    """A handle whose adds fail once the shard's owner is gone, since nobody would see them."""
    table = KINDS[kind].attach(name, directory=directory)
    table._store.needs_owner = True
    return table


def layout_of(description: dict[str, Any]) -> Layout:
    kind = Table if "fields" in description["schema"] else ReplayBuffer
    return kind._LAYOUT.from_description(description)


def kind_for(row: tuple[Any, ...]) -> str:
    """From a table's fields, or two spaces. It refuses what neither kind can hold."""
    return (Schema.from_fields(*row) if len(row) == 1 else StepSchema.from_spaces(*row)).KIND


def arguments_for(layout: Layout) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Those of the constructor, for a further shard like this."""
    schema, options = layout.schema, layout.settings() | {"limiter": layout.limiter}
    if not isinstance(schema, StepSchema):
        return (options.pop("capacity"), schema.fields), options
    options |= {"extras": schema.extras, "reward_shape": schema.reward_shape}
    return (options.pop("capacity"), schema.observation_space, schema.action_space), options
