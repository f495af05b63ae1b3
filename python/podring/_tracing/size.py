"""Refuses a model that cannot fit, before its weights are drawn."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from .errors import TraceError
from .optimizer import optimizers_in

# Drawing this many takes under a second.
LARGE_WEIGHTS = 1 << 26


class _Large(BaseException):
    """No handler of the user's is to catch it."""


def created_if_fits(create: Callable[..., Any], most_weights: int, executor_bytes: int) -> Any:
    """`create(name, *arguments)` calls a creator. A large model's is called three times."""
    states = random.getstate(), torch.get_rng_state()
    counted = 0

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        nonlocal counted
        counted += 0 if isinstance(parameter, nn.UninitializedParameter) else parameter.numel()
        if counted > LARGE_WEIGHTS:
            raise _Large

    try:
        with register_module_parameter_registration_hook(count):
            return create("model")
    except _Large:
        pass
    except RuntimeError as error:
        if "allocate" not in str(error):
            raise
    _refuse_oversized(create, most_weights, executor_bytes)
    random.setstate(states[0])
    torch.set_rng_state(states[1])
    return create("model")


def _refuse_oversized(create: Callable[..., Any], most_weights: int, executor_bytes: int) -> None:
    weights = moments = 0
    # A creator that needs real values cannot run on the meta device. The executors then judge.
    with contextlib.suppress(Exception), torch.device("meta"):
        model = create("model")
        weights = sum(parameter.numel() for parameter in model.parameters())
        for optimizer in optimizers_in(create("optimizer", model)):
            for group in optimizer.param_groups:
                each = 2 if "betas" in group else ("eps" in group) + bool(group.get("momentum"))
                moments += each * sum(parameter.numel() for parameter in group["params"])
    if weights > most_weights:
        raise TraceError(
            f"the model has {weights} weights, past the limit of {most_weights}; give its "
            "embeddings fewer rows, as hash_buckets in a --schema allows"
        )
    if 0 < executor_bytes < 4 * (weights + moments):
        raise TraceError(
            f"the model's {weights} weights and its optimizer need {(weights + moments) >> 18} MiB "
            f"on an executor that has {executor_bytes >> 20} MiB; raise --executor-memory, or "
            "make the model smaller"
        )
