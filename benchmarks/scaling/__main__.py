"""Trains on 2 to 16 executors behind slow links, fits a cost model, checks it and predicts.

Each executor has a network namespace of its own, so this needs root.
"""

import argparse
import itertools
import json
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from statistics import median

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.network import Link
from benchmarks.report import markdown
from benchmarks.scaling import subjects
from benchmarks.scaling.cost_model import CostModel, fit
from benchmarks.scaling.testbed import Profile, Run, Testbed
from benchmarks.setting import duration

CORES = 2
TOLERANCE = 0.25

# Models, executors and links. The links are slow, so that they matter beside two shared cores.
FITTED = list(
    itertools.product(
        ["lenet", "cnn", "ncf"],
        [2, 4, 8, 12],
        [Link(500e6, 1e-3), Link(2e9, 5e-3), Link(10e9, 0.1e-3)],
    )
)
CHECKED = list(
    itertools.product(
        ["lenet", "mlp", "ncf", "gpt"], [5, 10, 16], [Link(1e9, 3e-3), Link(4e9, 0.5e-3)]
    )
)
PREDICTED_MODELS = ["lenet", "ncf", "gpt"]
PREDICTED_EXECUTORS = [64, 256, 1024]
PREDICTED_LINKS = [Link(1e9, 250e-6), Link(10e9, 50e-6)]


def errors(costs: CostModel, runs: Sequence[Run]) -> list[float]:
    return [costs.step_seconds(run.job) / run.step_seconds - 1 for run in runs]


def verdict(costs: CostModel, runs: Sequence[Run]) -> str:
    sizes = list(map(abs, errors(costs, runs)))
    close = sum(size <= TOLERANCE for size in sizes)
    return (
        f"{close} of {len(runs)} are within {TOLERANCE:.0%}. The median error is "
        f"{median(sizes):.0%}, and the worst {max(sizes):.0%}."
    )


def link_name(link: Link) -> str:
    return f"{link.bits_per_second / 1e9:g} Gbit/s, {1000 * link.delay_seconds:g} ms"


def profile_table(profiles: Sequence[Profile]) -> str:
    rows = [["model", "samples on each executor", "compute, ms", "floats in the dense gradient"]]
    for profile in profiles:
        row = [f"`{profile.subject.name}`", str(profile.subject.samples)]
        row += [f"{1000 * profile.compute_seconds:.2f}", f"{profile.dense_floats:,}"]
        rows.append(row)
    return markdown(rows)


def run_table(costs: CostModel, runs: Sequence[Run]) -> str:
    cells: dict[tuple[str, str], list[str]] = {}
    for run, error in zip(runs, errors(costs, runs), strict=True):
        row = cells.setdefault((f"`{run.model}`", link_name(run.job.link)), [])
        row.append(f"{1000 * run.step_seconds:.1f} ({error:+.0%})")
    counts = dict.fromkeys(f"{run.executors} executors" for run in runs)
    rows = [[*labels, *row] for labels, row in cells.items()]
    return markdown([["model", "link", *counts], *rows], labels=2)


def prediction_table(costs: CostModel, profiles: Sequence[Profile]) -> str:
    counts = (f"{executors:,} executors" for executors in PREDICTED_EXECUTORS)
    rows = [["model", "link", *counts, "largest cost at the last"]]
    for profile, link in itertools.product(profiles, PREDICTED_LINKS):
        row = [f"`{profile.subject.name}`", link_name(link)]
        jobs = [profile.job(executors, link, cores=executors) for executors in PREDICTED_EXECUTORS]
        steps = map(costs.step_seconds, jobs)
        row += [
            f"{1000 * step:,.1f} ({100 * profile.compute_seconds / step:.2g}%)" for step in steps
        ]
        parts = costs.parts(jobs[-1])
        rows.append([*row, max(parts, key=parts.__getitem__)])
    return markdown(rows, labels=2)


def sections(
    profiles: Sequence[Profile], fitted: Sequence[Run], checked: Sequence[Run]
) -> Iterator[str]:
    costs = fit([run.job for run in fitted], [run.step_seconds for run in fitted])
    yield profile_table(profiles)
    yield (
        f"The fit: a byte costs a core {1e9 * costs.byte_seconds:.2f} ns, and "
        f"{1e9 * costs.crowding_seconds:.2f} ns more for each other executor on it. A message "
        f"costs {1e6 * costs.message_seconds:.0f} µs, and a byte of rows "
        f"{1e9 * costs.row_byte_seconds:.2f} ns. p is {1 + costs.overlap:.2f}. "
        f"Of the runs that it was fitted to, {verdict(costs, fitted)}"
    )
    yield (
        f"Of the runs that it has not seen, {verdict(costs, checked)} "
        "Their measured step in ms, with the model's error:"
    )
    yield run_table(costs, checked)
    yield (
        "**Predicted, not measured,** with a core and a link for each executor. The step in ms, "
        "with the efficiency:"
    )
    yield prediction_table(costs, [p for p in profiles if p.subject.name in PREDICTED_MODELS])


def parse_arguments() -> argparse.Namespace:
    parser = setting.new_parser("benchmarks.scaling", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--seconds", type=duration, default=1, help="of the timed steps in a run (default: 1)")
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
    testbed = Testbed(args.bin_dir, args.flags, args.seconds)
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        images = setting.unpack(args.data, scratch / "images", "train")
        podring = Podring(args.bin_dir / "podring")
        profiles = {
            model: testbed.profile(subjects.prepare(model, podring, images, scratch))
            for model in dict.fromkeys(model for model, _, _ in plan)
        }
        runs = [testbed.run(profiles[model], executors, link) for model, executors, link in plan]

    fitted, checked = runs[: len(FITTED)], runs[len(FITTED) :]
    if args.json:
        results = {"fitted": list(map(asdict, fitted)), "checked": list(map(asdict, checked))}
        args.json.write_text(json.dumps(results, indent=2) + "\n")
    flags = shlex.join(["--transport=grpc", *args.flags])
    print(
        f"{setting.cpu_name()}; all executors share {cores} cores; `{flags}`.",
        *sections(list(profiles.values()), fitted, checked),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
