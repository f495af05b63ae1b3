"""Runs a learning-rate scheduler ahead of training, and records what it sets."""

from __future__ import annotations

import copy
from typing import Any

import torch

from .errors import TraceError, quietly
from .graph import Json


def base_rate(group: Json) -> float:
    return float(group["initial_lr" if "initial_lr" in group else "lr"])


def schedule_tables(scheduler: Any, epochs: int, first_epoch: int) -> list[Json]:
    """Each group's rate and momentum in each epoch, found by running a copy of the scheduler."""
    if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
        raise TraceError("podring cannot honour ReduceLROnPlateau")
    shared = {id(p): p for group in scheduler.optimizer.param_groups for p in group["params"]}
    scheduler = copy.deepcopy(scheduler, shared)
    groups = scheduler.optimizer.param_groups
    tables: list[Json] = [{"rate_factors": [], "momenta": []} for _ in groups]
    with quietly():
        for epoch in range(first_epoch + epochs):
            if epoch > 0:
                scheduler.step()
            for table, group in zip(tables, groups, strict=True):
                table["rate_factors"].append(float(group["lr"]) / (base_rate(group) or 1))
                table["momenta"].append(group.get("betas", [group.get("momentum", 0)])[0])
    for table in tables:
        cycles = len(set(table["momenta"])) > 1
        table["rate_factors"] = table["rate_factors"][first_epoch:]
        table["momenta"] = table["momenta"][first_epoch:] if cycles else []
    return tables
