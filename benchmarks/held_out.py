"""Ordinary convolutional nets that no kernel is tuned on. Profiling them would spoil that."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.nets import conv_unit, pooled_head
from benchmarks.zoo import Shape


def vgg(shape: Shape, classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(shape[0], 16), (16, 32), (32, 64)]:
        layers += [conv_unit(inputs, outputs, 3), conv_unit(outputs, outputs, 3), nn.MaxPool2d(2)]
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(64 * (shape[1] // 8) * (shape[2] // 8), 128),
        nn.ReLU(inplace=True),
        nn.Dropout(0.5),
        nn.Linear(128, classes),
    )


class InceptionBlock(nn.Module):
    """GoogLeNet's four branches, which give 8 x `unit` channels."""

    def __init__(self, inputs: int, unit: int) -> None:
        super().__init__()
        self.point = conv_unit(inputs, 2 * unit, 1)
        self.three = nn.Sequential(conv_unit(inputs, 2 * unit, 1), conv_unit(2 * unit, 4 * unit, 3))
        self.five = nn.Sequential(conv_unit(inputs, unit, 1), conv_unit(unit, unit, 5))
        self.pooled = nn.Sequential(nn.MaxPool2d(3, 1, padding=1), conv_unit(inputs, unit, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.point(x), self.three(x), self.five(x), self.pooled(x)], dim=1)


def inception(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(
        conv_unit(shape[0], 32, 3),
        nn.MaxPool2d(3, 2, padding=1),
        InceptionBlock(32, 8),
        InceptionBlock(64, 12),
        nn.MaxPool2d(3, 2, padding=1),
        InceptionBlock(96, 16),
        pooled_head(128, classes),
    )


HELD_OUT_NETS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "vgg": vgg,
    "inception": inception,
}
