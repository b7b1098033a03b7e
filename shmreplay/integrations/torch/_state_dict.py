"""Loading shared weights into a module.

For an ordinary module the weights are copied once, straight into its tensors. Any other module has
its own ideas about loading, so it gets new tensors through its `load_state_dict`.
"""

from __future__ import annotations

import collections
import functools
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shmreplay import SharedWeights
from shmreplay._base import checks, optional
from shmreplay._base.tree import nest, tree_leaves
from shmreplay._base.weight_values import WeightLeaf, dtype_name
from shmreplay.errors import InputError
from shmreplay.integrations.torch._names import matches

if TYPE_CHECKING:
    import torch
else:
    torch = optional.require("torch", "torch")

_STATE_METHODS = (
    "state_dict",
    "load_state_dict",
    "_save_to_state_dict",
    "_load_from_state_dict",
    "get_extra_state",
)
# These override loading only to read what very old versions of PyTorch saved.
_ORDINARY_OVERRIDES = {"torch.nn.modules.batchnorm", "torch.nn.modules.instancenorm"}


class _MismatchError(InputError, RuntimeError):
    """It is a RuntimeError too, since that is what `load_state_dict` raises."""


@dataclass
class _Loaded:
    """What is known of a module and the weights that it last pulled from."""

    weights: weakref.ref[SharedWeights]
    strict: bool
    version: int = 0
    own_names: tuple[str, ...] | None = None
    names: tuple[str, ...] = ()  # the module's name for each published one


_loaded: weakref.WeakKeyDictionary[torch.nn.Module, _Loaded] = weakref.WeakKeyDictionary()


def pull_state_dict(
    weights: SharedWeights, module: torch.nn.Module, *, strict: bool = True
) -> bool:
    """Load the newest shared weights into a PyTorch module.

    In the learner, publish them with `weights.publish(module.state_dict())`. Either side may be
    wrapped by `torch.compile` or `DistributedDataParallel`.

    Args:
        weights: A `SharedWeights` with the names and shapes of the module's state dict.
        module: The module, which is changed in place.
        strict: With False, the module may have further keys, which keep their values. That suits
            an adapter such as LoRA, which is published without its base model.

    Returns:
        True if the weights were loaded. False, without any copying, if this function has already
        loaded the newest version into this module.

    Raises:
        InputError: The module lacks a published key, has another shape for one, or with `strict`
            has a key that was not published.
    """
    newest = weights._newest_for_reader()
    loaded = _loaded.get(module)
    if loaded is None or loaded.weights() is not weights or loaded.strict is not strict:
        loaded = _loaded[module] = _Loaded(weakref.ref(weights), checks.flag("strict", strict))
    if loaded.version == newest:
        return False
    loaded.version = 0  # in case the copy is interrupted
    state = module.state_dict(keep_vars=True)
    is_ordinary = _is_ordinary(module)
    if loaded.own_names != tuple(state):
        loaded.names = _match_names(weights, state, strict, is_ordinary)
        loaded.own_names = tuple(state)
    targets = [state.get(name) for name in loaded.names]
    leaves = weights._layout.leaves
    is_flat = len(leaves) == len(targets)
    if is_ordinary and is_flat and all(map(_takes_directly, leaves, targets)):
        loaded.version = weights._copy_into(targets, None)
    else:
        loaded.version = _load_new_tensors(weights, module, state, loaded, is_ordinary)
    return True


def _is_ordinary(module: torch.nn.Module) -> bool:
    """Whether its state dict holds its own tensors, and loading does nothing but fill them."""
    for part in module.modules():
        kind: type = type(part)
        if not _has_ordinary_methods(kind) or part._state_dict_hooks:
            return False
        if part._load_state_dict_pre_hooks or part._load_state_dict_post_hooks:
            return False
    return True


@functools.lru_cache(1024)
def _has_ordinary_methods(kind: type) -> bool:
    for name in _STATE_METHODS:
        method = getattr(kind, name)
        is_overridden = method is not getattr(torch.nn.Module, name)
        if is_overridden and getattr(method, "__module__", None) not in _ORDINARY_OVERRIDES:
            return False
    return True


def _takes_directly(leaf: WeightLeaf, target: Any) -> bool:
    if type(target) not in (torch.nn.Parameter, torch.Tensor) or not target.is_cpu:
        return False
    if target.layout is not torch.strided or target.shape != leaf.shape:
        return False
    return dtype_name(target.dtype) == leaf.name


def _match_names(
    weights: SharedWeights, state: dict[str, Any], strict: bool, is_ordinary: bool
) -> tuple[str, ...]:
    published = [str(key) for key in weights._layout.template]
    attempts = list(matches(published, list(state)))
    for names in attempts:
        if None not in names and not (strict and _unpublished(state, names)):
            return tuple(map(str, names))
    if not is_ordinary:  # its hooks may rename keys
        return tuple(published)
    closest = min(attempts, key=lambda names: names.count(None))
    lacking = [key for key, name in zip(published, closest, strict=True) if name is None]
    raise _mismatch(lacking, _unpublished(state, closest))


def _unpublished(own: Any, names: Any) -> list[str]:
    """A batch norm's count may be left out, as `load_state_dict` allows."""
    given = set(names)
    return [name for name in own if name not in given and not name.endswith("num_batches_tracked")]


def _mismatch(lacking: list[str], unpublished: list[str]) -> _MismatchError:
    if lacking:
        return _MismatchError(f"the module lacks the published {_some(lacking)}")
    return _MismatchError(
        f"the weights lack the module's {_some(unpublished)}. To leave such keys as they are, pass "
        "strict=False"
    )


def _some(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:5]))
    return listed if len(names) <= 5 else f"{listed} and {len(names) - 5} more"


def _load_new_tensors(
    weights: SharedWeights,
    module: torch.nn.Module,
    state: dict[str, Any],
    loaded: _Loaded,
    is_ordinary: bool,
) -> int:
    layout = weights._layout
    branches = dict(zip(loaded.names, layout.template.values(), strict=True))
    values = [_empty_tensor(leaf) for leaf in layout.leaves]
    version = weights._copy_into(values, None)
    for name, branch in branches.items():
        if name.endswith("_extra_state"):  # the module gets these as they are, and not copied
            for number in tree_leaves(branch):
                values[number] = _as_published(layout.leaves[number], values[number])
    given: Any = collections.OrderedDict(nest(branches, values))
    given._metadata = getattr(state, "_metadata", None)  # or layers take it for an old version's
    if is_ordinary:
        _check_shapes(given, state)
    try:
        result = module.load_state_dict(given, strict=False)
    except RuntimeError as error:
        raise _MismatchError(str(error)) from error
    unpublished = _unpublished(result.missing_keys, ()) if loaded.strict else []
    if result.unexpected_keys or unpublished:
        raise _mismatch(result.unexpected_keys, unpublished)
    return version


def _empty_tensor(leaf: WeightLeaf) -> torch.Tensor:
    dtype = getattr(torch, leaf.name, None)
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"{leaf.path}: this PyTorch has no {leaf.name}")
    return torch.empty(leaf.shape, dtype=dtype, device="cpu")


def _as_published(leaf: WeightLeaf, tensor: torch.Tensor) -> Any:
    if leaf.origin == "tensor":
        return tensor
    if leaf.origin == "other" or leaf.is_bits:
        raise InputError(
            f"{leaf.path}: this extra state would not arrive as what it was. Have get_extra_state "
            "return tensors, arrays or numbers, or a dict of these"
        )
    if leaf.origin == "array":
        return tensor.numpy()
    if leaf.origin == "scalar":
        return tensor.numpy()[()]
    if leaf.origin == "tuple":
        return tuple(tensor.tolist())
    return tensor.tolist()  # a list, or a single number


def _check_shapes(given: dict[str, Any], state: dict[str, Any]) -> None:
    """Before anything is loaded, since `load_state_dict` would load the rest."""
    for name, value in given.items():
        if isinstance(value, dict):
            raise _MismatchError(f"{name}: the module has a tensor, but a dict was published")
        own = tuple(state[name].shape)
        if value.shape != own and (value.shape, own) != ((1,), ()):
            raise _MismatchError(
                f"{name}: the module has the shape {own}, but {tuple(value.shape)} was published"
            )
