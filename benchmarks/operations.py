"""Prints, as JSON, the floating-point operations that training takes for one sample of each model.

Only products and convolutions count, and a convolution counts as direct, with its padding.
"""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.dataset import Split
from benchmarks.model import model_for
from benchmarks.zoo import Shape

SAMPLES = 2  # The fewest that batch norm takes.


def _convolution_backward(
    output: Sequence[int], source: Sequence[int], weight: Sequence[int], *rest: Any, **_: Any
) -> int:
    """Each gradient costs what the forward pass does. PyTorch's own formula ignores groups."""
    transposed, wanted = rest[4], rest[7]
    samples, _channels, *sides = source if transposed else output
    return 2 * samples * math.prod(sides) * math.prod(weight) * int(sum(wanted[:2]))


def operations_per_sample(model: nn.Module, shape: Shape) -> float:
    formulas = {torch.ops.aten.convolution_backward: _convolution_backward}
    # On this device LSTMs and attention come apart into products, which the counter knows.
    model.to("meta")
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        model(torch.zeros(SAMPLES, *shape, device="meta")).sum().backward()
    return float(counter.get_total_flops()) / SAMPLES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    split = Split.read(args.data, "train")
    counts = {m: operations_per_sample(model_for(m, split), split.shape) for m in args.models}
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
