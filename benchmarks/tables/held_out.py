"""Recommenders as their papers have them, which no stage was tuned on."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.tables.nets import perceptron, table
from benchmarks.tables.works import DENSE_FEATURES, FIELD_SIZES, ITEMS, USERS

DIM = 16
WIDTH = DENSE_FEATURES + DIM * len(FIELD_SIZES)


class Fields(nn.Module):
    """One table for all fields, each of which has its own stretch of rows."""

    def __init__(self, scale: int, dim: int, sparse: bool) -> None:
        super().__init__()
        ends = torch.tensor([0, *FIELD_SIZES]).cumsum(0) * scale
        self.offsets: Tensor
        self.register_buffer("offsets", ends[:-1])
        self.rows = table(int(ends[-1]), dim, sparse)

    def forward(self, ids: Tensor) -> Tensor:
        rows: Tensor = self.rows(ids + self.offsets)
        return rows


class DeepFm(nn.Module):
    def __init__(self, scale: int, sparse: bool) -> None:
        super().__init__()
        self.linear = Fields(scale, 1, sparse)
        self.factors = Fields(scale, DIM, sparse)
        self.deep = nn.Sequential(perceptron(WIDTH, 128, 64), nn.Dropout(0.1), nn.Linear(64, 1))

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        factors = self.factors(sparse)
        pairs = 0.5 * (factors.sum(1) ** 2 - (factors**2).sum(1)).sum(1, keepdim=True)
        deep = self.deep(torch.cat([dense, factors.flatten(1)], dim=1))
        logits: Tensor = self.linear(sparse).sum(1) + pairs + deep
        return logits.squeeze(1)


class Dcn(nn.Module):
    def __init__(self, scale: int, sparse: bool) -> None:
        super().__init__()
        self.fields = Fields(scale, DIM, sparse)
        self.crosses = nn.ModuleList(nn.Linear(WIDTH, 1, bias=False) for _ in range(3))
        self.biases = nn.Parameter(torch.zeros(3, WIDTH))
        self.deep = perceptron(WIDTH, 128, 64)
        self.head = nn.Linear(WIDTH + 64, 1)

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = first = torch.cat([dense, self.fields(sparse).flatten(1)], dim=1)
        for layer, cross in enumerate(self.crosses):
            x = first * cross(x) + self.biases[layer] + x
        logits: Tensor = self.head(torch.cat([x, self.deep(first)], dim=1))
        return logits.squeeze(1)


class TwoTowers(nn.Module):
    def __init__(self, scale: int, sparse: bool) -> None:
        super().__init__()
        self.users = table(USERS * scale, 32, sparse)
        self.items = table(ITEMS * scale, 32, sparse)
        self.history = nn.EmbeddingBag(ITEMS * scale, 32, padding_idx=0, sparse=sparse)
        self.user_tower = nn.Sequential(perceptron(64, 128), nn.Linear(128, 32))
        self.item_tower = nn.Sequential(perceptron(32, 128), nn.Linear(128, 32))

    def forward(self, user: Tensor, item: Tensor, history: Tensor) -> Tensor:
        query = self.user_tower(torch.cat([self.users(user), self.history(history)], dim=1))
        key = self.item_tower(self.items(item))
        return (functional.normalize(query) * functional.normalize(key)).sum(1) / 0.1
