"""One rank of the PyTorch DDP peer. Rank 0 writes a summary.json with podring's field names."""

import argparse
import itertools
import json
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from benchmarks.dataset import Split, scale
from benchmarks.nets import NETS, loss_of
from benchmarks.workload import DDP_STYLES, LEARNING_RATE, MOMENTUM, Workload
from benchmarks.zoo import ZOO

# Enough for DDP to rebuild its buckets, oneDNN to generate its kernels and the heap to settle.
WARM_UP_STEPS = 10

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Trainer:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    batches: Iterator[Batch]

    def train(self, loss: nn.Module, steps: int) -> int:
        """Returns how many samples this rank took."""
        samples = 0
        reconstructs = isinstance(loss, nn.MSELoss)
        for images, labels in itertools.islice(self.batches, steps):
            self.optimizer.zero_grad()
            torch.autograd.backward(loss(self.model(images), images if reconstructs else labels))
            self.optimizer.step()
            samples += len(labels)
        return samples


class TransformedImages(Dataset[tuple[Tensor, int]]):
    """Makes each sample as torchvision's FashionMNIST does, but from any folder of IDX files."""

    def __init__(self, split: Split) -> None:
        # Imported here so that the tuned peer's start-up does not pay for them.
        from PIL import Image
        from torchvision.transforms import Compose, Normalize, ToTensor

        self._split = split
        self._transform = Compose([Image.fromarray, ToTensor(), Normalize((0.5,), (0.5,))])

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self._transform(self._split.images[index, 0].numpy()), int(self._split.labels[index])


def tutorial_trainer(model: nn.Module, split: Split, batch_size: int) -> Trainer:
    """Every setting at its default, and a DataLoader over per-sample transforms."""
    dataset = TransformedImages(split)
    sampler: DistributedSampler[int] = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size // dist.get_world_size(), sampler=sampler)

    def batches() -> Iterator[Batch]:
        for epoch in itertools.count():
            sampler.set_epoch(epoch)
            yield from loader

    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM)
    return Trainer(DistributedDataParallel(model), optimizer, batches())


def tuned_trainer(model: nn.Module, split: Split, batch_size: int, style: str) -> Trainer:
    """The fastest settings found that still compute the same thing.

    Whether TorchScript, eager mode or the compiler is fastest depends on the model.
    """
    rank, ranks = dist.get_rank(), dist.get_world_size()

    def batches() -> Iterator[Batch]:
        for epoch in itertools.count():
            order = torch.randperm(len(split), generator=torch.Generator().manual_seed(epoch))
            for batch in torch.split(order[rank::ranks], batch_size // ranks):
                yield scale(split.images.index_select(0, batch)), split.labels[batch]

    torch.set_flush_denormal(True)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if style == "compiled":
        model.compile()
    replica = DistributedDataParallel(
        torch.jit.script(model) if style == "tuned" else model,
        gradient_as_bucket_view=True,
        static_graph=True,
        forward_sync_buffers=False,  # Training never reads them, and rank 0's are the ones kept.
    )
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    return Trainer(replica, optimizer, batches())


def tune_scheduling(rank: int) -> None:
    """Must run before Gloo starts its threads, which inherit both settings.

    Under the default policy a Gloo thread that wakes preempts the one that woke it, often while
    that one holds a lock it needs. The batch policy lets the running thread finish first.
    """
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[rank % len(cores)]})
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def time_training(trainer: Trainer, loss: nn.Module, steps: int) -> dict[str, float]:
    first_step = time.time()
    trainer.train(loss, WARM_UP_STEPS)
    dist.barrier()
    start = time.perf_counter()
    samples = torch.tensor(trainer.train(loss, steps))
    seconds = time.perf_counter() - start
    dist.all_reduce(samples)
    return {
        "steps": steps,
        "samples_per_second": int(samples) / seconds,
        "first_step_unix_seconds": first_step,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("style", choices=DDP_STYLES)
    parser.add_argument("scratch", type=Path, help="an empty folder that the ranks share")
    parser.add_argument("workload", type=json.loads, help="a Workload as JSON")
    parser.add_argument("rank", type=int)
    args = parser.parse_args()
    workload = Workload(**args.workload)

    if args.style != "tutorial":
        tune_scheduling(args.rank)
    rendezvous = (args.scratch / "rendezvous").as_uri()
    dist.init_process_group("gloo", rendezvous, rank=args.rank, world_size=workload.processes)
    split = Split.read(Path(workload.data), "train")
    torch.manual_seed(args.rank)
    model = (ZOO | NETS)[workload.model](split.shape, split.classes)
    if args.style == "tutorial":
        trainer = tutorial_trainer(model, split, workload.batch_size)
    else:
        trainer = tuned_trainer(model, split, workload.batch_size, args.style)
    summary = time_training(trainer, loss_of(workload.model), workload.steps)
    if args.rank == 0:
        (args.scratch / "summary.json").write_text(json.dumps(summary))
    dist.barrier()
    os._exit(0)  # Gloo's threads now and then abort an orderly exit.


if __name__ == "__main__":
    main()
