"""Measures how podring reads data, and prints a Markdown table for each part."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks.data.comparison import Comparison, Run
from benchmarks.data.parts import PARTS, Bench
from benchmarks.data.report import markdown_table
from benchmarks.processes import RunError
from benchmarks.setting import (
    ROOT,
    confine_to_cores,
    cpu_name,
    in_turn,
    note,
    positive,
    scratch_folder,
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.data", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder of IDX files under MNIST's names")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="default: all")
    add("--cores", type=positive, default=2, help="for contenders and servers (default: 2)")
    add("--rounds", type=positive, default=3, help="runs of each contender (default: 3)")
    add("--memory", type=positive, default=128, help="MiB for a streaming executor (default: 128)")
    add("--steps", type=positive, help="end each job early (default: whole epochs)")
    add("--scratch", type=Path, default=ROOT / "build", help="a folder on a disk with 6 GB free")
    add("--bin-dir", type=Path, default=ROOT / "build/bin", help="the folder that holds podring")
    add("--json", type=Path, metavar="FILE", help="also write every run's figures here")
    args = parser.parse_args()
    if not (args.bin_dir / "podring").is_file():
        parser.error(f"{args.bin_dir} has no podring; run `make` or pass --bin-dir")
    for folder in (args.data, args.scratch):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    return args


def measure(comparisons: Sequence[Comparison], rounds: int) -> Iterator[Run]:
    for index in range(rounds):
        for comparison in comparisons:
            for name in in_turn(list(comparison.contenders), index):
                note(f"round {index + 1}/{rounds}: {comparison.data}, {name}")
                with scratch_folder() as scratch:
                    measurement = comparison.contenders[name].measure(scratch)
                yield Run(comparison.data, name, measurement)


def main() -> None:
    args = parse_arguments()
    cores = confine_to_cores(args.cores)
    setting = {"cpu": cpu_name(), "cores": cores, "pandas": version("pandas")}
    print(
        f"{setting['cpu']}, {cores} cores, pandas {setting['pandas']}. Medians of {args.rounds} "
        "rounds, with their range. A ratio is to the first row of the same data."
    )

    results = {}
    for name in (name for name in PARTS if name in args.parts):
        part = PARTS[name]
        with tempfile.TemporaryDirectory(prefix="benchmark-", dir=args.scratch) as folder:
            bench = Bench(
                program=args.bin_dir / "podring",
                data=args.data,
                folder=Path(folder).resolve(),
                cores=cores,
                memory_mebibytes=args.memory,
                steps=args.steps,
            )
            with part.set_up(bench) as comparisons:
                runs = list(measure(comparisons, args.rounds))
        print(f"\n{part.title}\n\n{markdown_table(runs, part.columns)}", flush=True)
        results[name] = [asdict(run) for run in runs]
    if args.json:
        args.json.write_text(json.dumps({**setting, "parts": results}, indent=2) + "\n")


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
