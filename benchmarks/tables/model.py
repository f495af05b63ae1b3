"""The nets as a model.py, with `--config net=NAME --config optimizer=NAME --config scale=N`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks.tables.held_out import Dcn, DeepFm, TwoTowers
from benchmarks.tables.nets import Dlrm, Ncf

NETS: dict[str, Callable[[int, bool], nn.Module]] = {
    "ncf": Ncf,
    "dlrm": Dlrm,
    "deepfm": DeepFm,
    "dcn": Dcn,
    "two-towers": TwoTowers,
}


def model_creator(config: dict[str, Any]) -> nn.Module:
    """With sparse gradients wherever they give the optimizer the same result."""
    return NETS[config["net"]](config["scale"], config["optimizer"] in ("sgd", "adagrad"))


def optimizer_creator(model: nn.Module, config: dict[str, Any]) -> torch.optim.Optimizer:
    if config["optimizer"] == "sgd":
        return torch.optim.SGD(model.parameters(), lr=0.1)
    if config["optimizer"] == "adagrad":
        return torch.optim.Adagrad(model.parameters(), lr=0.01)
    kind = torch.optim.AdamW if config["optimizer"] == "adamw" else torch.optim.Adam
    return kind(model.parameters(), lr=0.001, fused=True)


def loss_creator(_: dict[str, Any]) -> nn.Module:
    return nn.BCEWithLogitsLoss()
