"""The data, the model and the search space that both contenders get."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

FEATURES, CLASSES, BATCH, EPOCHS = 64, 10, 64, 5
VALIDATION_SHARE = 5  # One validation row for so many of training.

Split = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Choice:
    """The hyperparameters of a trial."""

    width: int
    dropout: float
    rate: float


def splits(rows: int) -> tuple[Split, Split]:
    """A table whose classes a random net gives, for training and for validation."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(rows + rows // VALIDATION_SHARE, FEATURES, generator=generator)
    hidden = (x @ torch.randn(FEATURES, 32, generator=generator) / FEATURES**0.5).tanh()
    y = (hidden @ torch.randn(32, CLASSES, generator=generator)).argmax(1)
    return (x[:rows], y[:rows]), (x[rows:], y[rows:])


def new_model(choice: Choice) -> nn.Module:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    for inputs in (FEATURES, choice.width):
        layers += [nn.Linear(inputs, choice.width), nn.ReLU(), nn.Dropout(choice.dropout)]
    return nn.Sequential(*layers, nn.Linear(choice.width, CLASSES))
