"""Three inputs of mixed types, two outputs and two labels."""

import torch
from torch import nn


class TwoHeads(nn.Module):
    def __init__(self, dropout: float = 0.0):
        super().__init__()
        self.users = nn.Embedding(101, 6)
        self.items = nn.Embedding(20, 4)
        self.trunk = nn.Sequential(nn.Linear(13, 32), nn.Tanh(), nn.Dropout(dropout))
        self.kind = nn.Linear(32, 3)
        self.spend = nn.Linear(32, 1)

    def forward(self, user, history, dense):
        # Any rounding of an id would choose another row.
        parts = [self.users(user % 101), self.items(history).mean(1), dense]
        hidden = self.trunk(torch.cat(parts, 1))
        return {"kind": self.kind(hidden), "spend": self.spend(hidden).squeeze(1)}


def loss(kind_scores, spend_guess, kind, spend):
    return nn.functional.cross_entropy(kind_scores, kind) + (spend_guess - spend).square().mean()


def model_creator(config):
    torch.manual_seed(0)
    return TwoHeads(config.get("dropout", 0.0))


def loss_creator(config):
    return loss


def optimizer_creator(model, config):
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
