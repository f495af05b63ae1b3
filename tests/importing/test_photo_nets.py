"""On images of a photo's size, the stages are channels-last."""

import pytest
import torch
from torch import nn
from torchvision.ops import SqueezeExcitation, StochasticDepth

from tests.importing.steps import error_ratios, podring_step, pytorch_step, save_batch
from tests.parity.rounding import FACTOR
from tests.tracing import write_trace

SHAPE = (3, 96, 100)


def unit(inputs, outputs, size, **window):
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **window)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU(inplace=True))


class Medley(nn.Module):
    """It has no kink, at which two roundings could give different gradients."""

    def __init__(self, drop=0.0):
        super().__init__()
        self.stem = unit(3, 32, 7, stride=2)
        self.block = nn.Sequential(
            unit(32, 64, 3),
            unit(64, 64, 3, groups=16),
            unit(64, 64, 5, groups=64),
            SqueezeExcitation(64, 8, nn.SiLU),
            unit(64, 32, 1)[:2],
            StochasticDepth(drop, "row"),
        )
        self.hourglass = nn.Sequential(
            unit(32, 24, 3, stride=2),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.ConvTranspose2d(24, 16, 4, stride=2, padding=1),
            nn.Upsample((48, 50), mode="bilinear"),
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(48 * 9, 10))

    def forward(self, x):
        x = self.stem(x)
        x = x + self.block(x)
        return self.head(torch.cat([x, self.hourglass(x)], dim=1))


@pytest.fixture
def convert(imported, tmp_path):
    def run(model):
        loss = nn.CrossEntropyLoss()
        write_trace(tmp_path / "net.json", model, sample=torch.zeros(SHAPE), loss=loss)
        return imported(tmp_path / "net.json")

    torch.manual_seed(0)
    return run


def batch(count):
    return torch.randn(count, *SHAPE) + 2, torch.arange(count) % 10


def test_a_step_is_as_accurate_as_pytorchs(convert, train, tmp_path):
    def objective(model, x, y):
        return nn.functional.cross_entropy(model(x), y)

    model = Medley()
    file = convert(model)
    ours, single, double = [], [], []
    for count, cores in [(2, 1), (5, 2)]:
        x, y = batch(count)
        data = save_batch(tmp_path / "batch.npz", x, y)
        ours.append(podring_step(train, file, data, "--executor-cores", cores))
        single.append(pytorch_step(model, objective, x, y, torch.float32))
        double.append(pytorch_step(model, objective, x, y, torch.float64))
    ratios = error_ratios(ours, single, double)
    assert {key: ratio for key, ratio in ratios.items() if ratio > FACTOR} == {}


def test_the_bytes_do_not_depend_on_the_executors(convert, train, tmp_path):
    common = ["--model", convert(Medley(drop=0.3)), "--replicas", 3, "--batch-size", 5]
    common += ["--data", save_batch(tmp_path / "data.npz", *batch(12))]
    one, three = (train(*common, "--num-executors", n) / "model.safetensors" for n in (1, 3))
    assert one.read_bytes() == three.read_bytes()
