"""The models whose start-up is timed, as a model.py with `--config net=NAME`.

As a program it is one rank of DDP, which takes a step: NAME DATA FOLDER RANK.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks.held_out import HELD_OUT_NETS
from benchmarks.nets import NETS, loss_of

IMAGE, SEQUENCE, CLASSES, BATCH, RANKS = (1, 28, 28), (120, 16), 10, 32, 2


def resnet34() -> nn.Module:
    from torchvision import models  # Here, because it takes seconds to load.

    model: nn.Module = models.resnet34(num_classes=CLASSES)
    model.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    return model


class Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.GRU(SEQUENCE[1], 64, num_layers=2, batch_first=True)
        self.head = nn.Linear(64, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.head(self.layers(x)[0][:, -1])
        return scores


def wide() -> nn.Module:
    """58 million weights."""
    layers = [nn.Flatten(), nn.Linear(784, 7200), nn.ReLU(), nn.Linear(7200, 7200), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(7200, CLASSES))


LARGE: dict[str, Callable[[], nn.Module]] = {"resnet34": resnet34, "gru": Gru, "wide": wide}


def model_creator(config: dict[str, str]) -> nn.Module:
    name = config["net"]
    return LARGE[name]() if name in LARGE else (NETS | HELD_OUT_NETS)[name](IMAGE, CLASSES)


def loss_creator(config: dict[str, str]) -> nn.Module:
    return loss_of(config["net"])


def take_a_step(name: str, data: str, folder: str, rank: str) -> None:
    import numpy as np

    arrays = np.load(data)
    x, y = (torch.from_numpy(arrays[key][: BATCH // RANKS]) for key in "xy")
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", rank=int(rank), world_size=RANKS
    )
    model = nn.parallel.DistributedDataParallel(model_creator({"net": name}))
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    Path(folder, f"began-{rank}").write_text(str(time.time()))
    loss_of(name)(model(x), x if name == "autoencoder" else y).backward()
    optimizer.step()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    take_a_step(*sys.argv[1:])
