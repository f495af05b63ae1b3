"""One process of PyTorch, channels-last."""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

from benchmarks.peer_steps import Batches, in_memory, parse_arguments, train_and_exit
from benchmarks.photos.model import model_creator, optimizer_creator
from benchmarks.photos.works import HEAD, SIDE, Work


def loss_of(forward: Callable[..., Any], batch: list[Tensor]) -> Tensor:
    pixels, labels = batch
    return torch.nn.functional.cross_entropy(forward(pixels.permute(0, 3, 1, 2)), labels)


def as_pixels(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous().div(127.5).sub_(1)


def loaded(folder: Path, size: int) -> Iterator[list[Tensor]]:
    """torchvision's fastest way: its own decoder, and transforms on bytes. No core is spare."""
    transform = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])
    photos = ImageFolder(folder, transform, loader=decode_image)
    loader = torch.utils.data.DataLoader(photos, size, shuffle=True, drop_last=True)
    for images, labels in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield [as_pixels(images), labels]


def main() -> None:
    args = parse_arguments()
    work = Work.parse(args.work)
    model = model_creator({"net": work.net}).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if work.frozen:
        model.requires_grad_(False).eval().get_submodule(HEAD).requires_grad_(True)
        batches: Batches = functools.partial(loaded, args.data)
    else:
        images, labels = map(torch.from_numpy, np.load(args.data).values())
        batches = in_memory([as_pixels(images), labels.long()])
    train_and_exit(args, model, optimizer_creator(model, {}), loss_of, batches, work.batch_size)


if __name__ == "__main__":
    main()
