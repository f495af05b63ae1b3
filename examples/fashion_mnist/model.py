"""A small convolutional network for Fashion-MNIST. job.yaml says how to train it."""

from typing import Any

from torch import nn


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def model_creator(config: dict[str, Any]) -> nn.Module:
    width = config.get("width", 32)
    return nn.Sequential(
        block(1, width),
        nn.MaxPool2d(2),
        block(width, 2 * width),
        block(2 * width, 2 * width),
        nn.MaxPool2d(2),
        block(2 * width, 4 * width),
        block(4 * width, 4 * width),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(4 * width * 3 * 3, 10),
    )
