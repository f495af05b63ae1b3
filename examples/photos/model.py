"""torchvision's ResNet-18, for `--config classes=N`. docs/fine-tuning.md trains it."""

from typing import Any

import torch
from torchvision.models import resnet18


def model_creator(config: dict[str, Any]) -> torch.nn.Module:
    model: torch.nn.Module = resnet18(num_classes=config["classes"])
    return model
