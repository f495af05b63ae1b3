"""Times a warm session's calls, and an Optuna study with pruning beside plain PyTorch."""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import report, setting
from benchmarks.processes import run_together
from benchmarks.session import study, work
from benchmarks.session.calls import milliseconds_of_calls

CORES = 2
PYTORCH = {
    "PyTorch, 1 thread": ["--threads=1"],
    "PyTorch, 2 threads": ["--threads=2"],
}
PODRING = {
    "podring, 1 executor of 2 cores (the default)": ["--executors=1", "--threads=2"],
    "podring, 2 executors of 1 core": ["--executors=2", "--threads=1"],
    "podring, 1 executor of 1 core": ["--executors=1", "--threads=1"],
}


def run_study(flags: list[str], outcome: Path) -> dict[str, Any]:
    """Its `total` seconds run from the launch of Python to its exit."""
    command = [sys.executable, "-m", study.__name__, str(outcome), *flags]
    start = time.perf_counter()
    run_together([command], os.environ, outcome.with_suffix(".log"))
    return {"total": time.perf_counter() - start, **json.loads(outcome.read_text())}


def compare_studies(rows: int, args: argparse.Namespace, scratch: Path) -> str:
    common = [f"--rows={rows}", f"--trials={args.trials}"]
    # It also warms the page cache.
    leader = scratch / "leader.json"
    epochs = run_study([*common, *next(iter(PODRING.values()))], leader)["epochs"]
    contenders = PYTORCH | PODRING
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in contenders}
    for index in range(args.rounds):
        for name in setting.in_turn(list(contenders), index):
            flags = [*common, *contenders[name], f"--replay={leader}"]
            runs[name].append(run_study(flags, scratch / "outcome.json"))

    def figures(name: str, key: str) -> list[float]:
        return [run[key] for run in runs[name]]

    fastest = min(PYTORCH, key=lambda name: median(figures(name, "total")))
    table = [
        ["study", "whole process, s", "speed", "after importing torch, s", "speed", "best loss"]
    ]
    for name in contenders:
        row = [name]
        for key in ("total", "seconds"):
            speeds = report.ratios(figures(fastest, key), figures(name, key))
            row += [report.spread(figures(name, key), ".1f"), report.times(speeds)]
        table.append([*row, f"{median(figures(name, 'best')):.3f}"])
    pruned = sum(count < work.EPOCHS for count in epochs)
    return (
        f"{args.trials} trials of up to {work.EPOCHS} epochs on {rows:,} rows, in batches of "
        f"{work.BATCH}; {pruned} were pruned, which left {sum(epochs)} epochs.\n\n"
        f"{report.markdown(table)}"
    )


def main() -> None:
    parser = setting.new_parser("benchmarks.session", __doc__)
    parts = ["calls", "study"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts, help="%(default)s")
    about = "of the study's training data (default: %(default)s)"
    parser.add_argument(
        "--rows", nargs="+", type=setting.positive, default=[10_000, 50_000], help=about
    )
    for name, default in (("--calls", 50), ("--trials", 20), ("--rounds", 3)):
        parser.add_argument(name, type=setting.positive, default=default, help="%(default)s")
    args = parser.parse_args()
    os.environ["PODRING_BIN_DIR"] = str(args.bin_dir)
    print(f"{setting.cpu_name()}; {setting.confine_to_cores(CORES)} cores.", flush=True)

    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        if "calls" in args.parts:
            one, two = (milliseconds_of_calls(n, CORES // n, args.calls) for n in (1, 2))
            table = [["call, ms", "1 executor of 2 cores", "2 executors of 1 core"]]
            table += [[n, *(report.spread(of[n], ".1f") for of in (one, two))] for n in one]
            print(f"\n{report.markdown(table)}", flush=True)
        for rows in args.rows if "study" in args.parts else ():
            print(f"\n{compare_studies(rows, args, scratch)}", flush=True)


if __name__ == "__main__":
    main()
