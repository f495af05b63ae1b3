"""The PyTorch side of every comparison."""

import os

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel

from benchmarks.dataset import Split, scale
from benchmarks.zoo import ZOO


def twin(name, split):
    """A zoo model with seeded weights and dropout off."""
    torch.manual_seed(0)
    model = ZOO[name](split.shape, split.classes)
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0
    return model


def sgd(model):
    """podring's default optimizer."""
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def loss_on(model, split, first, count):
    """The mean loss over a run of samples, in the model's precision, from float32 inputs."""
    samples = slice(first, first + count)
    images = scale(split.images[samples]).to(next(model.parameters()).dtype)
    return cross_entropy(model(images), split.labels[samples])


def train_with_ddp(names, data, folder, *, ranks, batch_size, steps):
    """Trains each twin with real DDP processes, into folder/NAME.safetensors."""
    torch.multiprocessing.spawn(_ddp_rank, (names, data, folder, ranks, batch_size, steps), ranks)


def _ddp_rank(rank, names, data, folder, ranks, batch_size, steps):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=ranks)
    split = Split.read(data, "train")
    share = batch_size // ranks
    for name in names:
        model = DistributedDataParallel(twin(name, split))
        optimizer = sgd(model)
        for step in range(steps):
            optimizer.zero_grad()
            loss_on(model, split, step * batch_size + rank * share, share).backward()
            optimizer.step()
        if rank == 0:
            save_file(model.module.state_dict(), folder / f"{name}.safetensors")
    dist.barrier()
    os._exit(0)  # Gloo's threads now and then abort an orderly exit.
