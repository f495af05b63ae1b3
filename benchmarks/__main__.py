"""Runs podring and PyTorch DDP in turn on the same work and cores, and prints a Markdown table."""

import argparse
import itertools
import json
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks.contenders import ROOT, Contender, Ddp, Podring
from benchmarks.processes import RunError
from benchmarks.report import markdown_table
from benchmarks.setting import confine_to_cores, cpu_name, positive
from benchmarks.workload import BUILT_IN, DDP_STYLES, IMPORTED, Run, Workload

SAMPLES = BUILT_IN | IMPORTED
TRANSPORTS = ["auto", "grpc"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder of IDX files under MNIST's names")
    add("--models", nargs="+", choices=SAMPLES, default=list(BUILT_IN), help="default: the zoo")
    add("--peers", nargs="*", choices=DDP_STYLES, default=["tuned", "tutorial"], help="of DDP")
    add("--transports", nargs="+", choices=TRANSPORTS, default=TRANSPORTS, help="default: both")
    add("--imported", action="store_true", help="also import the zoo's models from PyTorch")
    add("--batch-size", type=positive, default=32, help="over all processes (default: 32)")
    add("--processes", type=positive, default=2, help="executors or ranks (default: 2)")
    add("--rounds", type=positive, default=3, help="runs of each contender (default: 3)")
    add("--steps", type=positive, help="timed steps in a run (default: depends on the model)")
    add("--bin-dir", type=Path, default=ROOT / "build/bin", help="the folder that holds podring")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    args = parser.parse_args()
    if args.batch_size % args.processes:
        parser.error("DDP needs a --batch-size that is a multiple of --processes")
    if not (args.bin_dir / "podring").is_file():
        parser.error(f"{args.bin_dir} has no podring; run `make` or pass --bin-dir")
    return args


def measure(
    workloads: Sequence[Workload], contenders: Sequence[Contender], rounds: int
) -> Iterator[Run]:
    for index, workload in itertools.product(range(rounds), workloads):
        # Alternate the order, so that no contender always runs on the machine another has warmed.
        for contender in reversed(contenders) if index % 2 else contenders:
            with tempfile.TemporaryDirectory(prefix="podring-benchmark-") as scratch:
                measurement = contender.measure(workload, Path(scratch))
            print(
                f"round {index + 1}/{rounds}: {workload.model}, {contender.name}: "
                f"{measurement.samples_per_second:,.0f} samples/s",
                file=sys.stderr,
            )
            yield Run(workload, contender.name, measurement)


def main() -> None:
    args = parse_arguments()
    cores = confine_to_cores(args.processes)

    workloads = [
        Workload(
            data=str(args.data),
            model=model,
            batch_size=args.batch_size,
            steps=args.steps or math.ceil(SAMPLES[model] / args.batch_size),
            processes=args.processes,
        )
        for model in args.models
    ]
    ours = [Podring(args.bin_dir / "podring", transport) for transport in args.transports]
    peers = [Ddp(style) for style in args.peers]
    baselines = [peer.name for peer in peers]
    if args.imported:
        baselines.append(ours[0].name)
        ours.append(replace(ours[0], imports_zoo=True))
    try:
        runs = list(measure(workloads, [*ours, *peers], args.rounds))
    except RunError as error:
        sys.exit(str(error))

    setting = {"cpu": cpu_name(), "cores": cores, "pytorch": version("torch")}
    print(
        f"{setting['cpu']}, {args.processes} processes on {cores} cores, float32, "
        f"global batch {args.batch_size}, PyTorch {setting['pytorch']}. "
        f"Medians of {args.rounds} rounds, with their range.\n"
    )
    print(markdown_table(runs, baselines))
    if args.json:
        results = {**setting, "runs": [asdict(run) for run in runs]}
        args.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
