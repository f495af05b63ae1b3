"""Models that podring has to import."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, max_pool2d

from benchmarks.zoo import Shape


def resnet18(shape: Shape, classes: int) -> nn.Module:
    from torchvision import models  # Here, because it takes seconds to load.

    model: nn.Module = models.resnet18(num_classes=classes)
    model.conv1 = nn.Conv2d(shape[0], 64, 7, stride=2, padding=3, bias=False)
    return model


def mobilenet_v3_small(shape: Shape, classes: int) -> nn.Module:
    from torchvision import models

    model: nn.Module = models.mobilenet_v3_small(num_classes=classes)
    model.set_submodule("features.0.0", nn.Conv2d(shape[0], 16, 3, 2, padding=1, bias=False))
    return model


class VisionTransformer(nn.Module):
    def __init__(self, shape: Shape, classes: int, width: int = 64, patch: int = 4) -> None:
        super().__init__()
        self.patches = nn.Conv2d(shape[0], width, patch, stride=patch)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        tokens = 1 + (shape[1] // patch) * (shape[2] // patch)
        self.positions = nn.Parameter(0.02 * torch.randn(1, tokens, width))
        self.blocks = nn.Sequential(*(self._block(width) for _ in range(4)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    @staticmethod
    def _block(width: int) -> nn.Module:
        return nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0.1, activation="gelu", batch_first=True, norm_first=True
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], dim=1) + self.positions
        logits: Tensor = self.head(self.norm(self.blocks(x))[:, 0])
        return logits


class LstmClassifier(nn.Module):
    """Reads an image row by row."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(shape[2], 128, num_layers=2, dropout=0.2, batch_first=True)
        self.fc = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.lstm(x.flatten(1, 2))
        logits: Tensor = self.fc(states[:, -1])
        return logits


class Autoencoder(nn.Module):
    """For images whose sides are multiples of 4. Its loss is the MSE against its input."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        small = (32, shape[1] // 4, shape[2] // 4)
        features = small[0] * small[1] * small[2]
        self.encoder = nn.Sequential(
            nn.Conv2d(shape[0], 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(features, 32),
        )
        self.decoder = nn.Sequential(
            nn.Linear(32, features),
            nn.ReLU(),
            nn.Unflatten(1, small),
            nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(16, shape[0], 4, stride=2, padding=1),
            nn.Tanh(),
        )

    def forward(self, x: Tensor) -> Tensor:
        image: Tensor = self.decoder(self.encoder(x))
        return image


class Medley(nn.Module):
    """GroupNorm, GELU, concatenation and tied weights."""

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(shape[0], 8, 3, padding=1)
        self.wide = nn.Conv2d(shape[0], 8, 5, padding=2)
        self.norm1 = nn.GroupNorm(4, 16)
        self.conv = nn.Conv2d(16, 32, 3, padding=1)
        self.norm2 = nn.GroupNorm(8, 32)
        self.fc1 = nn.Linear(32 * (shape[1] // 4) * (shape[2] // 4), 64)
        self.fc2 = nn.Linear(64, 64)
        self.fc3 = nn.Linear(64, 64)
        self.fc3.weight = self.fc2.weight
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(gelu(self.norm1(torch.cat([self.narrow(x), self.wide(x)], dim=1))), 2)
        x = max_pool2d(gelu(self.norm2(self.conv(x))), 2)
        x = gelu(self.fc2(gelu(self.fc1(x.flatten(1)))))
        logits: Tensor = self.head(self.dropout(gelu(self.fc3(x))))
        return logits


def conv_unit(inputs: int, outputs: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def pooled_head(channels: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = 4 * inputs
        self.has_shortcut = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            nn.Conv2d(inputs, wide, 1, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU6(inplace=True),
            nn.Conv2d(wide, wide, 3, stride, padding=1, groups=wide, bias=False),
            nn.BatchNorm2d(wide),
            nn.ReLU6(inplace=True),
            nn.Conv2d(wide, outputs, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.layers(x)
        return x + y if self.has_shortcut else y


def mobilenet_v2(shape: Shape, classes: int) -> nn.Module:
    return nn.Sequential(
        conv_unit(shape[0], 16, 3),
        InvertedResidual(16, 24, stride=2),
        InvertedResidual(24, 24, stride=1),
        InvertedResidual(24, 32, stride=2),
        InvertedResidual(32, 32, stride=1),
        conv_unit(32, 128, 1),
        pooled_head(128, classes),
    )


NETS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "resnet18": resnet18,
    "mobilenet_v2": mobilenet_v2,
    "mobilenet_v3_small": mobilenet_v3_small,
    "vit": VisionTransformer,
    "lstm": LstmClassifier,
    "autoencoder": Autoencoder,
    "medley": Medley,
}


def loss_of(name: str) -> nn.Module:
    return nn.MSELoss() if name == "autoencoder" else nn.CrossEntropyLoss()
