"""How podring and its peers are launched, and where each one's figures are read."""

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.processes import RunError, Usage, run_together
from benchmarks.workload import BUILT_IN, LEARNING_RATE, MOMENTUM, Measurement, Workload

ROOT = Path(__file__).resolve().parent.parent

# By default glibc hands large freed blocks back to the kernel, and PyTorch then takes a page fault
# for every activation in every step.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def measure(self, workload: Workload, scratch: Path) -> Measurement:
        """Trains once, writing only under the empty folder `scratch`."""


@dataclass(frozen=True)
class Podring:
    """`podring train`. Its rate covers every step, the cold first ones too."""

    program: Path
    transport: str
    imports_zoo: bool = False

    @property
    def name(self) -> str:
        link = "" if self.transport == "auto" else f"-{self.transport}"
        return f"podring{link}{'-imported' if self.imports_zoo else ''}"

    def measure(self, workload: Workload, scratch: Path) -> Measurement:
        flags = {
            "data": workload.data,
            "num-executors": workload.processes,
            "executor-cores": 1,
            "transport": self.transport,
            "batch-size": workload.batch_size,
            "max-steps": workload.steps,
            "epochs": workload.steps,  # Enough for any dataset.
            "lr": LEARNING_RATE,
            "momentum": MOMENTUM,
            "output": scratch / "output",
        }
        command = [str(self.program), "train", *self._model_flags(workload)]
        for flag, value in flags.items():
            command += [f"--{flag}", str(value)]
        environment = {**os.environ, "PODRING_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
        usage = run_together([command], environment, scratch / "log")
        return _read_summary(scratch / "output/summary.json", workload, usage)

    def _model_flags(self, workload: Workload) -> list[str]:
        if workload.model in BUILT_IN and not self.imports_zoo:
            return [f"--model={workload.model}"]
        config = [f"--config=net={workload.model}", f"--config=data={workload.data}"]
        return [f"--model={ROOT / 'benchmarks/model.py'}", *config]


@dataclass(frozen=True)
class Ddp:
    """PyTorch DDP over Gloo on loopback. Its rate leaves out a warm-up.

    The ranks are started directly, which spares them the start-up time of `torchrun`.
    """

    style: str  # One of DDP_STYLES.

    @property
    def name(self) -> str:
        return f"ddp-{self.style}"

    def measure(self, workload: Workload, scratch: Path) -> Measurement:
        environment = {
            **os.environ,
            **({} if self.style == "tutorial" else KEEP_FREED_MEMORY),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": str(ROOT),
        }
        command = [sys.executable, "-m", "benchmarks.ddp_rank", self.style, str(scratch)]
        command.append(json.dumps(asdict(workload)))
        ranks = [[*command, str(rank)] for rank in range(workload.processes)]
        usage = run_together(ranks, environment, scratch / "log")
        return _read_summary(scratch / "summary.json", workload, usage)


def _read_summary(path: Path, workload: Workload, usage: Usage) -> Measurement:
    summary = json.loads(path.read_text())
    if summary["steps"] != workload.steps:
        raise RunError(f"{workload.model} ran {summary['steps']} steps, not {workload.steps}")
    return Measurement(
        samples_per_second=summary["samples_per_second"],
        startup_seconds=summary["first_step_unix_seconds"] - usage.launch_unix_seconds,
        peak_megabytes=usage.peak_megabytes,
    )
