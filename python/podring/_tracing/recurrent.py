"""Stand-ins for recurrent layers, whose shapes an export would find by tracing every time step."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A process may have this package under two names, and an operator is defined only once.
NAMESPACE = __name__.replace(".", "_").strip("_")
SETTINGS = "bool has_biases, int num_layers, float dropout, bool train, bool bidirectional"
LAYERS = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def _results(x: Tensor, hx: Tensor | list[Tensor], *settings: Any) -> tuple[Tensor, ...]:
    states = [hx] if isinstance(hx, Tensor) else hx
    *_, bidirectional, batch_first = settings
    width = states[0].shape[-1] * (2 if bidirectional else 1)
    # Time comes first in memory, as in the real layer, which decides whether a view is possible.
    steps = x.transpose(0, 1) if batch_first else x
    output = x.new_empty(*steps.shape[:2], width)
    finals = (state.new_empty(state.shape) for state in states)
    return output.transpose(0, 1) if batch_first else output, *finals


for _layer in LAYERS:
    _state, _third = ("Tensor[]", ", Tensor") if _layer == "lstm" else ("Tensor", "")
    _schema = f"(Tensor input, {_state} hx, Tensor[] params, {SETTINGS}, bool batch_first)"
    torch.library.define(f"{NAMESPACE}::{_layer}", f"{_schema} -> (Tensor, Tensor{_third})")
    torch.library.register_fake(f"{NAMESPACE}::{_layer}", _results)

torch.library.define(
    f"{NAMESPACE}::packed_rnn",
    f"(Tensor input, Tensor lengths, Tensor[] hx, Tensor[] params, str kind, {SETTINGS})"
    " -> Tensor[]",
)
torch.library.register_fake(
    f"{NAMESPACE}::packed_rnn", lambda x, _, hx, *settings: list(_results(x, hx, *settings, True))
)

REAL_NAMES = {f"{NAMESPACE}::{layer}": f"aten::{layer}.input" for layer in LAYERS}
REAL_NAMES[f"{NAMESPACE}::packed_rnn"] = "podring::packed_rnn"

_lengths: list[Tensor] = []


@contextlib.contextmanager
def with_lengths(lengths: Tensor) -> Iterator[None]:
    """A layer that is exported meanwhile stops at these. Any other run is only for its shapes."""
    _lengths.append(lengths)
    try:
        yield
    finally:
        _lengths.pop()


class RecurrentStandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        # The form for a packed sequence has its weights one place later.
        if name in LAYERS and func is getattr(torch, name) and isinstance(args[3], bool):
            stand_ins = getattr(torch.ops, NAMESPACE)
            if not _lengths:
                return getattr(stand_ins, name)(*args)
            x, hx, params, *settings, _ = args
            states = [hx] if isinstance(hx, Tensor) else list(hx)
            return tuple(stand_ins.packed_rnn(x, _lengths[-1], states, params, name, *settings))
        return func(*args, **(kwargs or {}))
