"""Any of the benchmark's models as a model.py, with `--config net=NAME --config data=FOLDER`."""

from pathlib import Path

from torch import nn

from benchmarks.dataset import Split
from benchmarks.held_out import HELD_OUT_NETS
from benchmarks.nets import NETS, loss_of
from benchmarks.zoo import ZOO


def model_for(name: str, split: Split) -> nn.Module:
    return (ZOO | NETS | HELD_OUT_NETS)[name](split.shape, split.classes)


def model_creator(config: dict[str, str]) -> nn.Module:
    return model_for(config["net"], Split.read(Path(config["data"]), "train"))


def loss_creator(config: dict[str, str]) -> nn.Module:
    return loss_of(config["net"])
