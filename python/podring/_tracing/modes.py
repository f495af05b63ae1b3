"""Spares the export of evaluation, which is slow, where it is training without dropout."""

from __future__ import annotations

import copy
from typing import Any

from torch import Size, Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

from .graph import Json
from .objective import Objective
from .probing import in_mode
from .snapshot import preserved


def _is_plain(value: object) -> bool:
    """Whether its repr says all. Any other argument must be the same object in both passes."""
    if isinstance(value, slice):
        return all(map(_is_plain, (value.start, value.stop, value.step)))
    return value is None or type(value) in (bool, int, float, str, Size)


class _Recorder(TorchFunctionMode):
    """Lists calls in a form that is equal for two passes which compute the same."""

    def __init__(self, inputs: tuple[Tensor, ...]) -> None:
        self.calls: list[object] = []
        self.dropouts: list[bool] = []  # Whether each was active.
        self._places = {id(tensor): place for place, tensor in enumerate(inputs)}
        self._alive: list[object] = []  # So that no id is used again.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = dict(kwargs or {})
        if func is nn.functional.dropout:
            self.dropouts.append(named.pop("training"))
        self.calls.append((func, self.describe((args, named))))
        result = func(*args, **(kwargs or {}))
        # An idle dropout returns its input, which may be read again.
        if func is nn.functional.dropout and not named["inplace"]:
            result = result.clone()
        for tensor in tree_flatten(result)[0]:
            self._alive.append(tensor)
            self._places[id(tensor)] = -len(self._alive)
        return result

    def describe(self, values: object) -> object:
        leaves, structure = tree_flatten(values)
        self._alive += leaves
        return structure, [
            repr(leaf) if _is_plain(leaf) else self._places.get(id(leaf), hex(id(leaf)))
            for leaf in leaves
        ]


def without_dropout(
    training: Json, objective: Objective, inputs: tuple[Tensor, ...]
) -> Json | None:
    """The function of evaluation, if a pass in each mode shows that nothing else differs."""
    passes = []
    for mode in (True, False):
        copies = tuple(tensor.clone() for tensor in inputs)
        recorder = _Recorder(copies)
        with in_mode(objective.model, training=mode), preserved(objective):
            with recorder:
                outputs = objective(*copies)
            recorder.calls.append(recorder.describe(outputs))
        passes.append(recorder)
    active, idle = passes
    if active.calls != idle.calls or not all(active.dropouts) or any(idle.dropouts):
        return None
    evaluation = copy.deepcopy(training)
    dropouts = [c for c in evaluation["calls"] if c["op"] in ("aten::dropout", "aten::dropout_")]
    for call in dropouts:
        call["arguments"][2] = {"flag": False}
    return evaluation if len(dropouts) == len(active.dropouts) else None
