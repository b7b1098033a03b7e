"""The fields of a request or of a reply."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmreplay._base import limits
from shmreplay._base.tree import Batch
from shmreplay._table import descriptions
from shmreplay._table.descriptions import Description
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError


def describe(name: str, fields: Any) -> Description:
    return {"fields": descriptions.describe_fields(fields, name)}


class Form:
    def __init__(self, name: str, description: Description) -> None:
        self.name, self.schema = name, Schema(description)
        if self.schema.varying:
            path = self.schema.leaves[self.schema.varying[0]].path
            raise InputError(
                f"{name}.{path}: a channel's fields have a fixed size. Pad the values, and send "
                "their lengths in a second field"
            )
        if (size := self.schema.row_bytes) > limits.MAX_ROW_BYTES:
            raise InputError(f"{name}: a row takes {size:,} bytes; the limit is 1 GiB")

    def for_core(self) -> tuple[Batch, tuple[Any, ...]]:
        return self.schema.template, tuple((leaf.dtype, leaf.shape) for leaf in self.schema.leaves)

    def convert(self, value: Any, rows: int | None = None) -> tuple[Batch, int]:
        """The value as plain arrays, and its rows. By default its first field says how many."""
        leaves = self.schema.leaves
        try:
            given = self.schema.flatten([value])
            count = leaves[0].count_rows(given[0]) if rows is None else rows
            columns = [leaf.convert(one, count) for leaf, one in zip(leaves, given, strict=True)]
        except InputError as error:
            raise InputError(f"the {self.name} does not fit: {error}") from None
        return self.schema.nest(columns), count

    def no_rows(self) -> Batch:
        leaves = self.schema.leaves
        return self.schema.nest([np.empty((0, *leaf.shape), leaf.dtype) for leaf in leaves])

    def listed(self) -> list[dict[str, Any]]:
        return [
            {"path": f"{self.name}.{leaf.path}", "dtype": leaf.form[0], "shape": leaf.form[1]}
            for leaf in self.schema.leaves
        ]
