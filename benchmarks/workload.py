"""What every contender is asked to do."""

import math
from dataclasses import dataclass, replace

LEARNING_RATE = 0.01
MOMENTUM = 0.9

BUILT_IN = ["lenet", "mlp", "cnn", "resnet20"]
HELD_OUT = ["vgg", "inception"]
USUAL = [*BUILT_IN, *HELD_OUT, "mobilenet_v2"]
FROM_TORCHVISION = ["resnet18", "mobilenet_v3_small"]
MODELS = [*USUAL, *FROM_TORCHVISION, "vit", "lstm", "autoencoder", "medley"]


@dataclass(frozen=True)
class Workload:
    """Float32 training by SGD with momentum, on shuffled data."""

    data: str
    model: str
    batch_size: int  # Over all processes.
    steps: int
    processes: int  # And as many cores.

    def lasting(self, seconds: float, rate: float, fewest_steps: int = 1) -> "Workload":
        """With the steps that take `seconds` at `rate` samples a second."""
        return replace(self, steps=max(math.ceil(seconds * rate / self.batch_size), fewest_steps))


@dataclass(frozen=True)
class Recipe:
    """Whole epochs of the same, with a one-cycle schedule."""

    data: str
    model: str
    batch_size: int
    epochs: int
    learning_rate: float  # At the top of the cycle.
    processes: int
    seed: int = 0
