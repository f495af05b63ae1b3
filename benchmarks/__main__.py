"""Runs podring and its peers in turn on the same work and cores, and prints Markdown tables."""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.peers import HOROVOD_BIN, PEERS, Peer
from benchmarks.processes import RunError
from benchmarks.race import Cell, race
from benchmarks.setting import duration, positive
from benchmarks.throughput_tables import ALONE, GRPC, heat_table, ratio_table
from benchmarks.workload import BUILT_IN, MODELS, USUAL, Workload


def parse_arguments() -> argparse.Namespace:
    has_horovod = (HOROVOD_BIN / "python").exists()
    peers = [p for p in PEERS if p != "ddp-tutorial" and (has_horovod or p != "horovod")]
    parser = setting.new_parser("benchmarks", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=USUAL, help="%(default)s")
    add("--batch-sizes", nargs="+", type=positive, default=[32, 256], help="global: %(default)s")
    add("--peers", nargs="*", choices=PEERS, default=peers, help="%(default)s")
    add("--imported", action="store_true", help="also import the zoo's models from PyTorch")
    add("--processes", type=positive, default=2, help="executors or ranks (default: 2)")
    add("--rounds", type=positive, default=3, help="runs of each contender (default: 3)")
    add("--seconds", type=duration, default=1, help="of training in a run (default: 1)")
    setting.add_variants(parser)
    setting.add_json(parser)
    args = parser.parse_args()
    if any(size % args.processes for size in args.batch_sizes):
        parser.error("DDP needs --batch-sizes that are multiples of --processes")
    if "horovod" in args.peers and not has_horovod:
        parser.error("Horovod is not installed; run `make peers-environment`")
    return args


def count_operations(data: Path, models: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.operations", str(data), *models]
    result = subprocess.run(command, cwd=setting.ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        raise RunError(f"cannot count the models' operations:\n{result.stderr}")
    return dict(json.loads(result.stdout))


def contenders(args: argparse.Namespace, model: str, data: Path) -> list[Podring]:
    podring = Podring(args.bin_dir / "podring")
    ours = []
    if model not in BUILT_IN:
        podring = replace(podring, model=podring.import_model(model, data, data.with_name(model)))
    elif args.imported:
        imported = podring.import_model(model, data, data.with_name(model))
        ours.append(replace(podring, name="imported", model=imported))
    return [
        podring,
        replace(podring, name=GRPC, flags=["--transport=grpc"]),
        replace(podring, name=ALONE, alone=True),
        *ours,
        *map(podring.varied, args.variant),
    ]


def measure(args: argparse.Namespace, data: Path) -> Iterator[Cell]:
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(Peer.start(name, args.processes)) for name in args.peers]
        for model in dict.fromkeys(args.models):
            ours = contenders(args, model, data)
            fields = [
                [p for p in peers if p.kind.distributed == distributed and p.kind.has(model)]
                for distributed in (True, False)
            ]
            for batch_size in args.batch_sizes:
                workload = Workload(str(data), model, batch_size, 0, args.processes)
                yield race(workload, ours, fields, args.rounds, args.seconds)


def main() -> None:
    args = parse_arguments()
    cores = setting.confine_to_cores(args.processes)
    cells = []
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        # Without the test split, which podring would score after every run.
        data = setting.unpack(args.data, scratch / "data", "train")
        peak = 0.0
        operations = count_operations(data, args.models)
        facts = {"cpu": setting.cpu_name(), "cores": cores, "pytorch": version("torch")}
        for cell in measure(args, data):
            cells.append(cell)
            # The highest, since one from a slow spell of the machine would flatter every cell.
            figures = Podring(args.bin_dir / "podring").bench("--parts=peak")
            peak = max(peak, figures["peak_flops"]["max"])
            facts |= {"peak_flops": peak, "operations": operations}
            if args.json:  # After each cell, so that a failure loses only the last.
                results = {**facts, "cells": list(map(asdict, cells))}
                args.json.write_text(json.dumps(results, indent=2) + "\n")

    print(
        f"{facts['cpu']}, with a peak of {peak / 1e9:.1f} GFLOPS a core; {args.processes} "
        f"processes on {cores} cores; float32; PyTorch {facts['pytorch']}. "
        f"Medians of {args.rounds} rounds, with their range.\n"
    )
    print(ratio_table(cells, operations, cores * peak))
    setting.note(f"\nThe peers' samples/s in the heat:\n\n{heat_table(cells, operations)}")


if __name__ == "__main__":
    main()
