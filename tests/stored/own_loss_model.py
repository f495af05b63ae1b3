"""A loss of its own that reads the whole batch, but whose value no slicing changes."""

from tokens_model import model_creator as model_creator
from torch import nn


def loss_creator(config):
    return nn.CrossEntropyLoss(ignore_index=5)  # No sample has that label.
