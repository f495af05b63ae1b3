"""A model of two of the shop's columns."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, cities):
        super().__init__()
        torch.manual_seed(0)
        self.cities, self.head = nn.Embedding(cities, 4), nn.Linear(5, 2)

    def forward(self, city, price):
        return self.head(torch.cat([self.cities(city), price.log1p().reshape(-1, 1)], 1))


def model_creator(config):
    return Net(config["vocabulary_sizes"]["city"])
