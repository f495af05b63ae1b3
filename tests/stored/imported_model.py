"""A model with tuned nodes on both sides of a LibTorch program."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, 3, 3, bias=False), nn.BatchNorm2d(3), nn.Tanh(), nn.AvgPool2d(4)
        )
        self.gain = nn.Parameter(torch.ones(27))
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(27, 2))

    def forward(self, x):
        return self.head(torch.sin(self.stem(x).flatten(1) * self.gain))


def model_creator(config):
    net = Net()
    # The same bits on every CPU and in every PyTorch, unlike random ones.
    for parameter in net.parameters():
        parameter.data = (torch.arange(parameter.numel()) * 7 % 11 - 4).view_as(parameter) / 16
    return net
