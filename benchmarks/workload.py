"""What every contender is asked to do, and what is measured while it does."""

from dataclasses import dataclass

LEARNING_RATE = 0.01
MOMENTUM = 0.9

DDP_STYLES = ["tuned", "eager", "compiled", "tutorial"]

# The samples in one run: a few seconds of DDP's time.
BUILT_IN = {"lenet": 19_200, "mlp": 32_000, "cnn": 4_800, "resnet20": 1_280}
IMPORTED = {
    "resnet18": 1_280,
    "mobilenet_v3_small": 2_560,
    "vit": 2_560,
    "lstm": 6_400,
    "autoencoder": 12_800,
    "medley": 9_600,
}


@dataclass(frozen=True)
class Workload:
    """Float32 training by SGD with momentum, on shuffled data, in processes of one thread."""

    data: str
    model: str
    batch_size: int  # Over all processes.
    steps: int
    processes: int


@dataclass(frozen=True)
class Measurement:
    samples_per_second: float
    startup_seconds: float  # From the command to the start of the first step.
    peak_megabytes: float  # The resident memory of the largest process, in units of 10^6 bytes.


@dataclass(frozen=True)
class Run:
    workload: Workload
    contender: str
    measurement: Measurement
