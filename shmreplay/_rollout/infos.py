"""Reading the pool's `info_keys`, and a buffer's extras, from infos."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._api.buffer import ReplayBuffer
from shmreplay._base.convert import as_array
from shmreplay._base.tree import flatten, nest, tree_leaves
from shmreplay._envs.adapter import Adapter
from shmreplay._envs.infos import as_dict, has_each_row, keys_in, row_of
from shmreplay._table.reading.lookup import read_columns
from shmreplay.errors import InputError


class InfoReader:
    """Reads `keys` from infos. Those that are extras of the buffer are taken at each step."""

    def __init__(self, buffer: ReplayBuffer, keys: Collection[str]) -> None:
        schema = buffer._schema
        templates = schema.template.get("extras", {})
        self.keys = keys
        self._reset_keys: set[str] = set()  # those that a reset's info has had
        self._templates = {name: part for name, part in templates.items() if name in keys}
        self._optional = {name for name, part in templates.items() if schema.is_rewritable(part)}
        #: Whether any extras come from the infos.
        self.has_extras = bool(self._templates)
        self.policy_may_give_extras = bool(templates)
        self.policy_must_give_extras = bool(templates.keys() - keys - self._optional)
        leaves = list(tree_leaves(self._templates))
        zeros = read_columns(buffer._store, np.array([-1]), leaves)[0]
        self._zeros = {leaf: column[0] for leaf, column in zip(leaves, zeros, strict=True)}

    def note_reset(self, adapter: Adapter, infos: Any) -> None:
        """For the infos that a `reset` has returned."""
        self._reset_keys |= keys_in(infos, self.keys)
        adapter.check_reset_keys(self._reset_keys)

    def of_step(self, info: Any, keys: Collection[str]) -> dict[str, Any]:
        """Those of the keys that it has.

        If the env has reset, `final_info` is the step's. The rest is the reset's, or a wrapper's.
        """
        if not keys:
            return {}
        if type(info) is not dict:
            info = as_dict(info)
        found = {key: info[key] for key in keys if key in info}
        if info.get("final_info") is None:
            return found
        final = as_dict(info["final_info"], "info.final_info")
        found = {key: value for key, value in found.items() if key not in self._reset_keys}
        return found | {key: final[key] for key in keys if key in final}

    def of_row(self, infos: Any, row: int, rows: int, keys: Collection[str]) -> dict[str, Any]:
        """The same, for one row of a vector env's infos."""
        return self.of_step(row_of(infos, row, rows, [*keys, "final_info"]), keys)

    def for_step(self, from_policy: Any, info: Any) -> dict[str, Any]:
        """The policy's extras, if any, along with those of the info."""
        found = self.of_step(info, self._templates)
        if missing := self._templates.keys() - found.keys() - self._optional:
            raise _missing(min(missing))
        return self._joined(from_policy, found)

    def for_rows(
        self, from_policy: Any, infos: Any, rows: int, resets: Callable[[], NDArray[np.bool_]]
    ) -> dict[str, Any]:
        """The same for a vector env. `resets` says which rows may be no steps, and need none."""
        found = {}
        for name, template in self._templates.items():
            if isinstance(template, int) and _is_whole_column(infos, name, rows):
                found[name] = infos[name]
            else:
                found[name] = self._row_by_row(name, infos, rows, resets)
        return self._joined(from_policy, found)

    def _row_by_row(
        self, name: str, infos: Any, rows: int, resets: Callable[[], NDArray[np.bool_]]
    ) -> Any:
        template = self._templates[name]
        values = [self.of_row(infos, row, rows, [name]) for row in range(rows)]
        absent = np.array([not value for value in values])
        if name not in self._optional and absent.any() and (absent & ~resets()).any():
            raise _missing(name)
        leaves = [dict(self._zeros) for _ in values]
        for row in np.flatnonzero(~absent):
            flatten(template, values[row][name], leaves[row], f"extras.{name}")
        columns: Any = {n: [row[n] for row in leaves] for n in tree_leaves(template)}
        return nest(template, columns)

    def _joined(self, from_policy: Any, found: dict[str, Any]) -> dict[str, Any]:
        if from_policy is None:
            return found
        from_policy = as_dict(from_policy, "extras")
        if twice := self._templates.keys() & from_policy.keys():
            raise InputError(
                f"extras.{min(twice)}: info_keys takes it from the info, so the policy must not"
            )
        return {**from_policy, **found}


def _is_whole_column(infos: Any, name: str, rows: int) -> bool:
    """Whether `infos[name]` has the value of every row's step."""
    if not isinstance(infos, dict) or "final_info" in infos:
        return False
    if not has_each_row(infos.get(name), rows):
        return False
    mask = infos.get(f"_{name}")
    return mask is None or (has_each_row(mask, rows) and bool(as_array(mask, name).all()))


def _missing(name: str) -> InputError:
    return InputError(
        f"extras.{name}: missing from a step's info. Have the env report it at every step, or make "
        "it rewritable, so that it is zeros where the env does not"
    )
