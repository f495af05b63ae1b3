"""Times podring and the fastest DDP from the command to a test accuracy, on one recipe."""

import argparse
import functools
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.peers import PEERS, TUNED_VARIABLES
from benchmarks.processes import Usage, run_together
from benchmarks.report import markdown, ratios, spread, times
from benchmarks.setting import in_turn, note, positive
from benchmarks.workload import BUILT_IN, MOMENTUM, Recipe

PROCESSES = 2
HEAT_STEPS = 80
DDP = ["ddp-eager", "ddp-scripted", "ddp-compiled"]


@dataclass(frozen=True)
class Run:
    seconds: float  # From the launch to the exit, with the model scored and saved.
    accuracy: float
    steps: int
    startup_seconds: float  # From the launch to the start of the first step.
    peak_megabytes: float  # Of the largest process.


def run_podring(podring: Podring, recipe: Recipe) -> tuple[Any, Usage]:
    return podring.train(
        f"--data={recipe.data}",
        f"--model={recipe.model}",
        f"--num-executors={recipe.processes}",
        f"--batch-size={recipe.batch_size}",
        f"--epochs={recipe.epochs}",
        f"--lr={recipe.learning_rate}",
        f"--momentum={MOMENTUM}",
        "--schedule=one-cycle",
        f"--seed={recipe.seed}",
    )


def run_ddp(peer: str, recipe: Recipe, *flags: str) -> tuple[Any, Usage]:
    """The ranks are started directly, which spares them the start-up time of `torchrun`."""
    with setting.scratch_folder() as scratch:
        command = [sys.executable, "-m", "benchmarks.accuracy_rank", PEERS[peer].style]
        command += [str(scratch), json.dumps(asdict(recipe)), *flags]
        ranks = [[*command, f"--rank={rank}"] for rank in range(recipe.processes)]
        usage = run_together(ranks, os.environ | TUNED_VARIABLES, scratch / "log")
        return json.loads((scratch / "summary.json").read_text()), usage


def estimate_seconds(peer: str, recipe: Recipe) -> float:
    if PEERS[peer].style == "compiled":
        run_ddp(peer, recipe, "--heat=1")  # Fills the compiler's cache.
    summary, usage = run_ddp(peer, recipe, f"--heat={HEAT_STEPS}")
    seconds: float = usage.seconds + summary["seconds_left"]
    note(f"heat: {peer} would train for {seconds:.1f} s")
    return seconds


def measure(
    contenders: Mapping[str, Callable[[Recipe], tuple[Any, Usage]]], recipe: Recipe, rounds: int
) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {name: [] for name in contenders}
    for index in range(rounds):
        for name in in_turn(list(contenders), index):
            summary, usage = contenders[name](replace(recipe, seed=index))
            run = Run(
                seconds=usage.seconds,
                accuracy=summary["test_accuracy"],
                steps=summary["steps"],
                startup_seconds=summary["first_step_unix_seconds"] - usage.launch_unix_seconds,
                peak_megabytes=usage.peak_megabytes,
            )
            note(f"round {index + 1}: {name}: {run.accuracy:.2%} in {run.seconds:.1f} s")
            runs[name].append(run)
    return runs


def table(runs: Mapping[str, Sequence[Run]], peer: str) -> str:
    rows = [["contender", "seconds", "times faster", "test accuracy", "start-up, s", "peak MB"]]
    for name, own in runs.items():
        seconds = [run.seconds for run in own]
        rows.append(
            [
                name,
                spread(seconds, ".1f"),
                "" if name == peer else times(ratios([r.seconds for r in runs[peer]], seconds)),
                spread([100 * run.accuracy for run in own], ".2f", unit="%"),
                spread([run.startup_seconds for run in own], ".2f"),
                f"{max(run.peak_megabytes for run in own):.0f}",
            ]
        )
    return markdown(rows)


def parse_arguments() -> argparse.Namespace:
    parser = setting.new_parser("benchmarks.accuracy", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--target", type=float, default=0.9, help="that every run must reach (default: 0.9)")
    add("--model", choices=BUILT_IN, default="cnn", help="default: cnn")
    add("--batch-size", type=positive, default=32, help="over both processes (default: 32)")
    add("--epochs", type=positive, default=2, help="default: 2")
    add("--lr", type=float, default=0.05, help="at the top of the cycle (default: %(default)s)")
    add("--peers", nargs="+", choices=DDP, default=DDP, help="a heat picks one (default: all)")
    add("--rounds", type=positive, default=3, help="each with its own seed (default: 3)")
    setting.add_variants(parser)
    setting.add_json(parser)
    args = parser.parse_args()
    if args.batch_size % PROCESSES:
        parser.error(f"DDP needs a --batch-size that is a multiple of {PROCESSES}")
    if not any(args.data.glob("t10k-images-idx3-ubyte*")):
        parser.error(f"{args.data} has no test split")
    return args


def main() -> None:
    args = parse_arguments()
    cores = setting.confine_to_cores(PROCESSES)
    recipe = Recipe(str(args.data), args.model, args.batch_size, args.epochs, args.lr, PROCESSES)
    podring = Podring(args.bin_dir / "podring")
    ours = [podring, *map(podring.varied, args.variant)]
    with setting.exit_on_failure():
        peer, *rivals = args.peers
        if rivals:
            peer = min(args.peers, key=lambda name: estimate_seconds(name, recipe))
        contenders = {own.name: functools.partial(run_podring, own) for own in ours}
        runs = measure({**contenders, peer: functools.partial(run_ddp, peer)}, recipe, args.rounds)

    print(
        f"{setting.cpu_name()}; {PROCESSES} processes on {cores} cores; PyTorch "
        f"{version('torch')}; `{args.model}`, epochs: {args.epochs}, batch: {args.batch_size}, "
        f"top rate: {args.lr}. Medians of {args.rounds} seeds, with their range.\n"
    )
    print(table(runs, peer))
    if args.json:
        results = {name: list(map(asdict, own)) for name, own in runs.items()}
        args.json.write_text(json.dumps(results, indent=2) + "\n")
    if short := [n for n, own in runs.items() if any(run.accuracy < args.target for run in own)]:
        sys.exit(f"{' and '.join(short)} ended below {args.target:.0%}; raise --epochs")


if __name__ == "__main__":
    main()
