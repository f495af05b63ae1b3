"""A forecast of two steps of one column, from a window of four."""

from torch import nn


def model_creator(config):
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.Unflatten(1, (2, 1)))
