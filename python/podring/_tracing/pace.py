"""Decides whether a learning-rate scheduler steps after each batch or after each epoch."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from torch.optim import lr_scheduler

from .errors import TraceError

# No usual recipe counts more epochs than these in a warm-up, or in any other phase. A job with more
# epochs raises both limits.
LONGEST_WARMUP = 10
LONGEST_PHASE = 500
PROBED_STEPS = 5_000
LENGTHS = ("T_max", "T_0", "total_iters", "step_size", "milestones", "_milestones")


def parts_of(scheduler: Any) -> Iterator[Any]:
    """The scheduler, and those within a SequentialLR or a ChainedScheduler."""
    yield scheduler
    for part in getattr(scheduler, "_schedulers", ()):
        yield from parts_of(part)


def decide_pace(scheduler: Any, rates: Iterable[float], said: object, epochs: int) -> str:
    """`said` is the user's scheduler_step_freq, and `rates` are the scheduler's, step by step."""
    if said not in (None, "batch", "epoch"):
        raise TraceError(f'scheduler_step_freq is {said!r}; make it "batch" or "epoch"')
    if said is not None:
        return str(said)
    for part in parts_of(scheduler):
        # PyTorch's manual has these two step after each batch. But one cycle may count epochs.
        if isinstance(part, lr_scheduler.CyclicLR) or (
            isinstance(part, lr_scheduler.OneCycleLR) and part.total_steps > epochs + 1
        ):
            return "batch"
    if sign := long_setting(scheduler, epochs) or slow_change(scheduler, rates, epochs):
        raise TraceError(
            f"{sign}, so it seems to count batches and not the job's {epochs} "
            f'epoch{"s" * (epochs != 1)}; set scheduler_step_freq = "batch", or else "epoch"'
        )
    return "epoch"


def long_setting(scheduler: Any, epochs: int) -> str | None:
    for part, name in itertools.product(parts_of(scheduler), LENGTHS):
        value = getattr(part, name, 0)
        length = min(value, default=0) if isinstance(value, Iterable) else value
        if isinstance(length, (int, float)) and length > max(LONGEST_PHASE, 4 * epochs):
            return f"{type(part).__name__} has {name.lstrip('_')}={length}"
    return None


def slow_change(scheduler: Any, rates: Iterable[float], epochs: int) -> str | None:
    """For a scheduler whose lengths are hidden in a function, as LambdaLR's are."""
    name = type(scheduler).__name__
    rates = iter(rates)
    longest = max(LONGEST_WARMUP, epochs // 2)
    seen = list(itertools.islice(rates, longest + 2))
    if len(seen) == longest + 2 and all(a < b for a, b in itertools.pairwise(seen)):
        return f"{name} is still warming up after {longest + 1} steps"
    if seen and not any(seen[:epochs]):
        return f"{name} would keep the learning rate at 0"
    if not any(
        isinstance(part, lr_scheduler.LambdaLR) or not type(part).__module__.startswith("torch.")
        for part in parts_of(scheduler)
    ):
        return None
    longest = max(LONGEST_PHASE, 4 * epochs)
    probed = itertools.islice(itertools.chain(seen, rates), PROBED_STEPS)
    slow = f"{name} hardly changes the learning rate in its first {longest} steps"
    peak, step, falling = 0.0, 0, False
    for step, (before, rate) in enumerate(itertools.pairwise(probed), 1):
        peak, falling = max(peak, before), rate < before
        if rate <= peak / 2 or (step > LONGEST_WARMUP and abs(rate - before) > before / 20):
            return slow if step > longest else None
    return slow if falling and step > longest else None
