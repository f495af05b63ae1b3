"""Records what a module holds, to tell what running it has changed, and to undo that."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

CONTAINERS = (dict, list, set, deque)
SCALARS = (bool, int, float, complex, str, bytes, torch.device, torch.Size)
# What every module has, such as its mode and its tables of parameters and hooks.
BOOKKEEPING = frozenset(vars(nn.Module()))
ABSENT = object()
MOST_COPIED_WEIGHTS = 1 << 14


@dataclass(frozen=True, eq=False)
class Slot:
    """A place where a module keeps a parameter, a buffer or any other attribute."""

    name: str  # From the root, as in "encoder.steps".
    table: dict[str, Any]
    key: str
    saved: bool  # Whether the state_dict has it.

    def get(self) -> Any:
        return self.table.get(self.key, ABSENT)


def slots_of(root: nn.Module) -> Iterator[Slot]:
    for path, module in root.named_modules():
        tables: list[dict[str, Any]] = [module._parameters, module._buffers, vars(module)]
        for table in tables:
            for key in sorted(table.keys() - BOOKKEEPING):
                saved = table is not vars(module) and key not in module._non_persistent_buffers_set
                yield Slot(f"{path}.{key}".lstrip("."), table, key, saved)


def contents_of(container: Any) -> list[Any]:
    """A dictionary's keys and values alternate."""
    if isinstance(container, dict):
        return [part for item in container.items() for part in item]
    return list(container)


def refill(container: Any, contents: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(dict(zip(contents[::2], contents[1::2], strict=True)))
    elif isinstance(container, set):
        container.update(contents)
    else:
        container.extend(contents)


def is_large_weight(tensor: Tensor) -> bool:
    """Copying these for each trial would take seconds, and a model that changes one is refused."""
    is_weight = isinstance(tensor, nn.Parameter) and tensor.requires_grad
    return is_weight and tensor.numel() > MOST_COPIED_WEIGHTS


def frozen(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A copy for `same` to compare. Objects other than tensors and containers are not copied."""
    if isinstance(value, Tensor):
        return value if is_lazy(value) or is_large_weight(value) else value.detach().clone()
    if id(value) in within or not isinstance(value, (tuple, *CONTAINERS)):
        return value
    return [frozen(item, (*within, id(value))) for item in contents_of(value)]


def same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if (a.shape, a.dtype, a.layout) != (b.shape, b.dtype, b.layout):
            return False
        a, b = a.to_dense(), b.to_dense()
        return torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    return type(a) is type(b) and isinstance(a, SCALARS) and a == b


class Snapshot:
    """The attributes of a module and of its descendants, with the contents of tensors."""

    def __init__(self, root: nn.Module, *, large_weights: bool) -> None:
        self._large_weights = large_weights
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._tensors: dict[int, tuple[Tensor, Tensor, Tensor, bool]] = {}
        self._hooks: list[tuple[Tensor, str, set[int]]] = []
        # A lazy module keeps the sizes and weights that its first run gives it.
        self._lazy: list[Any] = []
        self._modes = {module: module.training for module in root.modules()}
        for module in root.modules():
            if any(
                map(is_lazy, [*module.parameters(recurse=False), *module.buffers(recurse=False)])
            ):
                self._lazy.append(module)
            else:
                self._record(vars(module))

    def restore(self) -> None:
        for container, contents in self._containers.values():
            if list(map(id, contents_of(container))) != list(map(id, contents)):
                refill(container, contents)
        for tensor, data, values, requires_grad in self._tensors.values():
            tensor.data = data
            if values is not tensor and not same(data, values):
                data.copy_(values)
            if tensor.requires_grad != requires_grad:
                tensor.detach_().requires_grad_(requires_grad)
        for tensor, kind, known in self._hooks:
            hooks = getattr(tensor, kind) or {}
            for key in hooks.keys() - known:
                del hooks[key]
        for module, mode in self._modes.items():
            module.training = mode
        for module in self._lazy:
            if hasattr(module, "reset_running_stats"):
                module.reset_running_stats()

    def _record(self, value: Any) -> None:
        if id(value) in self._containers or id(value) in self._tensors:
            return
        if isinstance(value, Tensor) and value.grad_fn is None:
            values = frozen(value.detach() if self._large_weights else value)
            self._tensors[id(value)] = (value, value.data, values, value.requires_grad)
            for kind in ("_backward_hooks", "_post_accumulate_grad_hooks"):
                self._hooks.append((value, kind, set(getattr(value, kind) or ())))
        elif isinstance(value, (tuple, *CONTAINERS)):
            if not isinstance(value, tuple):
                self._containers[id(value)] = (value, contents_of(value))
            for item in contents_of(value):
                self._record(item)


@contextlib.contextmanager
def preserved(module: nn.Module, *, large_weights: bool = False) -> Iterator[None]:
    """Afterwards the module and torch's random state are as they were.

    The values of large weights are restored only if that is asked for.
    """
    snapshot = Snapshot(module, large_weights=large_weights)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        snapshot.restore()
