"""podring and the fastest way to run PyTorch, in turns on the same two cores."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import setting
from benchmarks.peers import TUNED_VARIABLES
from benchmarks.processes import RunError, run_together

STYLES = ["eager", "compiled", "ddp"]
CORES = 2


@dataclass
class Peer:
    module: str  # It ends in peer_steps.train_and_exit.
    work: str
    data: Path
    peak_megabytes: dict[str, float] = field(default_factory=dict)  # By style, of one process.

    def rate(self, style: str, seconds: float) -> float:
        with setting.scratch_folder() as scratch:
            command = [sys.executable, "-m", self.module, style, self.work, str(self.data)]
            command += [str(scratch), f"--seconds={seconds}"]
            is_ddp = style == "ddp"
            threads = {} if is_ddp else {"OMP_NUM_THREADS": str(CORES), "OMP_PROC_BIND": "true"}
            ranks = [[*command, f"--rank={rank}"] for rank in range(CORES if is_ddp else 1)]
            usage = run_together(ranks, os.environ | TUNED_VARIABLES | threads, scratch / "log")
            self.peak_megabytes[style] = usage.peak_megabytes
            return float((scratch / "rate-0").read_text())

    def fastest(self, styles: Sequence[str], seconds: float) -> str:
        heat = {}
        for style in styles:
            try:
                heat[style] = self.rate(style, seconds)
                setting.note(f"{self.work}, heat: {style}: {heat[style]:,.0f} samples/s")
            except RunError as error:
                # The compiler has no sparse gradients.
                if style != "compiled":
                    raise
                setting.note(f"{self.work}, heat: {style}: {str(error).splitlines()[-1]}")
        return max(heat, key=heat.__getitem__)


def duel(
    name: str, own: Callable[[], float], other: Callable[[], float], rounds: int
) -> tuple[list[float], list[float]]:
    """The rates of each, by round."""
    ours: list[float] = []
    theirs: list[float] = []
    for index in range(rounds):
        for rates, run in setting.in_turn([(ours, own), (theirs, other)], index):
            rates.append(run())
        setting.note(f"{name}, round {index + 1}: {ours[-1]:,.0f} and {theirs[-1]:,.0f} samples/s")
    return ours, theirs
