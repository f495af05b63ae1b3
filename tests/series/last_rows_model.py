"""Forecasts that the last rows repeat, so that a test knows each output."""

import torch
from torch import nn


class LastRows(nn.Module):
    def __init__(self, horizon, labels, swapped):
        super().__init__()
        self.horizon, self.labels, self.swapped = horizon, labels, swapped
        self.shift = nn.Parameter(torch.zeros(1))

    def forward(self, window):
        rows = window[:, -self.horizon :]
        columns = [rows[:, :, label] + self.shift for label in self.labels]
        return torch.stack(columns, dim=1 if self.swapped else 2)


def model_creator(config):
    return LastRows(config["horizon"], config["labels"], config.get("swapped", False))
