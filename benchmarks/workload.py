"""What every contender is asked to do, and what is measured while it does."""

from dataclasses import dataclass

LEARNING_RATE = 0.01
MOMENTUM = 0.9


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
