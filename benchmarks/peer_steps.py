"""What a process of PyTorch does in a duel: it trains, and writes its rate."""

import argparse
import itertools
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from benchmarks.duel import CORES, STYLES
from benchmarks.scheduling import tune_scheduling

WARM_UP_STEPS = 2
# Of the model as the style runs it, and of a batch of each column.
LossOf = Callable[[Callable[..., Any], list[Tensor]], Tensor]
# Endless ones of a size.
Batches = Callable[[int], Iterator[list[Tensor]]]


def parse_arguments(works: Collection[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("style", choices=[*STYLES, "autocast"])
    parser.add_argument("work", choices=works)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rank", type=int, default=0)
    return parser.parse_args()


def in_memory(columns: Sequence[Tensor]) -> Batches:
    def batches(size: int) -> Iterator[list[Tensor]]:
        order = torch.randperm(len(columns[0]))
        for batch in itertools.cycle(order[: len(order) // size * size].view(-1, size).unbind()):
            yield [column.index_select(0, batch) for column in columns]

    return batches


def train_and_exit(
    args: argparse.Namespace,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: LossOf,
    batches_of: Batches,
    batch_size: int,
) -> None:
    torch.set_flush_denormal(True)
    ranks = CORES if args.style == "ddp" else 1
    if args.style == "ddp":
        tune_scheduling(args.rank)
        dist.init_process_group(
            "gloo", (args.scratch / "rendezvous").as_uri(), rank=args.rank, world_size=ranks
        )
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward = torch.compile(model, dynamic=False) if args.style == "compiled" else model
    batches = batches_of(batch_size // ranks)
    autocast = torch.autocast("cpu", torch.bfloat16)
    loss_of = autocast(loss_of) if args.style == "autocast" else loss_of

    def seconds_a_step(steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            optimizer.zero_grad()
            loss_of(forward, batch).backward()
            optimizer.step()
        return (time.perf_counter() - start) / steps

    seconds_a_step(WARM_UP_STEPS)
    steps = torch.tensor(int(args.seconds / seconds_a_step(1)) + 1)
    if ranks > 1:
        dist.broadcast(steps, 0)
    (args.scratch / f"rate-{args.rank}").write_text(str(batch_size / seconds_a_step(int(steps))))
    os._exit(0)  # Gloo's threads now and then abort an orderly exit.
