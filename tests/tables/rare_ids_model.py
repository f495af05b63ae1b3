"""Tables of every kind, under the recipe that `--config recipe=NAME` names."""

import numpy as np
import torch
from torch import nn, optim

ROWS = 3000
STEPS = 1000


class Net(nn.Module):
    def __init__(self, sparse):
        super().__init__()
        torch.manual_seed(0)
        self.users = nn.Embedding(ROWS, 5, sparse=sparse)
        self.items = nn.Embedding(ROWS, 20, padding_idx=0, sparse=sparse)
        self.tags = nn.EmbeddingBag(ROWS, 16, mode="mean", padding_idx=0, sparse=sparse)
        self.head = nn.Linear(5 + 20 + 16, 1)

    def forward(self, user, item, history):
        liked = self.items(item) * self.items(history).mean(1)
        return self.head(torch.cat([self.users(user), liked, self.tags(history)], 1).tanh())[:, 0]


def sparse_adam(model):
    tables = [model.users.weight, model.items.weight, model.tags.weight]
    return [optim.SparseAdam(tables, 0.01), optim.Adam(model.head.parameters(), 0.01)]


RECIPES = {
    "sgd": lambda model: optim.SGD(model.parameters(), 0.3),
    "sparse-sgd": lambda model: optim.SGD(model.parameters(), 0.3),
    "momentum": lambda model: optim.SGD(model.parameters(), 0.1, momentum=0.9),
    "decayed-nesterov": lambda model: optim.SGD(
        model.parameters(), 0.1, momentum=0.9, weight_decay=1e-3, nesterov=True
    ),
    "adagrad": lambda model: optim.Adagrad(model.parameters(), 0.05),
    "sparse-adagrad": lambda model: optim.Adagrad(model.parameters(), 0.05, lr_decay=1e-3),
    "adam": lambda model: optim.Adam(model.parameters(), 0.01),
    "decayed-adam": lambda model: optim.Adam(model.parameters(), 0.001, weight_decay=1e-3),
    "adamw": lambda model: optim.AdamW(model.parameters(), 0.01, weight_decay=0.1),
    "sparse-adam": sparse_adam,
}


def model_creator(config):
    return Net(sparse=config["recipe"].startswith("sparse"))


def optimizer_creator(model, config):
    return RECIPES[config["recipe"]](model)


def loss_creator(config):
    return nn.BCEWithLogitsLoss()


def columns(rows):
    """Some ids come in every step, and others once or never."""
    dice = np.random.default_rng(0)
    user, item, history = (
        (ROWS * dice.random(shape) ** 4).astype(np.int64) for shape in (rows, rows, (rows, 3))
    )
    label = (user + item) % 2 ^ (dice.random(rows) < 0.1)
    return {"user": user, "item": item, "history": history, "label": label.astype(np.float32)}
