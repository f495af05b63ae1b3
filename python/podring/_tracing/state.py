"""Finds the state that a forward pass hands to later ones.

An exported graph carries only the tensors of the state_dict from one step to the next. Other state,
such as a step counter in a Python attribute, would stay as it was in tracing, so it is refused.
"""

from __future__ import annotations

import random
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from .assignment import DataAccess
from .errors import TraceError
from .objective import Objective
from .refusals import backward_nodes
from .snapshot import Slot, frozen, preserved, same, slots_of

MODES = (True, False)  # Training, then evaluation.


@dataclass(frozen=True)
class Pass:
    """What one forward pass leaves."""

    results: list[Any]  # Its outputs, and the tensors of the state_dict.
    hidden: dict[str, Any]  # All other attributes, by name.


class Tally:
    """Stands in for a counter or a log. It can be added to and printed, but never read."""

    def _itself(self, *_: object) -> Tally:
        return self

    def _unreadable(self, *_: object) -> bool:
        raise TypeError("a tally was read")

    __add__ = __radd__ = __sub__ = __getitem__ = __setitem__ = append = extend = _itself
    __bool__ = __eq__ = __ne__ = __iter__ = __contains__ = _unreadable


class Prober:
    """Runs the objective on noise."""

    def __init__(self, objective: Objective, inputs: Sequence[Tensor]) -> None:
        self._objective = objective
        self._model = objective.model
        count = len(objective.signature.inputs)
        self._batches = [
            [noise_like(batch, 2 * i + seed) for i, batch in enumerate(inputs[:count])]
            + list(inputs[count:])
            for seed in (0, 1)
        ]

    def slots(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in slots_of(self._objective)}

    def hidden(self) -> dict[str, Any]:
        return {name: frozen(slot.get()) for name, slot in self.slots().items() if not slot.saved}

    def saved(self) -> list[Any]:
        return [frozen(slot.get()) for slot in self.slots().values() if slot.saved]

    def trial(self) -> AbstractContextManager[None]:
        return preserved(self._objective)

    def forward(self, training: bool, batch: int = 0) -> dict[str, Tensor]:
        self._model.train(training)
        torch.default_generator.manual_seed(batch)
        outputs: dict[str, Tensor] = self._objective(*(x.clone() for x in self._batches[batch]))
        return outputs

    def run(self, training: bool) -> Pass:
        return Pass([frozen(self.forward(training)), self.saved()], self.hidden())

    def take_earlier_step(self, training: bool) -> None:
        """Runs another batch on other weights, and then undoes all but the hidden state."""
        saved = [(slot, slot.get()) for slot in self.slots().values() if slot.saved]
        tensors = {tensor: tensor.data for _, tensor in saved if isinstance(tensor, Tensor)}
        for tensor, data in tensors.items():
            tensor.data = data * 0.5 if tensor.requires_grad else data.clone()
        self.forward(training, batch=1)
        for slot, tensor in saved:
            slot.table[slot.key] = tensor
        for tensor, data in tensors.items():
            tensor.data = data


def noise_like(batch: Tensor, seed: int) -> Tensor:
    noise = torch.rand(batch.shape, generator=torch.Generator().manual_seed(seed))
    return (noise if batch.is_floating_point() else 2 * noise).to(batch.dtype)


def differing(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    return [name for name in a | b if name not in a or name not in b or not same(a[name], b[name])]


def spoken(name: str) -> str:
    return repr(name.removeprefix("model."))


def draws_so_far() -> dict[str, object]:
    states: dict[str, object] = {"Python's random": random.getstate()}
    if "numpy.random" in sys.modules:
        _, key, *position = sys.modules["numpy.random"].get_state()
        states["numpy.random"] = (key.tobytes(), position)
    return states


def _copy(value: Any) -> Any:
    return frozen(value.detach() if isinstance(value, Tensor) else value)


def refuse_weights_that_follow_the_mode(model: nn.Module) -> None:
    """Such as LoRA layers that merge their weights in eval(). One set of weights serves both."""
    if all(type(module).train is nn.Module.train for module in model.modules()):
        return
    before = {slot.name: _copy(slot.get()) for slot in slots_of(model) if slot.saved}
    for training in MODES:
        with preserved(model, large_weights=True):
            model.train(training)
            after = {slot.name: slot.get() for slot in slots_of(model) if slot.saved}
            for name in differing(before, after):
                raise TraceError(f"train() or eval() changes {name!r}; make them set only the mode")


def first_passes(prober: Prober) -> dict[bool, Pass]:
    """One in each mode. Refuses a model that would not give the same again."""
    passes = {}
    for training in MODES:
        draws = draws_so_far()
        with prober.trial(), DataAccess(rewrite=False) as access:
            passes[training] = prober.run(training)
        for source, state in draws.items():
            if draws_so_far()[source] != state:
                raise TraceError(
                    f"forward draws from {source}, and tracing would keep one draw for all steps; "
                    "use torch.rand, with torch.where in place of an `if`"
                )
        for rewrite in (False, True) if access.assigned else (False,):
            with prober.trial(), DataAccess(rewrite=rewrite):
                if same(prober.run(training).results, passes[training].results):
                    continue
            raise TraceError(
                "forward assigns to the .data of a shared tensor; assign to the buffer itself"
                if rewrite
                else "forward gives other results each time, from a generator or state outside its "
                "modules; use torch.rand, and keep state in a float32 buffer (register_buffer)"
            )
    return passes


def only_tallies(prober: Prober, name: str, first: dict[bool, Pass]) -> bool:
    """Whether no pass reads the attribute, other than to add to it."""
    for training in MODES:
        try:
            with prober.trial():
                slot = prober.slots()[name]
                slot.table[slot.key] = Tally()
                if not same(prober.run(training).results, first[training].results):
                    return False
        except Exception:
            return False
    return True


def refuse_hidden_state(prober: Prober, first: dict[bool, Pass]) -> None:
    """A cache, or a value kept for later inspection, makes no difference and is let through."""
    initial = prober.hidden()
    for earlier in MODES:
        changed = differing(initial, first[earlier].hidden)
        for training in MODES if changed else ():
            with prober.trial():
                prober.take_earlier_step(earlier)
                later = prober.run(training)
            # A counter may matter only after many steps, so equal results do not clear it.
            growing = differing(first[training].hidden, later.hidden) if earlier == training else []
            read = [name for name in growing if not only_tallies(prober, name, first)]
            if read or not same(later.results, first[training].results):
                read = read or [name for name in changed if not only_tallies(prober, name, first)]
                raise TraceError(
                    f"forward changes {spoken((read or changed)[0])} and later steps depend on it, "
                    "but it is not in the state_dict; make it a persistent float32 buffer "
                    "(register_buffer), and use torch.where in place of an `if` on it"
                )


def reassigned_buffers(prober: Prober) -> list[str]:
    """Those of the state_dict that forward replaces, as in `self.mean = 0.9 * self.mean + x`."""
    names = set()
    for training in MODES:
        with prober.trial():
            before = {name: slot.get() for name, slot in prober.slots().items() if slot.saved}
            prober.forward(training)
            after = {name: slot.get() for name, slot in prober.slots().items() if slot.saved}
            replaced = [name for name in after if after[name] is not before.get(name)]
            for name in replaced:
                old, new = before.get(name), after[name]
                if fault := replacement_fault(old, new, list(before.values())):
                    raise TraceError(f"forward replaces {spoken(name)}, {fault}")
            if attached := {after[n].grad_fn: n for n in replaced if after[n].grad_fn and training}:
                for node in attached.keys() & set(backward_nodes(prober.forward(training))):
                    raise TraceError(
                        f"forward replaces {spoken(attached[node])} by a tensor with a gradient, "
                        "which would tie each step's backward pass to the last; detach() it"
                    )
            names.update(replaced)
    return sorted(names)


def replacement_fault(old: Any, new: Any, tensors: list[Any]) -> str | None:
    if isinstance(old, nn.Parameter) or isinstance(new, nn.Parameter):
        return "which is a parameter; create parameters in __init__, and leave them in place"
    if old is None or new is None or (old.shape, old.dtype) != (new.shape, new.dtype):
        return "and its shape or type with it; register the buffer with those that it will have"
    if sum(tensor is old for tensor in tensors) > 1:
        return "which shares its tensor with another buffer; give each its own"
    return None


def examine_state(objective: Objective, inputs: Sequence[Tensor]) -> list[str]:
    """Refuses state that a trace cannot carry, and returns the buffers that forward reassigns."""
    refuse_weights_that_follow_the_mode(objective.model)
    prober = Prober(objective, inputs)
    reassigned = reassigned_buffers(prober)
    refuse_hidden_state(prober, first_passes(prober))
    return reassigned
