"""What a step's `info` says, in the forms in which single and vector envs give it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.convert import as_array
from shmreplay._base.tree import flatten, nest, tree_leaves
from shmreplay._replay import env_facts
from shmreplay._table.reading.lookup import read_columns
from shmreplay.errors import InputError


def _row_of(columns: Mapping[Any, Any], row: int, keys: Collection[Any]) -> dict[str, Any]:
    """Gymnasium marks the rows that have `key` in `_key`."""
    values = {}
    for key in keys:
        if key in columns and (f"_{key}" not in columns or columns[f"_{key}"][row]):
            if isinstance(column := columns[key], Mapping):
                masks = {f"_{inner}" for inner in column}
                values[key] = _row_of(column, row, [k for k in column if k not in masks])
            else:
                per_row = isinstance(column, (list, tuple)) or getattr(column, "ndim", False)
                values[key] = column[row] if per_row else column
    return values


def widening(envs: Any) -> Callable[..., Any]:
    """A stand-in for the `_add_info` of Gymnasium's vector envs.

    That gives a column the type of its first value, so after a 1 it would store 0.5 as 0.
    """

    def add_info(columns: dict[str, Any], info: dict[str, Any], row: int) -> Any:
        for key in columns.keys() & info.keys():
            column, value = columns[key], info[key]
            if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
                wanted = np.promote_types(column.dtype, as_array(value, key).dtype)
                columns[key] = column.astype(
                    wanted if wanted.kind in "biuf" else object, copy=False
                )
        return type(envs)._add_info(envs, columns, info, row)

    return add_info


class InfoReader:
    """Reads `keys` from infos. Those that are extras of the buffer are taken at each step."""

    def __init__(self, buffer: ReplayBuffer, keys: Collection[str]) -> None:
        self.keys, self._of_resets, schema = keys, set[str](), buffer._schema
        templates = schema.template.get("extras", {})
        self._templates = {name: part for name, part in templates.items() if name in keys}
        self._optional = {name for name, part in templates.items() if schema.is_rewritable(part)}
        #: Whether a policy may give extras of its own, and whether it must.
        self.others = bool(templates), bool(templates.keys() - keys - self._optional)
        leaves = list(tree_leaves(self._templates))
        zeros = read_columns(buffer._store, np.array([-1]), leaves)[0]
        self._zeros = {leaf: column[0] for leaf, column in zip(leaves, zeros, strict=True)}

    def __bool__(self) -> bool:
        return bool(self._templates)

    def note_reset(self, envs: Any, infos: Any) -> None:
        """For the infos that a `reset` has returned."""
        for info in infos if isinstance(infos, (list, tuple)) else [infos]:
            self._of_resets.update(key for key in self.keys if key in (info or ()))
        if (
            self._of_resets
            and env_facts.comes_from(envs, "supersuit")
            and env_facts.is_vector(envs)
        ):
            raise InputError(
                f"infos: SuperSuit overwrites {sorted(self._of_resets)} of each last step with "
                "those of the reset. Use the ParallelEnv itself"
            )

    def of_step(self, info: Any, keys: Collection[str]) -> dict[str, Any]:
        """Those of the keys that it has.

        If the env has reset, `final_info` is the step's. The rest is the reset's, or a wrapper's.
        """
        found = {key: info[key] for key in keys if key in info}
        if (final := info.get("final_info")) is None:
            return found
        found = {key: value for key, value in found.items() if key not in self._of_resets}
        return found | {key: final[key] for key in keys if key in final}

    def of_row(self, infos: Any, row: int, keys: Collection[str]) -> dict[str, Any]:
        """The same, for one row of a vector env's infos."""
        listed = isinstance(infos, (list, tuple))
        return self.of_step(
            infos[row] if listed else _row_of(infos, row, [*keys, "final_info"]), keys
        )

    def for_step(self, others: Any, info: Any) -> dict[str, Any]:
        """The policy's extras, if any, along with those of the info."""
        found = self.of_step(info, self._templates)
        for name in self._templates.keys() - found.keys() - self._optional:
            raise _missing(name)
        return self._joined(others, found)

    def for_rows(
        self, others: Any, infos: Any, rows: int, resets: Callable[[], NDArray[np.bool_]]
    ) -> dict[str, Any]:
        """The same for a vector env. `resets` says which rows may be no steps, and need none."""
        found, plain = {}, isinstance(infos, Mapping) and "final_info" not in infos
        for name, template in self._templates.items():
            if (
                plain
                and isinstance(template, int)
                and name in infos
                and (f"_{name}" not in infos or as_array(infos[f"_{name}"], name).all())
            ):
                found[name] = infos[name]
                continue
            values = [self.of_row(infos, row, [name]) for row in range(rows)]
            absent = np.array([not value for value in values])
            if name not in self._optional and absent.any() and (absent & ~resets()).any():
                raise _missing(name)
            leaves = [dict(self._zeros) for _ in values]
            for row in np.flatnonzero(~absent):
                flatten(template, values[row][name], leaves[row], f"extras.{name}")
            columns: Any = {n: [row[n] for row in leaves] for n in tree_leaves(template)}
            found[name] = nest(template, columns)
        return self._joined(others, found)

    def _joined(self, others: Any, found: dict[str, Any]) -> dict[str, Any]:
        for name in self._templates.keys() & (others or ()):
            raise InputError(
                f"extras.{name}: info_keys takes it from the info, so the policy must not"
            )
        return {**(others or {}), **found}


def _missing(name: str) -> InputError:
    return InputError(
        f"extras.{name}: missing from a step's info. Have the env report it at every step, or make "
        "it rewritable, so that it is zeros where the env does not"
    )
