"""Stand-ins for recurrent layers, whose shapes an export would find by tracing every time step."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# A process may have this package under two names, and an operator is defined only once.
NAMESPACE = __name__.replace(".", "_").strip("_")
SETTINGS = (
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, "
    "bool bidirectional, bool batch_first"
)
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
    _schema = f"(Tensor input, {_state} hx, {SETTINGS}) -> (Tensor, Tensor{_third})"
    torch.library.define(f"{NAMESPACE}::{_layer}", _schema)
    torch.library.register_fake(f"{NAMESPACE}::{_layer}", _results)

REAL_NAMES = {f"{NAMESPACE}::{layer}": f"aten::{layer}.input" for layer in LAYERS}


class RecurrentStandIns(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        # The form for a packed sequence has its weights one place later.
        if name in LAYERS and func is getattr(torch, name) and isinstance(args[3], bool):
            func = getattr(getattr(torch.ops, NAMESPACE), name)
        return func(*args, **(kwargs or {}))
