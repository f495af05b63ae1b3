"""The training loops of podring's peers.

Horovod's Python 3.9 and PyTorch 2.1 must be able to load this module and those that it imports.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from benchmarks.dataset import Split, scale
from benchmarks.workload import LEARNING_RATE, MOMENTUM

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Trainer:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    batches: Iterator[Batch]
    schedule: torch.optim.lr_scheduler.LRScheduler | None = None

    def train(self, loss: nn.Module, steps: int) -> int:
        """Returns how many samples this rank took."""
        samples = 0
        reconstructs = isinstance(loss, nn.MSELoss)
        for images, labels in itertools.islice(self.batches, steps):
            self.optimizer.zero_grad()
            torch.autograd.backward(loss(self.model(images), images if reconstructs else labels))
            self.optimizer.step()
            if self.schedule:
                self.schedule.step()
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


def ddp_trainer(model: nn.Module, split: Split, batch_size: int, style: str) -> Trainer:
    replica = DistributedDataParallel(
        _tune(model, style),
        gradient_as_bucket_view=True,
        static_graph=True,
        forward_sync_buffers=False,  # Training never reads them, and rank 0's are the ones kept.
    )
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    batches = _batches(split, batch_size, dist.get_rank(), dist.get_world_size())
    return Trainer(replica, optimizer, batches)


def single_trainer(model: nn.Module, split: Split, batch_size: int, style: str) -> Trainer:
    tuned = _tune(model, style)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    return Trainer(tuned, optimizer, _batches(split, batch_size, rank=0, ranks=1))


def horovod_trainer(model: nn.Module, split: Split, batch_size: int, style: str) -> Trainer:
    import horovod.torch as hvd

    def average_gradients(*_: object) -> None:
        """As flat views, because Horovod's own optimizer refuses channels-last tensors."""
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        hvd.grouped_allreduce_([g.as_strided([g.numel()], [1]) for g in gradients], name="all")

    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    tuned = _tune(model, style)
    # Its PyTorch has no fused SGD.
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, foreach=True)
    optimizer.register_step_pre_hook(average_gradients)
    return Trainer(tuned, optimizer, _batches(split, batch_size, hvd.rank(), hvd.size()))


def _tune(model: nn.Module, style: str) -> nn.Module:
    """The fastest settings found that still compute the same thing.

    Whether TorchScript, eager mode or the compiler is fastest depends on the model.
    """
    torch.set_flush_denormal(True)
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if style == "compiled":
        torch.compiler.reset()  # Earlier models would count against its limit on recompiling.
        # Cutting the graph at DDP's buckets gains no overlap on one core, and loses fusion.
        torch._dynamo.config.optimize_ddp = False
        # Not `model.compile`, which leaves an nn.Sequential as it is.
        return cast(nn.Module, torch.compile(model, dynamic=False))
    return torch.jit.script(model) if style == "scripted" else model


def _batches(split: Split, batch_size: int, rank: int, ranks: int) -> Iterator[Batch]:
    for epoch in itertools.count():
        order = torch.randperm(len(split), generator=torch.Generator().manual_seed(epoch))
        for batch in torch.split(order[rank::ranks], batch_size // ranks):
            yield scale(split.images.index_select(0, batch)), split.labels[batch]
