"""Trains on hosts behind shaped and delayed links, and times the steps."""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from safetensors.numpy import load_file

from benchmarks.contenders import Podring
from benchmarks.network import Link, Network
from benchmarks.scaling.cost_model import Job
from benchmarks.scaling.subjects import Subject
from benchmarks.scaling.traffic import count_traffic
from benchmarks.setting import note, scratch_folder

# Memory is touched, links are connected and TCP's windows open in these.
COLD_STEPS = 6
FEWEST_STEPS, MOST_STEPS = 6, 100  # A trace holds no more.


@dataclass(frozen=True)
class Profile:
    """All that the cost model is told of a model."""

    subject: Subject
    compute_seconds: float  # A step of one executor, alone on a core.
    dense_floats: int
    bin_dir: Path

    def job(self, executors: int, link: Link, cores: int) -> Job:
        sent = count_traffic(self.bin_dir, executors, self.dense_floats, self.subject.row_bytes)
        return Job(self.compute_seconds, sent, link, sharers=max(executors / cores, 1))


@dataclass(frozen=True)
class Run:
    model: str
    executors: int
    job: Job
    step_seconds: float
    sent_bytes: float  # By a host in a step, as its link counted them.


@dataclass(frozen=True)
class Testbed:
    bin_dir: Path
    flags: Sequence[str]
    seconds: float  # Of the steps that are timed in a run.

    def profile(self, subject: Subject) -> Profile:
        podring = Podring(self.bin_dir / "podring", flags=["--executor-cores=1", *self.flags])
        with _trained(podring, subject, 1, FEWEST_STEPS) as output:
            steps = self._steps(_step_seconds(output))
            weights = load_file(output / "model.safetensors").values()
        seconds = []
        for _ in range(3):
            with _trained(podring, subject, 1, steps) as output:
                seconds.append(_step_seconds(output))
        dense_floats = sum(array.size for array in weights) - subject.table_floats
        return Profile(subject, median(seconds), dense_floats, self.bin_dir)

    def run(self, profile: Profile, executors: int, link: Link) -> Run:
        job = profile.job(executors, link, cores=len(os.sched_getaffinity(0)))
        steps = self._steps(
            job.sharers * job.compute_seconds + job.wire_seconds + job.delay_seconds
        )
        with (
            Network.create(executors, link, self.bin_dir) as network,
            _trained(network.podring(self.flags), profile.subject, executors, steps) as output,
        ):
            seconds = _step_seconds(output)
            # One host also sends the driver the weights at the end.
            sent = sorted(host.sent_bytes() for host in network.hosts)[-2] / (COLD_STEPS + steps)
        note(f"{profile.subject.name} on {executors}, {link}: {1000 * seconds:.1f} ms a step")
        return Run(profile.subject.name, executors, job, seconds, sent)

    def _steps(self, step_seconds: float) -> int:
        return min(max(math.ceil(self.seconds / step_seconds), FEWEST_STEPS), MOST_STEPS)


@contextlib.contextmanager
def _trained(podring: Podring, subject: Subject, executors: int, steps: int) -> Iterator[Path]:
    """The output of a job, with a trace of its warm steps."""
    last = COLD_STEPS + steps
    flags = [*subject.flags, "--test-data=none", f"--num-executors={executors}"]
    flags += [f"--batch-size={executors * subject.samples}", f"--epochs={last}"]
    flags += [f"--max-steps={last}", f"--trace-steps={COLD_STEPS + 1}:{last}"]
    with scratch_folder() as scratch:
        podring.run(scratch / "output", "train", *flags)
        yield scratch / "output"


def _step_seconds(output: Path) -> float:
    """The median over pairs of steps, since long and short ones often alternate."""
    starts: dict[str, int] = {}  # By step, of the last executor to begin it.
    for event in json.loads((output / "trace.json").read_text())["traceEvents"]:
        if event.get("cat") == "step":
            starts[event["name"]] = max(event["ts"], starts.get(event["name"], 0))
    times = sorted(starts.values())
    return median(b - a for a, b in zip(times, times[2:], strict=False)) / 2e6
