"""Neural collaborative filtering (He and others, 2017), on the columns user_id and item_id."""

from typing import Any

import torch
from torch import Tensor, nn


class Recommender(nn.Module):
    """Half of each embedding goes into a product, and the other half into a network."""

    def __init__(self, users: int, items: int, width: int = 16) -> None:
        super().__init__()
        self.users = nn.Embedding(users, 2 * width)
        self.items = nn.Embedding(items, 2 * width)
        self.network = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Dropout(0.2))
        self.score = nn.Linear(2 * width, 1)
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, user_id: Tensor, item_id: Tensor) -> Tensor:
        taste, user_traits = self.users(user_id).chunk(2, 1)
        appeal, item_traits = self.items(item_id).chunk(2, 1)
        learned = self.network(torch.cat([user_traits, item_traits], 1))
        logits: Tensor = self.score(torch.cat([taste * appeal, learned], 1))
        return logits.squeeze(1)


def model_creator(config: dict[str, Any]) -> nn.Module:
    sizes = config["vocabulary_sizes"]
    return Recommender(sizes["user_id"], sizes["item_id"])


def optimizer_creator(model: nn.Module, config: dict[str, Any]) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=config.get("lr", 0.005))


def loss_creator(_: dict[str, Any]) -> nn.Module:
    return nn.BCEWithLogitsLoss()
