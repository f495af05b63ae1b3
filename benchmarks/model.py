"""Any of the benchmark's models as a model.py, with `--config net=NAME --config data=FOLDER`."""

from pathlib import Path

from torch import nn

from benchmarks.dataset import Split
from benchmarks.nets import NETS, loss_of
from benchmarks.zoo import ZOO


def model_creator(config: dict[str, str]) -> nn.Module:
    split = Split.read(Path(config["data"]), "train")
    return (ZOO | NETS)[config["net"]](split.shape, split.classes)


def loss_creator(config: dict[str, str]) -> nn.Module:
    return loss_of(config["net"])
