"""The nets as a model.py, with `--config net=NAME`: unet, vit_tiny or any of torchvision's."""

from typing import Any

import torch
import torchvision
from torch import nn

from benchmarks.photos import nets
from benchmarks.photos.works import CLASSES


def model_creator(config: dict[str, Any]) -> nn.Module:
    own = {"unet": nets.UNet, "vit_tiny": nets.vit_tiny}
    name = config["net"]
    return own[name]() if name in own else torchvision.models.get_model(name, num_classes=CLASSES)


def optimizer_creator(model: nn.Module, _: dict[str, Any]) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)


def loss_creator(_: dict[str, Any]) -> nn.Module:
    return nn.CrossEntropyLoss()
