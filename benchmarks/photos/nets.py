"""The nets that torchvision does not have by name."""

import itertools

import torch
from torch import Tensor, nn
from torchvision.models import VisionTransformer

from benchmarks.photos.works import CLASSES, MASK_CLASSES, SIDE


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *itertools.chain.from_iterable(
            (
                nn.Conv2d(width, outputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
            )
            for width in (inputs, outputs)
        )
    )


class UNet(nn.Module):
    """Ronneberger et al. (2015), padded, with batch norm, and half as wide."""

    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256, 512]
        pairs = list(itertools.pairwise(widths))
        self.first = _two_convolutions(3, widths[0])
        self.down = nn.ModuleList(_two_convolutions(narrow, wide) for narrow, wide in pairs)
        self.up = nn.ModuleList(nn.ConvTranspose2d(w, n, 2, stride=2) for n, w in reversed(pairs))
        self.merge = nn.ModuleList(_two_convolutions(w, n) for n, w in reversed(pairs))
        self.head = nn.Conv2d(widths[0], MASK_CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        skips = []
        for down in self.down:
            skips.append(x)
            x = down(nn.functional.max_pool2d(x, 2))
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        logits: Tensor = self.head(x)
        return logits


def vit_tiny() -> nn.Module:
    model: nn.Module = VisionTransformer(
        SIDE,
        patch_size=16,
        num_layers=12,
        num_heads=3,
        hidden_dim=192,
        mlp_dim=768,
        num_classes=CLASSES,
    )
    # torchvision starts the head at zero, which would leave the first gradients zero too.
    nn.init.normal_(model.get_parameter("heads.head.weight"), std=0.02)
    return model
