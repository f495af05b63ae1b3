"""A model of rows.csv, with a large embedding table whose rows lag between their steps."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.shops = nn.Embedding(4200, 2)
        self.head = nn.Linear(3, 2)

    def forward(self, shop, sales):
        return self.head(torch.cat([self.shops(shop), sales.reshape(-1, 1)], 1))


def model_creator(config):
    return Net()
