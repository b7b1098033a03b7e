"""Arrow columns, and the values in them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmreplay._base import optional, ragged
from shmreplay._base.convert import Leaf
from shmreplay._base.tree import branches
from shmreplay._base.varying import VaryingLeaf
from shmreplay._replay.schema import StepSchema
from shmreplay._table.schema import Schema
from shmreplay.errors import InputError

#: Our keys, and the names that RLlib's offline reader has for them.
COLUMN_NAMES = {
    "obs": "obs",
    "action": "actions",
    "reward": "rewards",
    "next_obs": "new_obs",
    "terminated": "terminateds",
    "truncated": "truncateds",
}
METADATA_KEY = b"shmreplay"
VERSION = 2  # the newest


def pyarrow(module: str = "") -> Any:
    return optional.require(f"pyarrow{module}", "parquet")


def column_templates(schema: Schema) -> dict[str, Any]:
    """Each column's name, and its part of the schema. Extras are columns of their own."""
    if not isinstance(schema, StepSchema):
        return dict(schema.template)
    columns = {name: schema.template[key] for key, name in COLUMN_NAMES.items()}
    for name, template in schema.template.get("extras", {}).items():
        if name in columns or name in ("eps_id", "t"):
            raise InputError(f"extras.{name}: a recording has a column of that name; rename it")
        columns[name] = template
    return columns


def place_names(schema: Schema) -> tuple[str, str]:
    """The columns for a row's episode and its place in it. They make way for a table's fields."""
    prefix = ""
    while schema.template.keys() & {f"{prefix}eps_id", f"{prefix}t"}:
        prefix += "_"
    return f"{prefix}eps_id", f"{prefix}t"


def named_branches(template: Any) -> list[tuple[str, Any]]:
    return [(str(key), branch) for key, branch in branches(template)]


def fields_by_path(fields: Any) -> dict[str, Any]:
    """A file's columns, and the parts of its structs under names with dots or slashes."""
    found = {field.name: field for field in fields}
    for field in fields:
        if pyarrow().types.is_struct(field.type):
            for path, part in fields_by_path(field.type).items():
                found.setdefault(f"{field.name}.{path}", part)
                found.setdefault(f"{field.name}/{path}", part)
    return found


def column_at(table: Any, path: str) -> Any:
    """For a path of `fields_by_path`."""
    if path in table.schema.names:
        return table.column(path)
    for field in table.schema:
        inner = path[len(field.name) + 1 :]
        is_above = path.startswith((f"{field.name}.", f"{field.name}/"))
        if (
            is_above
            and pyarrow().types.is_struct(field.type)
            and inner in fields_by_path(field.type)
        ):
            parts, names = table.column(field.name).flatten(), [part.name for part in field.type]
            return column_at(pyarrow().record_batch(parts, names), inner)
    raise KeyError(path)


def part_at(array: Any, keys: Sequence[Any], path: str) -> Any:
    for key in keys:
        (array,) = _parts({key: 0}, unwrap(array, path), path)
    return array


def is_scalar(field: Any) -> bool:
    types = pyarrow().types
    return not types.is_nested(getattr(field.type, "storage_type", field.type))


def is_list(array: Any) -> bool:
    types = pyarrow().types
    kinds = types.is_list, types.is_large_list, types.is_fixed_size_list
    return any(is_kind(array.type) for is_kind in kinds)


def unwrap(array: Any, path: str, floats: bool = False) -> Any:
    """The plain storage of a column with no missing value.

    pandas writes NaN as null. So where the field holds `floats`, a missing number is NaN.
    """
    pa = pyarrow()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if floats and pa.types.is_null(array.type):  # nothing but NaN, which left pandas no type
        array = array.cast(pa.float64())
    if array.null_count and not (floats and pa.types.is_floating(array.type)):
        raise InputError(f"column {path!r}: {array.null_count} values are missing")
    return array


def plain_values(array: Any) -> NDArray[Any]:
    """For a column of single values that is only looked at. Missing ones are None or NaN."""
    if isinstance(array, pyarrow().ExtensionArray):
        array = array.storage
    if pyarrow().types.is_dictionary(array.type):
        array = array.dictionary_decode()
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return values


def _is_text(array: Any) -> bool:
    types = pyarrow().types
    kinds = types.is_binary, types.is_large_binary, types.is_string, types.is_large_string
    return any(is_kind(array.type) for is_kind in kinds)


def list_lengths(array: Any) -> NDArray[np.int64]:
    return np.asarray(pyarrow(".compute").list_value_length(array), np.int64)


def from_arrow(template: Any, array: Any, leaves: Sequence[Leaf], into: Any, path: str) -> None:
    """Set `into[number]` for each leaf, from tensors or from lists, flat or nested."""
    pa = pyarrow()
    floats = isinstance(template, int) and leaves[template].dtype.kind == "f"
    tensor, array = array.type, unwrap(array, path, floats)
    if isinstance(template, int) and isinstance(leaf := leaves[template], VaryingLeaf):
        into[template] = _varying(leaf, array, path)
        return
    if _is_text(array):
        raise InputError(
            f"column {path!r} holds {array.type}, not numbers. RLlib pickles the columns that it "
            "compresses, and shmreplay never unpickles: record with output_compress_columns=[]"
        )
    if not isinstance(template, int):
        for (key, branch), part in zip(
            named_branches(template), _parts(template, array, path), strict=True
        ):
            from_arrow(branch, part, leaves, into, f"{path}.{key}")
        return
    leaf, rows, shape = leaves[template], len(array), []
    while is_list(array):
        shape.append(_one_length(array, path))
        array = unwrap(array.flatten(), path, floats)
    flat = shape == [math.prod(leaf.shape)] or not rows
    values = array.to_numpy(zero_copy_only=False).reshape(rows, *(leaf.shape if flat else shape))
    if isinstance(tensor, pa.FixedShapeTensorType):
        values = values.reshape(rows, *tensor.shape).transpose(0, *_axes(tensor, leaf, path))
    into[template] = Leaf((f"column {path!r}",), leaf.dtype, leaf.shape).convert(values, rows)


def _varying(leaf: VaryingLeaf, array: Any, path: str) -> NDArray[Any]:
    if leaf.kind != "ragged":
        named = VaryingLeaf((f"column {path!r}",), leaf.dtype, (), leaf.kind)
        return named.convert(array.to_pylist(), len(array))
    if not is_list(array):
        raise InputError(f"column {path!r}: expected a list for each row, got {array.type}")
    elements, lengths = [np.zeros((0, *leaf.shape), leaf.dtype)], list_lengths(array)
    if lengths.any():  # or else pandas has lost the elements' type
        from_arrow(0, array.flatten(), [Leaf(leaf.keys, leaf.dtype, leaf.shape)], elements, path)
    return ragged.objects(ragged.RaggedArray(elements[0], ragged.offsets_of(lengths)))


def _axes(tensor: Any, leaf: Leaf, path: str) -> list[int]:
    """Arrow's format gives a permutation one way round, and pyarrow writes it the other way."""
    given = tensor.permutation or range(len(tensor.shape))
    readings = {tuple(given), tuple(np.argsort(given).tolist())}
    fitting = [axes for axes in readings if tuple(tensor.shape[a] for a in axes) == leaf.shape]
    if len(fitting) > 1:
        raise InputError(
            f"column {path!r}: its permutation {given} can be read in two ways; write it from a "
            "C-contiguous array"
        )
    axes = fitting[0] if fitting else given
    return [1 + axis for axis in axes]


def _one_length(array: Any, path: str) -> int:
    lengths = np.unique(list_lengths(array))
    if len(lengths) > 1:
        raise InputError(f"column {path!r}: expected lists of one length, got {lengths[:8]}")
    return int(lengths.sum())


def _parts(template: Any, array: Any, path: str) -> list[Any]:
    """The fields of a struct. Ray writes a tuple of numbers as a list."""
    keys = [key for key, _ in named_branches(template)]
    if isinstance(template, tuple) and is_list(array) and _one_length(array, path) == len(keys):
        return [pyarrow(".compute").list_element(array, n) for n in range(len(keys))]
    names = [field.name for field in array.type] if pyarrow().types.is_struct(array.type) else []
    for key in keys:
        if key not in names:
            raise InputError(f"column {path!r}: expected a struct with {key!r}, got {array.type}")
    return [array.field(key) for key in keys]
