"""The ways in which recommenders combine embeddings, as `--config net=NAME`."""

import torch
from torch import nn
from torch.nn import functional


class Base(nn.Module):
    def __init__(self, features):
        super().__init__()
        torch.manual_seed(0)
        self.tables = nn.ModuleList(nn.Embedding(50, 18) for _ in range(4))
        self.bottom = nn.Linear(7, 18)
        self.top = nn.Sequential(nn.Linear(features, 70), nn.Tanh(), nn.Linear(70, 1))

    def forward(self, dense, ids):
        fields = [table(ids[:, i]) for i, table in enumerate(self.tables)]
        return self.top(self.combine(self.bottom(dense), fields)).squeeze(1)


class PairwiseProducts(Base):
    def __init__(self):
        super().__init__(18 + 10)

    def combine(self, dense, fields):
        stacked = torch.stack([dense, *fields], 1)
        rows, columns = torch.tril_indices(5, 5, -1)
        return torch.cat([dense, torch.bmm(stacked, stacked.transpose(1, 2))[:, rows, columns]], 1)


class FactorizationMachine(Base):
    def __init__(self):
        super().__init__(18 + 1)

    def combine(self, dense, fields):
        stacked = torch.stack(fields, 1)
        pairs = 0.5 * (stacked.sum(1) ** 2 - (stacked * stacked).sum(1))
        return torch.cat([torch.sigmoid(dense), pairs.mean(1, keepdim=True)], 1) / 3


class Crosses(Base):
    def __init__(self):
        super().__init__(50)
        self.cross, self.gain = nn.Linear(90, 90), nn.Parameter(torch.rand(90))

    def combine(self, dense, fields):
        first = torch.cat([dense, *fields], 1)
        return (first * self.cross(first) * self.gain + first)[:, 20:70] / 4


class Cosines(Base):
    def __init__(self):
        super().__init__(18 + 1)

    def combine(self, dense, fields):
        user = functional.normalize(dense + fields[0] - fields[1], dim=1)
        item = functional.normalize(fields[2] * fields[3], dim=1)
        return torch.cat([user, (user * item).sum(1, keepdim=True).exp()], 1)


NETS = {net.__name__: net for net in (PairwiseProducts, FactorizationMachine, Crosses, Cosines)}


def model_creator(config):
    return NETS[config["net"]]()


def loss_creator(config):
    return nn.BCEWithLogitsLoss()
