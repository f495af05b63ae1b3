"""Who is compared on which data, and what is measured."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Measurement:
    figures: dict[str, float]
    weights: str | None = None  # The SHA-256 of the model, if one was trained.


class Contender(Protocol):
    def measure(self, scratch: Path) -> Measurement:
        """Runs once, writing only under the empty folder `scratch`."""


@dataclass(frozen=True)
class Comparison:
    data: str
    contenders: dict[str, Contender]  # By name. The first is the baseline.


@dataclass(frozen=True)
class Run:
    data: str
    contender: str
    measurement: Measurement
