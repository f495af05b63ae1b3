"""Finds a form for each of several tensors such that a model runs on them.

A file does not say whether a column is wanted as float32 or int64, or as [batch] or [batch, 1].
Trying all combinations would take too long, so each failure is traced to the tensors behind it.
"""

from __future__ import annotations

import heapq
import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .errors import TraceError
from .probing import EXAMPLE_BATCH, batch_of

Choice = tuple[int, ...]  # The position of each tensor's form.

TRIALS_PER_TENSOR = 32


class Lineage(TorchFunctionMode):
    """Follows which of the given tensors each value is computed from."""

    def __init__(self, given: Sequence[Tensor]) -> None:
        super().__init__()
        self.calls = 0
        self.suspects: frozenset[int] = frozenset()  # Behind the latest call.
        # The tensors are held, so that no id is used again.
        self._known = {id(tensor): (tensor, frozenset([i])) for i, tensor in enumerate(given)}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        operands = [self._known[id(x)] for x in tree_leaves((args, kwargs)) if id(x) in self._known]
        sources = frozenset().union(*(sources for _, sources in operands))
        self.suspects = sources or self.suspects
        result = func(*args, **(kwargs or {}))
        if len(operands) == 2 and operands[0][1] != operands[1][1]:
            shapes = {tuple(getattr(x, "shape", ())) for x in (result, *dict(operands))}
            if shapes == {(EXAMPLE_BATCH,), (EXAMPLE_BATCH, 1), (EXAMPLE_BATCH, EXAMPLE_BATCH)}:
                raise TraceError(
                    "it pairs each sample with all others, as [batch, 1] + [batch] does"
                )
        for tensor in tree_leaves(result) if sources else ():
            if isinstance(tensor, Tensor):
                self._known[id(tensor)] = (tensor, sources)
        return result


def search(
    forms: Sequence[Sequence[Tensor]], run: Callable[[list[Tensor]], object]
) -> list[Tensor]:
    """`run` takes a batch of each. If none runs, raises the error of the one that got furthest."""
    start = (0,) * len(forms)
    serial = itertools.count(1)
    queue, seen = [(0, 0, start)], {start}
    failures: list[tuple[int, Exception]] = []
    while queue and len(failures) < TRIALS_PER_TENSOR * len(forms):
        choice = heapq.heappop(queue)[2]
        samples = [options[i] for options, i in zip(forms, choice, strict=True)]
        batches = list(map(batch_of, samples))
        lineage = Lineage(batches)
        try:
            with lineage, warnings.catch_warnings():
                warnings.filterwarnings("error", "Using a target size")
                run(batches)
            return samples
        except Exception as error:
            failures.append((lineage.calls, error))
        for changed in _changes(forms, choice, sorted(lineage.suspects or range(len(forms)))):
            if changed not in seen:
                seen.add(changed)
                heapq.heappush(queue, (-lineage.calls, next(serial), changed))
    raise max(failures, key=lambda failure: failure[0])[1]


def _changes(
    forms: Sequence[Sequence[Tensor]], choice: Choice, suspects: Sequence[int]
) -> Iterator[Choice]:
    """Tensors of one form change together first, as the columns of a torch.cat must."""
    alike = defaultdict(list)
    for i in suspects:
        alike[_kind(forms[i][choice[i]])].append(i)
    for group in [*alike.values(), *([i] for i in suspects)]:
        for wanted in map(_kind, forms[group[0]]):
            changed = list(choice)
            for i in group:
                kinds = list(map(_kind, forms[i]))
                changed[i] = kinds.index(wanted) if wanted in kinds else choice[i]
            yield tuple(changed)


def _kind(form: Tensor) -> object:
    return form.dtype, form.shape
