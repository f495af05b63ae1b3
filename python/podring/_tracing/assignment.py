"""Turns assignments to buffers into writes in place, which are all that an export records."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .errors import TraceError
from .snapshot import slots_of

DATA: Any = vars(torch._C.TensorBase)["data"]


class DataAccess(TorchFunctionMode):
    """Notices `tensor.data = ...`. It can also rewrite all uses of .data in terms of detach()."""

    def __init__(self, *, rewrite: bool) -> None:
        super().__init__()
        self._rewrite = rewrite
        self.assigned = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        uses_data = getattr(func, "__self__", None) is DATA
        assigns = uses_data and func.__name__ == "__set__"
        self.assigned |= assigns
        if not (uses_data and self._rewrite):
            return func(*args, **(kwargs or {}))
        if not assigns:
            return args[0].detach()
        old, new = args
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise TraceError("forward gives a tensor's .data another shape or type; keep both")
        old.detach().copy_(new.detach())
        return None


@contextlib.contextmanager
def assigning_in_place(objective: nn.Module, buffers: Sequence[str]) -> Iterator[None]:
    """Meanwhile each pass ends by copying what it assigned to these buffers into the originals."""
    forward = objective.forward

    @functools.wraps(forward)
    def rewritten(*inputs: Tensor) -> Any:
        originals = {slot: slot.get() for slot in slots_of(objective) if slot.name in buffers}
        # The pass gets copies, since its backward pass may need the values that it read.
        copies = {slot: original.clone() for slot, original in originals.items()}
        for slot, copy in copies.items():
            slot.table[slot.key] = copy
        versions = {slot: copy._version for slot, copy in copies.items()}
        with DataAccess(rewrite=True):
            outputs = forward(*inputs)
        for slot, original in originals.items():
            if slot.get() is not copies[slot] or slot.get()._version != versions[slot]:
                original.copy_(slot.get().detach())
            slot.table[slot.key] = original
        return outputs

    vars(objective)["forward"] = rewritten
    try:
        yield
    finally:
        del vars(objective)["forward"]
