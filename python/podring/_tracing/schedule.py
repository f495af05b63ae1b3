"""Runs a learning-rate scheduler ahead of training, and records what it sets."""

from __future__ import annotations

import contextlib
import copy
import itertools
import math
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.optim import lr_scheduler

from .errors import TraceError, quietly
from .graph import Json
from .pace import decide_pace

# How far a scheduler is followed while the job's length is unknown.
DEFAULT_STEPS = 50_000
# A curve is this close to each value, as a share of that value or of a hundredth of the largest.
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Span:
    """The part of a schedule that a job covers."""

    epochs: int
    steps: int | None  # At least as many as the job has. None if that is not known yet.
    first_epoch: int  # How many earlier jobs have trained.
    first_step: int
    # Whether the optimizer and the scheduler have taken those steps themselves.
    is_live: bool = False
    # A curve is fitted this many steps at a time, so that it does not depend on where jobs end.
    block: int = 1000


def settings_ahead(scheduler: Any) -> Iterator[list[Json]]:
    """The parameter groups of a copy of the scheduler, after 0, 1, 2 and more of its steps."""
    shared = {id(p): p for group in scheduler.optimizer.param_groups for p in group["params"]}
    scheduler = copy.deepcopy(scheduler, shared)
    while True:
        yield scheduler.optimizer.param_groups
        scheduler.step()


def rates_ahead(scheduler: Any) -> Iterator[float]:
    """Summed over the groups. They end where the scheduler fails, as OneCycleLR does at its end."""
    with contextlib.suppress(Exception):
        for groups in settings_ahead(scheduler):
            yield sum(float(group["lr"]) for group in groups)


def steps_per_batch(scheduler: Any, step_freq: object, epochs: int) -> bool:
    with quietly():
        return decide_pace(scheduler, rates_ahead(scheduler), step_freq, epochs) == "batch"


def unscheduled(group: Json) -> Json:
    """The settings that podring cannot change during a job."""
    fixed = {key: group.get(key) for key in ("weight_decay", "eps", "alpha", "nesterov")}
    return fixed | {"betas[1]": group.get("betas", (0, 0))[1]}


def follow(scheduler: Any, first: int, count: int) -> list[tuple[array[float], array[float]]]:
    """Each group's rates and momenta. There are fewer if the scheduler ends before."""
    fixed = [unscheduled(group) for group in scheduler.optimizer.param_groups]
    tables = [(array("d"), array("d")) for _ in fixed]
    try:
        for groups in itertools.islice(settings_ahead(scheduler), first, first + count):
            for (rates, momenta), group, was in zip(tables, groups, fixed, strict=True):
                if (now := unscheduled(group)) != was:
                    key = next(key for key in was if now[key] != was[key])
                    raise TraceError(f"podring cannot honour a scheduler that changes {key}")
                rates.append(float(group["lr"]))
                momenta.append(group["betas"][0] if "betas" in group else group.get("momentum", 0))
    except TraceError:
        raise
    except Exception:
        # The driver refuses a job that goes past the end.
        if not tables[0][0]:
            raise
    return tables


def curve(values: Sequence[float], ends: bool, block: int, first: int) -> Json:
    """Of the values from step `first` on."""
    steps = [
        start + step
        for start in range(0, len(values), block)
        for step in corners(values[start : start + block])
    ]
    return {
        "points": [{"step": first + step, "value": values[step]} for step in steps],
        "ends": ends,
    }


def corners(values: Sequence[float]) -> list[int]:
    """Few steps such that the straight lines between them pass all the values."""
    floor = max(map(abs, values)) / 100
    steps = [0]
    low, high = -math.inf, math.inf  # The slopes from the last point that pass all values since.
    for step in range(1, len(values)):
        if not low <= (values[step] - values[steps[-1]]) / (step - steps[-1]) <= high:
            steps.append(step - 1)
            low, high = -math.inf, math.inf
        rise, run = values[step] - values[steps[-1]], step - steps[-1]
        slack = TOLERANCE * max(abs(values[step]), floor)
        low, high = max(low, (rise - slack) / run), min(high, (rise + slack) / run)
    if len(values) > 1:
        steps.append(len(values) - 1)
    return steps


def plateau_of(scheduler: Any) -> Json:
    return {
        "maximizes": scheduler.mode == "max",
        "factor": scheduler.factor,
        "patience": scheduler.patience,
        "threshold": scheduler.threshold,
        "absolute_threshold": scheduler.threshold_mode == "abs",
        "cooldown": scheduler.cooldown,
        "least_rate": scheduler.min_lrs[0],
        "least_change": scheduler.eps,
    }


def scheduled_groups(
    scheduler: Any, optimizer: Any, step_freq: object, span: Span
) -> list[tuple[float, Json]]:
    """For each group, its base rate and the tables of a ParameterGroup."""
    if id(getattr(scheduler, "optimizer", None)) != id(optimizer):
        raise TraceError(f"the {type(scheduler).__name__} is no scheduler of the model's optimizer")
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        if type(scheduler) is not lr_scheduler.ReduceLROnPlateau or step_freq == "batch":
            raise TraceError("ReduceLROnPlateau is honoured only as it is, and after each epoch")
        return [
            (float(group["lr"]), {} if least == scheduler.min_lrs[0] else {"least_rate": least})
            for group, least in zip(optimizer.param_groups, scheduler.min_lrs, strict=True)
        ]
    per_batch = steps_per_batch(scheduler, step_freq, span.first_epoch + span.epochs)
    before = 0 if span.is_live else span.first_step % span.block
    steps = math.ceil((before + (span.steps or DEFAULT_STEPS)) / span.block) * span.block
    first, count = (
        (span.first_step - before, steps) if per_batch else (span.first_epoch, span.epochs)
    )
    with quietly():
        tables = follow(scheduler, 0 if span.is_live else first, count)
    groups = []
    for group, (rates, momenta) in zip(optimizer.param_groups, tables, strict=True):
        # A linear decay may fall below 0 after its end.
        del rates[next((i for i, rate in enumerate(rates) if not rate >= 0), len(rates)) :]
        if not rates:
            raise TraceError("the scheduler sets a negative learning rate")
        # Some warm-ups want an optimizer whose own rate is 0.
        base = float(group.get("initial_lr", group["lr"])) or max(rates) or 1.0
        factors = array("d", (rate / base for rate in rates))
        own = group["betas"][0] if "betas" in group else group.get("momentum", 0)
        ends = len(rates) < steps
        fields: Json = (
            {"rate_curve": curve(factors, ends, span.block, -before)}
            if per_batch
            else {"rate_factors": list(factors)}
        )
        if any(momentum != own for momentum in momenta):
            fields |= (
                {"momentum_curve": curve(momenta, ends, span.block, -before)}
                if per_batch
                else {"momenta": list(momenta)}
            )
        groups.append((base, fields))
    return groups
