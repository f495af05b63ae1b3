"""Two inputs, as parameters or in one dictionary."""

import torch
from torch import nn


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.items, self.head = nn.Embedding(20, 3), nn.Linear(3, 3)

    def forward(self, history, dense):
        return self.head(self.items(history).sum(1) * dense)


class PairInDictionary(Pair):
    def forward(self, batch):
        return super().forward(batch["history"], batch["dense"])


def model_creator(config):
    return PairInDictionary()
