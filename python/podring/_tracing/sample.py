"""Finds the form in which a model takes its input."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from .errors import TraceError, describe
from .labels import CLASS, Labels
from .objective import Objective
from .probing import EXAMPLE_BATCH, first_that_runs, try_out


def fitting_sample(model: nn.Module, shape: Sequence[int], labels: Labels) -> Tensor:
    """A sample in the first usual form that the model takes: image, rows, flat or tokens."""
    takes_target = Objective(model, None).takes_target
    flat = (math.prod(shape),)
    forms = (
        [flat] if flat[0] == shape[0] else [tuple(shape), tuple(n for n in shape if n != 1), flat]
    )
    examples: list[tuple[Tensor, ...]] = []
    for dtype, dims in itertools.product((torch.float32, torch.int64), forms):
        sample = torch.zeros(dims, dtype=dtype)
        targets = (CLASS, sample, torch.zeros(1), *labels.forms(dims, None))
        examples += [(sample, target) for target in targets] if takes_target else [(sample,)]

    def run(example: tuple[Tensor, ...]) -> None:
        output = try_out(model, model, *example)
        if isinstance(output, Tensor) and output.dim() > 0 and len(output) != EXAMPLE_BATCH:
            raise TraceError(f"it turns a batch of {EXAMPLE_BATCH} into {list(output.shape)}")

    try:
        return first_that_runs(examples, run)[0]
    except Exception as error:
        raise TraceError(
            f"the model does not run on samples of shape {'x'.join(map(str, shape))} "
            f"({describe(error)}); change the model, or else pass --shape or --label-column"
        ) from error
