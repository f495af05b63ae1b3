"""One process of PyTorch, with its tensors in memory. It writes its samples a second to a file."""

import argparse
import inspect
import itertools
import json
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from benchmarks.scheduling import tune_scheduling
from benchmarks.tables.model import loss_creator, model_creator, optimizer_creator
from benchmarks.tables.nets import Tabular
from benchmarks.tables.works import WORKS

WARM_UP_STEPS = 5
MOST_SAMPLES = 1 << 20


def like_tabular(output: Path) -> tuple[nn.Module, list[Tensor]]:
    """The net of an output folder of podring's, and encoded rows for it."""
    with (output / "model.safetensors").open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    shapes = {name: tensor.get("shape") for name, tensor in header.items()}
    inputs = json.loads((output / "summary.json").read_text())["schema"]["inputs"]
    numbers, categories = (field["dims"][0] for field in inputs)
    rows = 1 << 15
    ids = torch.randint(shapes["embedding.weight"][0], (rows, categories))
    return Tabular(shapes), [torch.randn(rows, numbers), ids, torch.randint(2, (rows,))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("style", choices=["eager", "compiled", "ddp"])
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--rank", type=int, default=0)
    args = parser.parse_args()
    work, ranks = WORKS[args.work], 2 if args.style == "ddp" else 1
    config = {"net": work.net, "optimizer": work.optimizer, "scale": 1}
    torch.set_flush_denormal(True)
    if work.net == "tabular":
        model, columns = like_tabular(args.data)
        loss: nn.Module = nn.CrossEntropyLoss()
    else:
        model, loss = model_creator(config), loss_creator(config)
        names = [*inspect.signature(model.forward).parameters, "label"]
        arrays = (
            np.load(args.data / f"{name}.npy", mmap_mode="r")[:MOST_SAMPLES] for name in names
        )
        columns = [
            torch.tensor(a, dtype=torch.int64 if a.dtype.kind == "i" else None) for a in arrays
        ]
    optimizer = optimizer_creator(model, config)
    if args.style == "ddp":
        tune_scheduling(args.rank)
        dist.init_process_group(
            "gloo", (args.scratch / "rendezvous").as_uri(), rank=args.rank, world_size=ranks
        )
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    forward = torch.compile(model, dynamic=False) if args.style == "compiled" else model
    share = work.batch_size // ranks
    order = torch.randperm(len(columns[0]))
    batches = itertools.cycle(order[: len(order) // share * share].view(-1, share).unbind())

    def seconds_for(steps: int) -> float:
        start = time.perf_counter()
        for batch in itertools.islice(batches, steps):
            *inputs, labels = (column.index_select(0, batch) for column in columns)
            optimizer.zero_grad()
            loss(forward(*inputs), labels).backward()
            optimizer.step()
        return time.perf_counter() - start

    seconds_for(WARM_UP_STEPS)
    steps = torch.tensor(int(args.seconds / seconds_for(WARM_UP_STEPS) * WARM_UP_STEPS) + 1)
    if ranks > 1:
        dist.broadcast(steps, 0)
    rate = int(steps) * work.batch_size / seconds_for(int(steps))
    (args.scratch / f"rate-{args.rank}").write_text(str(rate))
    os._exit(0)  # Gloo's threads now and then abort an orderly exit.


if __name__ == "__main__":
    main()
