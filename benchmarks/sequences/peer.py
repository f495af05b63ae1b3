"""One process of PyTorch.

Given just a work and a path, it writes the data there and prints the operations for a sample. That
keeps both from the measuring process, whose peak memory its children would inherit.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.peer_steps import in_memory, parse_arguments, train_and_exit
from benchmarks.sequences.model import model_creator, optimizer_creator
from benchmarks.sequences.works import BATCH_SIZE, WORKS, write_data


def loss_of(forward: Callable[..., Any], batch: list[Tensor]) -> Tensor:
    *inputs, labels = batch
    if labels.is_floating_point():
        return torch.nn.functional.mse_loss(forward(*inputs), labels)
    loss: Tensor = forward(*inputs, labels=labels)["loss"]
    return loss


def columns_in(data: str) -> list[Tensor]:
    return [torch.from_numpy(array) for array in np.load(data).values()]


def print_operations(work: str, data: str) -> None:
    """Of the products for one sample. The counter cannot see into fused layers."""
    if not Path(data).exists():
        write_data(WORKS[work], Path(data))
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        loss_of(model_creator({"net": work}), [c[:1] for c in columns_in(data)]).backward()  # type: ignore[no-untyped-call]
    print(counter.get_total_flops())


def main() -> None:
    if sys.argv[1] in WORKS:
        print_operations(*sys.argv[1:])
        return
    args = parse_arguments(WORKS)
    model = model_creator({"net": args.work})
    optimizer = optimizer_creator(model, {})
    train_and_exit(args, model, optimizer, loss_of, in_memory(columns_in(args.data)), BATCH_SIZE)


if __name__ == "__main__":
    main()
