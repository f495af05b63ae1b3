"""The nets as a model.py, with `--config net=NAME`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from benchmarks.sequences import held_out, nets
from benchmarks.sequences.works import WORKS

NETS: dict[str, Callable[[], nn.Module]] = {
    "tcn-16": lambda: nets.Tcn(16),
    "tcn-64": lambda: nets.Tcn(64),
    "gru-64": lambda: nets.Recurrent(nn.GRU, 64),
    "gru-128": lambda: nets.Recurrent(nn.GRU, 128),
    "lstm-64": lambda: nets.Recurrent(nn.LSTM, 64),
    "lstm-128": lambda: nets.Recurrent(nn.LSTM, 128),
    "bert": nets.bert,
    "n-beats": held_out.NBeats,
    "patch-transformer": held_out.PatchTransformer,
    "gpt": held_out.Gpt,
}


def model_creator(config: dict[str, Any]) -> nn.Module:
    return NETS[config["net"]]()


def optimizer_creator(model: nn.Module, _: dict[str, Any]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def loss_creator(config: dict[str, Any]) -> nn.Module | None:
    """The models of text return their own."""
    return nn.MSELoss() if WORKS[config["net"]] == "windows" else None
