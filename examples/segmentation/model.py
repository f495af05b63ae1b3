"""A U-Net for docs/segmentation.md. The sides of its input must be multiples of 2 ** depth."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


class UNet(nn.Module):
    def __init__(self, classes: int, width: int, depth: int) -> None:
        super().__init__()
        steps = list(itertools.pairwise(width << level for level in range(depth + 1)))
        self.stem = double_convolution(3, width)
        self.down = nn.ModuleList(double_convolution(narrow, wide) for narrow, wide in steps)
        steps.reverse()
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for narrow, wide in steps)
        self.merge = nn.ModuleList(double_convolution(wide, narrow) for narrow, wide in steps)
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        x = self.stem(image)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(nn.functional.max_pool2d(x, 2))
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        scores: Tensor = self.head(x)
        return scores


def model_creator(config: dict[str, Any]) -> nn.Module:
    return UNet(config["classes"], config.get("width", 16), config.get("depth", 3))
