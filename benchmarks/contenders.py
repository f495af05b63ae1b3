"""How podring is launched, and where its figures are read."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks.processes import RunError, Usage, run_together
from benchmarks.setting import ROOT, scratch_folder
from benchmarks.workload import LEARNING_RATE, MOMENTUM, Workload


@dataclass(frozen=True)
class Podring:
    program: Path
    name: str = "podring"
    flags: Sequence[str] = ()
    alone: bool = False  # One executor does the work of all.
    model: Path | None = None  # The workload's model, if that is imported.
    prefix: Sequence[str] = ()  # A command that runs the program.

    def varied(self, flags: Sequence[str]) -> "Podring":
        return replace(self, name=" ".join([self.name, *flags]), flags=[*self.flags, *flags])

    def flags_for(self, workload: Workload) -> list[str]:
        return [
            f"--data={workload.data}",
            f"--model={self.model or workload.model}",
            f"--num-executors={1 if self.alone else workload.processes}",
            f"--batch-size={workload.batch_size}",
            f"--max-steps={workload.steps}",
            f"--epochs={workload.steps}",  # Enough for any dataset.
            f"--lr={LEARNING_RATE}",
            f"--momentum={MOMENTUM}",
        ]

    def samples_per_second(self, workload: Workload) -> float:
        """Covers every step, the cold first ones too."""
        summary, _ = self.train(*self.flags_for(workload))
        if summary["steps"] != workload.steps:
            raise RunError(f"{self.name} ran {summary['steps']} steps for {workload}")
        return float(summary["samples_per_second"])

    def train(self, *flags: str) -> tuple[Any, Usage]:
        """Returns summary.json."""
        return self._read("summary.json", "train", *flags)

    def bench(self, *flags: str) -> Any:
        """Returns bench.json."""
        return self._read("bench.json", "bench", *flags)[0]

    def import_model(self, name: str, data: Path, output: Path) -> Path:
        """Traces one of the benchmark's PyTorch models into an output folder, which is a model."""
        model = [f"--model={ROOT / 'benchmarks/model.py'}", f"--config=net={name}"]
        model.append(f"--config=data={data}")
        self.run(output, "train", *model, f"--data={data}", "--max-steps=1")
        return output

    def _read(self, file: str, *words: str) -> tuple[Any, Usage]:
        with scratch_folder() as scratch:
            usage = self.run(scratch / "output", *words)
            return json.loads((scratch / "output" / file).read_text()), usage

    def run(self, output: Path, *words: str) -> Usage:
        command = [*self.prefix, str(self.program), *words, *self.flags, f"--output={output}"]
        environment = {**os.environ, "PODRING_PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
        return run_together([command], environment, output.with_suffix(".log"))
