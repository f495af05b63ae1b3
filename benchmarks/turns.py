"""Compares the throughput of two jobs to a fraction of a percent.

A shared core's speed drifts by far more than that from one second to the next. So the jobs take
turns of a few milliseconds on the same cores, and both meet the same drift.
"""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, stdev

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.workload import Workload

TURN_SECONDS = 0.02


class Job:
    def __init__(self, command: Sequence[str], output: Path) -> None:
        self._output = output
        self._log = output.with_suffix(".log")
        with self._log.open("w") as log:
            command = [*command, f"--output={output}"]
            self.process = subprocess.Popen(command, stderr=log, process_group=0)

    def send(self, number: signal.Signals) -> None:
        """To the driver and its executors."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()

    def samples_per_second(self) -> float:
        if self.process.returncode != 0:
            raise RunError(self._log.read_text())
        return float(json.loads((self._output / "summary.json").read_text())["samples_per_second"])


def take_turns(jobs: Sequence[Job]) -> None:
    """A job that has ended keeps its turns, so that each always has half of the time."""
    start = time.monotonic()
    for turn in itertools.count():
        if all(job.process.poll() is not None for job in jobs):
            return
        jobs[turn % 2].send(signal.SIGSTOP)
        jobs[1 - turn % 2].send(signal.SIGCONT)
        time.sleep(max(0, start + (turn + 1) * TURN_SECONDS - time.monotonic()))


def percent_lost(
    podring: Podring,
    workload: Workload,
    first: Sequence[str],
    second: Sequence[str],
    round_index: int,
) -> float:
    """By a job with the second flags, beside one with the first."""
    train = [str(podring.program), "train", *podring.flags_for(workload)]
    with setting.scratch_folder() as scratch, contextlib.ExitStack() as stack:
        jobs = {
            name: stack.enter_context(contextlib.closing(Job([*train, *own], scratch / name)))
            for name, own in setting.in_turn([("first", first), ("second", second)], round_index)
        }
        take_turns(list(jobs.values()))
        return 100 * (1 - jobs["second"].samples_per_second() / jobs["first"].samples_per_second())


def with_error(values: Sequence[float]) -> str:
    error = f" ± {stdev(values) / len(values) ** 0.5:.2f}" if len(values) > 1 else ""
    return f"{mean(values):.2f}%{error}"
