"""PyTorch twins of models/zoo/zoo.cc: the same layers under the same state_dict names."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

Shape = tuple[int, int, int]  # Channels, height, width.


class LeNet(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        height, width = (((side - 4) // 2 - 4) // 2 for side in shape[1:])
        self.conv1 = nn.Conv2d(shape[0], 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.fc1 = nn.Linear(16 * height * width, 120)
        self.fc2 = nn.Linear(120, 84)
        self.fc3 = nn.Linear(84, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(relu(self.conv1(x), inplace=True), 2)
        x = max_pool2d(relu(self.conv2(x), inplace=True), 2)
        x = relu(self.fc1(x.flatten(1)), inplace=True)
        x = relu(self.fc2(x), inplace=True)
        logits: Tensor = self.fc3(x)
        return logits


class Mlp(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(shape[0] * shape[1] * shape[2], 256)
        self.fc2 = nn.Linear(256, 128)
        self.fc3 = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.fc1(x.flatten(1)), inplace=True)
        x = relu(self.fc2(x), inplace=True)
        logits: Tensor = self.fc3(x)
        return logits


class Cnn(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(shape[0], 32, 3, padding=1)
        self.bn1 = nn.BatchNorm2d(32)
        self.conv2 = nn.Conv2d(32, 64, 3, padding=1)
        self.bn2 = nn.BatchNorm2d(64)
        self.fc1 = nn.Linear(64 * (shape[1] // 4) * (shape[2] // 4), 128)
        self.dropout = nn.Dropout(0.25)
        self.fc2 = nn.Linear(128, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = max_pool2d(relu(self.bn1(self.conv1(x)), inplace=True), 2)
        x = max_pool2d(relu(self.bn2(self.conv2(x)), inplace=True), 2)
        x = self.dropout(relu(self.fc1(x.flatten(1)), inplace=True))
        logits: Tensor = self.fc2(x)
        return logits


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, channels: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(channels)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(relu(self.bn1(self.conv1(x)), inplace=True)))
        y += self.downsample(x)
        return relu(y, inplace=True)


class ResNet20(nn.Module):
    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = self._layer(16, 16, stride=1)
        self.layer2 = self._layer(16, 32, stride=2)
        self.layer3 = self._layer(32, 64, stride=2)
        self.fc = nn.Linear(64, classes)

    @staticmethod
    def _layer(inputs: int, channels: int, stride: int) -> nn.Sequential:
        return nn.Sequential(
            BasicBlock(inputs, channels, stride),
            BasicBlock(channels, channels, 1),
            BasicBlock(channels, channels, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self.bn1(self.conv1(x)), inplace=True)
        x = self.layer3(self.layer2(self.layer1(x)))
        logits: Tensor = self.fc(x.mean((2, 3)))
        return logits


ZOO: dict[str, Callable[[Shape, int], nn.Module]] = {
    "lenet": LeNet,
    "mlp": Mlp,
    "cnn": Cnn,
    "resnet20": ResNet20,
}
