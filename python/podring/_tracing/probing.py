"""Runs a model on example batches, and leaves it as it was."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .snapshot import preserved

T = TypeVar("T")

EXAMPLE_BATCH = 7  # Odd, so that a model with a batch size written into it fails at once.


@contextlib.contextmanager
def in_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    """Afterwards the model and torch's random state are as they were."""
    with preserved(model):
        model.train(training)
        yield


def batch_of(sample: Tensor) -> Tensor:
    return sample.expand(EXAMPLE_BATCH, *sample.shape).clone()


class CallCounter(TorchFunctionMode):
    """Tells how far a model has got."""

    calls = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += 1
        return func(*args, **(kwargs or {}))


def first_that_runs(candidates: Sequence[T], run: Callable[[T], object]) -> T:
    """If none does, raises the error of the one that got furthest, which was likely meant."""
    failures = []
    for candidate in candidates:
        counter = CallCounter()
        try:
            with counter, warnings.catch_warnings():
                # A loss that broadcasts its target runs, but compares the wrong numbers.
                warnings.filterwarnings("error", "Using a target size")
                run(candidate)
            return candidate
        except Exception as error:
            failures.append((counter.calls, error))
    raise max(failures, key=operator.itemgetter(0))[1]


def try_out(objective: nn.Module, *batches: Tensor) -> Any:
    with preserved(objective):
        objective.get_submodule("model").train()
        return objective(*batches)
