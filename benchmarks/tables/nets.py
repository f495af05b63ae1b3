"""The nets that the engine was tuned on."""

import itertools

import torch
from torch import Tensor, nn

from benchmarks.tables.works import DENSE_FEATURES, FIELD_SIZES, ITEMS, USERS


def perceptron(*sizes: int) -> nn.Sequential:
    """With a ReLU after each layer."""
    pairs = itertools.pairwise(sizes)
    return nn.Sequential(*(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))


def table(rows: int, dim: int, sparse: bool) -> nn.Embedding:
    weights = torch.empty(rows, dim).uniform_(-0.05, 0.05)
    return nn.Embedding.from_pretrained(weights, freeze=False, sparse=sparse)  # type: ignore[no-untyped-call, no-any-return]


class Ncf(nn.Module):
    """He et al.'s neural collaborative filtering, with 8 million weights."""

    def __init__(self, scale: int, sparse: bool) -> None:
        super().__init__()
        self.user_factors = table(USERS * scale, 16, sparse)
        self.item_factors = table(ITEMS * scale, 16, sparse)
        self.users = table(USERS * scale, 32, sparse)
        self.items = table(ITEMS * scale, 32, sparse)
        self.layers = perceptron(64, 64, 32, 16)
        self.head = nn.Linear(32, 1)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        deep = self.layers(torch.cat([self.users(user), self.items(item)], dim=1))
        factors = self.user_factors(user) * self.item_factors(item)
        logits: Tensor = self.head(torch.cat([factors, deep], dim=1))
        return logits.squeeze(1)


class Dlrm(nn.Module):
    """Naumov et al.'s, with the products of all pairs of its 27 vectors."""

    def __init__(self, scale: int, sparse: bool) -> None:
        super().__init__()
        self.tables = nn.ModuleList(table(rows * scale, 16, sparse) for rows in FIELD_SIZES)
        self.bottom = perceptron(DENSE_FEATURES, 128, 64, 16)
        vectors = len(FIELD_SIZES) + 1
        self.pairs: Tensor
        self.register_buffer("pairs", torch.tril_indices(vectors, vectors, -1), persistent=False)
        self.top = perceptron(16 + self.pairs.shape[1], 256, 128)
        self.head = nn.Linear(128, 1)

    def forward(self, dense: Tensor, sparse: Tensor) -> Tensor:
        x = self.bottom(dense)
        vectors = torch.stack(
            [x, *(rows(sparse[:, i]) for i, rows in enumerate(self.tables))], dim=1
        )
        products = torch.bmm(vectors, vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        logits: Tensor = self.head(self.top(torch.cat([x, products], dim=1)))
        return logits.squeeze(1)


class Tabular(nn.Module):
    """The zoo's, in the sizes of some weights of it. Its ids have their offsets already."""

    def __init__(self, shapes: dict[str, list[int]]) -> None:
        super().__init__()
        rows, dim = shapes["embedding.weight"]
        self.embedding = nn.Embedding(rows, dim)
        self.layers = perceptron(*reversed(shapes["fc1.weight"]), shapes["fc2.weight"][0])
        self.head = nn.Linear(shapes["fc3.weight"][1], shapes["fc3.weight"][0])

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        x = torch.cat([numbers, self.embedding(categories).flatten(1)], dim=1)
        logits: Tensor = self.head(self.layers(x))
        return logits
