"""LeNet for Fashion-MNIST. train.py imports it, and `podring train --model` takes it as it is."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(256, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for convolution in (self.conv1, self.conv2):
            x = functional.max_pool2d(functional.relu(convolution(x)), 2)
        x = x.view(-1, 256)
        for linear in (self.fc1, self.fc2):
            x = functional.relu(linear(x))
        scores: torch.Tensor = self.fc3(x)
        return scores


def model_creator(config: dict[str, Any]) -> nn.Module:
    return LeNet()


def optimizer_creator(model: nn.Module, config: dict[str, Any]) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=config.get("lr", 0.001), momentum=0.9)
