"""Trains on 2 to 16 executors behind shaped links, fits a cost model, checks it and predicts.

Each executor has a network namespace of its own, so this needs root.
"""

import argparse
import itertools
import json
import math
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks import setting
from benchmarks.cost_model import CostModel, Job, fit
from benchmarks.network import Network
from benchmarks.report import markdown
from benchmarks.setting import duration, note
from benchmarks.workload import Workload

CORES = 2
# Small batches of two executors would send a linear layer's factors, and so fewer bytes.
SAMPLES_PER_EXECUTOR = 64
FEWEST_STEPS = 8

# Models, executors and Mbit/s. The links are slow, so that they matter beside two shared cores.
FITTED = list(itertools.product(["lenet", "cnn"], [2, 4, 8, 12], [100, 1000]))
CHECKED = [
    *itertools.product(["lenet", "cnn"], [3, 6, 16], [300]),
    *itertools.product(["mlp"], [2, 6, 16], [100, 300, 1000]),
]
PREDICTED = list(itertools.product([64, 256, 1024], [1000, 10_000]))

# For the predictions. Between namespaces there is no cable or switch to cross.
SWITCH_SECONDS = 25e-6


@dataclass(frozen=True)
class Run:
    model: str
    job: Job
    step_seconds: float


@dataclass(frozen=True)
class Testbed:
    network: Network
    bin_dir: Path
    flags: Sequence[str]
    data: Path
    cores: int
    seconds: float  # Of training in a run, at least.

    def profile(self, model: str) -> Job:
        """Times one executor, and counts the bytes that one of two sends."""
        self.network.shape(10e9)
        steps = self._steps(self._step_seconds(model, 1, FEWEST_STEPS))
        compute = median(self._step_seconds(model, 1, steps) for _ in range(3))
        # The difference between two runs leaves out what is sent only once.
        short, long = (self._sent_bytes(model, n * FEWEST_STEPS) for n in (1, 3))
        return Job(compute, (long - short) / (2 * FEWEST_STEPS), 1, math.inf, self.cores)

    def run(self, model: str, profile: Job, executors: int, megabits: int) -> Run:
        job = replace(profile, executors=executors, bits_per_second=megabits * 1e6)
        self.network.shape(job.bits_per_second)
        steps = self._steps(max(job.sharers * job.compute_seconds, job.wire_seconds))
        seconds = self._step_seconds(model, executors, steps)
        note(f"{model} on {executors} at {megabits} Mbit/s: {1000 * seconds:.1f} ms a step")
        return Run(model, job, seconds)

    def _steps(self, step_seconds: float) -> int:
        return max(FEWEST_STEPS, math.ceil(self.seconds / step_seconds))

    def _step_seconds(self, model: str, executors: int, steps: int) -> float:
        batch_size = executors * SAMPLES_PER_EXECUTOR
        workload = Workload(str(self.data), model, batch_size, steps, executors)
        podring = self.network.podring(self.bin_dir, executors, self.flags)
        return batch_size / podring.samples_per_second(workload)

    def _sent_bytes(self, model: str, steps: int) -> float:
        before = sum(map(self.network.sent_bytes, range(2)))
        self._step_seconds(model, 2, steps)
        return (sum(map(self.network.sent_bytes, range(2))) - before) / 2


def errors(costs: CostModel, runs: Sequence[Run]) -> list[float]:
    return [costs.step_seconds(run.job) / run.step_seconds - 1 for run in runs]


def bound(costs: CostModel, job: Job) -> str:
    limits = costs.limits(job)
    return max(limits, key=limits.__getitem__)


def run_table(costs: CostModel, runs: Sequence[Run]) -> str:
    rows = [["model", "executors", "Mbit/s", "step, ms", "modelled, ms", "error", "bound by"]]
    for run, error in zip(runs, errors(costs, runs), strict=True):
        job = run.job
        row = [f"`{run.model}`", str(job.executors), f"{job.bits_per_second / 1e6:,.0f}"]
        row += [f"{1000 * seconds:.1f}" for seconds in (run.step_seconds, costs.step_seconds(job))]
        rows.append([*row, f"{error:+.0%}", bound(costs, job)])
    sizes = list(map(abs, errors(costs, runs)))
    return (
        f"The median error is {median(sizes):.0%}, and the worst {max(sizes):.0%}.\n\n"
        + markdown(rows)
    )


def prediction_table(costs: CostModel, profiles: Mapping[str, Job]) -> str:
    rows = [["model", "executors", "Gbit/s", "step, ms", "samples/s", "efficiency", "bound by"]]
    for (model, profile), (executors, megabits) in itertools.product(profiles.items(), PREDICTED):
        rate = megabits * 1e6
        job = replace(profile, executors=executors, cores=executors, bits_per_second=rate)
        job = replace(job, link_seconds=SWITCH_SECONDS)
        seconds = costs.step_seconds(job)
        row = [f"`{model}`", f"{executors:,}", f"{rate / 1e9:g}", f"{1000 * seconds:,.0f}"]
        row.append(f"{float(f'{executors * SAMPLES_PER_EXECUTOR / seconds:.2g}'):,.0f}")
        rows.append([*row, f"{job.compute_seconds / seconds:.1%}", bound(costs, job)])
    return markdown(rows)


def sections(
    profiles: Mapping[str, Job], fitted: Sequence[Run], checked: Sequence[Run]
) -> Iterator[str]:
    costs = fit([run.job for run in fitted], [run.step_seconds for run in fitted])
    rows = [["model", "compute, ms", "gradient on the wire, KB"]]
    for model, job in profiles.items():
        rows.append(
            [f"`{model}`", f"{1000 * job.compute_seconds:.2f}", f"{job.gradient_bytes / 1000:,.0f}"]
        )
    yield markdown(rows)
    yield (
        f"Fitted: a byte costs a core {1e9 * costs.byte_seconds:.1f} ns and a hop "
        f"{1e6 * costs.hop_seconds:.0f} µs; {costs.overlap:.0%} of the computing overlaps the "
        "exchange."
    )
    yield f"The runs that it was fitted to. {run_table(costs, fitted)}"
    yield f"Runs that it was not fitted to. {run_table(costs, checked)}"
    yield "PREDICTED, not measured, with a core and a link for each executor:"
    yield prediction_table(costs, profiles)


def parse_arguments() -> argparse.Namespace:
    parser = setting.new_parser("benchmarks.scaling", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--seconds", type=duration, default=1, help="of training in a run, at least (default: 1)")
    add("--flags", type=shlex.split, default=[], help="for podring: --flags='--optimizer adam'")
    setting.add_json(parser)
    args = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("network namespaces need root")
    return args


def main() -> None:
    args = parse_arguments()
    cores = setting.confine_to_cores(CORES)
    plan = FITTED + CHECKED
    with (
        setting.exit_on_failure(),
        setting.scratch_folder() as scratch,
        Network.create(max(executors for _, executors, _ in plan)) as network,
    ):
        data = setting.unpack(args.data, scratch / "data", "train")
        testbed = Testbed(network, args.bin_dir, args.flags, data, cores, args.seconds)
        profiles = {model: testbed.profile(model) for model in dict.fromkeys(m for m, _, _ in plan)}
        runs = [testbed.run(model, profiles[model], *rest) for model, *rest in plan]

    fitted, checked = runs[: len(FITTED)], runs[len(FITTED) :]
    if args.json:
        results = {"fitted": list(map(asdict, fitted)), "checked": list(map(asdict, checked))}
        args.json.write_text(json.dumps(results, indent=2) + "\n")
    flags = shlex.join(["--transport=grpc", *args.flags])
    print(
        f"{setting.cpu_name()}; all executors share {cores} cores, and each takes "
        f"{SAMPLES_PER_EXECUTOR} samples in a step; `{flags}`.",
        *sections(profiles, fitted, checked),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
