"""A digest of Python objects that changes whenever what they compute may have changed.

It covers their attributes, and the user's own code with the globals and closures that it names.
Installed libraries count only by name. Equal objects may differ in it, which costs only time.
"""

import functools
import hashlib
import os
import pickle
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from podring._tracing.labels import CLASS, WHOLE_NUMBER

LIBRARY_FOLDERS = ("site-packages", "dist-packages")
# A constructor's work shows in the attributes, and the rest are Python's own.
IDLE_MEMBERS = {"__init__", "__dict__", "__weakref__", "__doc__", "__annotations__", "_abc_impl"}
IDLE_MEMBERS |= {"__slotnames__", "__firstlineno__"}


def fingerprint(value: object, stand_ins: Mapping[int, object] | None = None) -> bytes:
    """`stand_ins` has what counts in place of some objects, by their ids."""
    hasher = _Hasher({id(CLASS): "class", id(WHOLE_NUMBER): "whole number", **(stand_ins or {})})
    try:
        hasher.dump(value)
    except Exception:
        return os.urandom(32)
    return hasher.digest.digest()


def fingerprint_of_model(model: nn.Module, loss: object) -> bytes:
    """The values in the state_dict do not count."""
    stand_ins = {
        id(tensor): (name, None if nn.parameter.is_lazy(tensor) else _form_of(tensor))
        for name, tensor in model.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor)
    }
    return fingerprint((model, loss, torch.get_default_dtype()), stand_ins)


def _form_of(tensor: Tensor) -> object:
    return tuple(tensor.shape), str(tensor.dtype), tensor.requires_grad


@functools.cache
def _is_library(module_name: str) -> bool:
    if module_name.partition(".")[0] == "podring":
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None:
        return module_name.partition(".")[0] in {*sys.stdlib_module_names, "torch"}
    parts = Path(file).parts
    return file.startswith(sysconfig.get_path("stdlib")) or any(f in parts for f in LIBRARY_FOLDERS)


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


def _named_in(namespace: Mapping[str, Any], names: list[str], seen: set[int]) -> dict[str, Any]:
    """A module of the user's counts by those of its attributes that the code names too."""
    found = {name: namespace[name] for name in names if name in namespace}
    for name, value in found.items():
        is_own = isinstance(value, types.ModuleType) and not _is_library(value.__name__)
        if is_own and id(value) not in seen:
            found[name] = _named_in(vars(value), names, seen | {id(value)})
    return found


def _parts_of_function(function: types.FunctionType) -> object:
    cells = function.__closure__ or ()
    if _is_library(function.__globals__.get("__name__", "")):
        return function.__code__.co_qualname, function.__code__.co_filename, cells
    codes = list(_codes_in(function.__code__))
    names = sorted({name for code in codes for name in code.co_names})
    # A module may be imported within the function.
    imported = {n: sys.modules[n] for n in names if n in sys.modules and not _is_library(n)}
    used = [_named_in(namespace, names, set()) for namespace in (imported, function.__globals__)]
    return function.__code__, used, cells, function.__defaults__, function.__kwdefaults__


def _contents_of(cell: types.CellType) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


class _Hasher(pickle.Pickler):
    """Pickle walks containers and cycles. What it writes is hashed, and never loaded."""

    def __init__(self, stand_ins: Mapping[int, object]) -> None:
        self.digest = hashlib.sha256()
        self._stand_ins = stand_ins
        super().__init__(self, protocol=5, buffer_callback=lambda data: self.write(data.raw()))

    def write(self, data: Any) -> None:
        self.digest.update(data)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ in ("builtins", "collections"):
            return NotImplemented
        if (parts := self._parts_of(value)) is not None:
            # As a state, the parts may refer to the value itself.
            return dict, (), (type(value).__name__, parts)
        try:
            value.__reduce_ex__(5)
        except Exception:
            return dict, (), id(value)
        return NotImplemented

    def _parts_of(self, value: Any) -> object:
        """None for what pickle covers."""
        if id(value) in self._stand_ins:
            return self._stand_ins[id(value)]
        if isinstance(value, Tensor):
            dense = value.detach().to_dense().cpu().contiguous()
            return _form_of(value), dense.reshape(-1).view(torch.uint8).numpy()
        if isinstance(value, type):
            if _is_library(value.__module__):
                return value.__module__, value.__qualname__
            return value.__bases__, {k: v for k, v in vars(value).items() if k not in IDLE_MEMBERS}
        if hasattr(type(value), "fingerprint_parts"):
            return (value.fingerprint_parts(),)
        if isinstance(value, nn.Module):
            return type(value), {k: v for k, v in vars(value).items() if k != "training"}
        if isinstance(value, types.FunctionType):
            return _parts_of_function(value)
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, types.CellType):
            return _contents_of(value)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, staticmethod | classmethod | functools.cached_property | property):
            return [getattr(value, name, None) for name in ("__func__", "func", "fget")]
        if isinstance(value, weakref.ref):
            return (value(),)
        return None
