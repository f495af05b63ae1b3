"""Measures Keras models on podring beside TensorFlow, in one process and on two workers."""

import argparse
import contextlib
import functools
import importlib.metadata
import importlib.util
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import report, setting
from benchmarks.contenders import Podring
from benchmarks.duel import CORES
from benchmarks.keras_nets.works import WORKS, write_data
from benchmarks.processes import run_together

PEER_VARIABLES = {"KERAS_BACKEND": "tensorflow", "TF_CPP_MIN_LOG_LEVEL": "2"}
HEAT_SHARE = 4  # A heat has this many times fewer steps than a round.


@dataclass(frozen=True)
class Style:
    """A way to run TensorFlow."""

    workers: int
    xla: bool
    threads: tuple[int, int]  # Within an operation, and between operations.

    def __str__(self) -> str:
        return f"{'XLA' if self.xla else 'no XLA'}, {self.threads[0]}x{self.threads[1]} threads"


PEERS = {
    "one process": [
        Style(1, xla, threads)
        for xla in (False, True)
        for threads in ((CORES, 1), (CORES, CORES), (1, CORES), (1, 1))
    ],
    "MultiWorkerMirroredStrategy": [
        Style(CORES, xla, threads) for xla in (False, True) for threads in ((1, 1), (1, CORES))
    ],
}


@dataclass(frozen=True)
class Bench:
    args: argparse.Namespace
    name: str
    data: Path

    @property
    def steps(self) -> int:
        return self.args.steps or WORKS[self.name].steps

    def own_rate(self) -> float:
        """From the first step until the driver has the weights."""
        summary, _ = Podring(self.args.bin_dir / "podring").train(
            f"--model={Path(__file__).with_name('model.py')}",
            f"--config=net={self.name}",
            f"--data={self.data}",
            "--label-column=label",
            "--test-data=none",
            "--transport=grpc",
            f"--num-executors={CORES}",
            f"--batch-size={WORKS[self.name].batch_size}",
            f"--max-steps={self.steps}",
            f"--epochs={self.steps}",  # Enough for any dataset.
        )
        samples = summary["steps"] * WORKS[self.name].batch_size
        return float(samples / (summary["wall_seconds"] - summary["startup_seconds"]))

    def peer_rate(self, style: Style, steps: int) -> float:
        with setting.scratch_folder() as scratch:
            command = [sys.executable, "-m", "benchmarks.keras_nets.peer", self.name]
            command += [str(self.data), str(scratch / "rate"), f"--steps={steps}"]
            command += ["--threads", *map(str, style.threads), *["--xla"] * style.xla]
            if style.workers > 1:
                command += ["--ports", *map(str, free_ports(style.workers))]
            ranks = [[*command, f"--rank={rank}"] for rank in range(style.workers)]
            run_together(ranks, os.environ | PEER_VARIABLES, scratch / "log")
            return float((scratch / "rate").read_text())

    def fastest(self, peer: str) -> Style:
        heat = {}
        for style in PEERS[peer][: self.args.styles]:
            heat[style] = self.peer_rate(style, self.steps // HEAT_SHARE)
            setting.note(f"{self.name}, heat: {peer}, {style}: {heat[style]:,.0f} samples/s")
        return max(heat, key=heat.__getitem__)

    def rows(self) -> list[list[str]]:
        """One for each peer, with the faster one first."""
        styles = {peer: self.fastest(peer) for peer in PEERS}
        runs: dict[str, Callable[[], float]] = {"podring": self.own_rate}
        for peer, style in styles.items():
            runs[peer] = functools.partial(self.peer_rate, style, self.steps)
        rates: dict[str, list[float]] = {contender: [] for contender in runs}
        for index in range(self.args.rounds):
            for contender in setting.in_turn(list(runs), index):
                rates[contender].append(rate := runs[contender]())
                setting.note(f"{self.name}, round {index + 1}: {contender}: {rate:,.0f} samples/s")
        ours = rates["podring"]
        return [
            [self.name, f"{peer} ({styles[peer]})", *report.rates_and_ratio(ours, rates[peer])]
            for peer in sorted(PEERS, key=lambda peer: -median(rates[peer]))
        ]


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def main() -> None:
    parser = setting.new_parser("benchmarks.keras_nets", __doc__)
    add = parser.add_argument
    add("--works", nargs="+", choices=WORKS, default=list(WORKS), help="(default: all)")
    add("--steps", type=setting.positive, help="of each run (default: each work's own)")
    add("--rounds", type=setting.positive, default=3, help="(default: 3)")
    add("--styles", type=setting.positive, help="try only so many of each peer's settings")
    args = parser.parse_args()
    if importlib.util.find_spec("tensorflow") is None:
        parser.error("this Python has no TensorFlow; run `make bench-keras`")
    os.environ.setdefault("PODRING_PYTHON", sys.executable)
    cores = setting.confine_to_cores(CORES)
    rows = [["work", "TensorFlow", "podring, samples/s", "TensorFlow, samples/s", "ratio"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        for name in args.works:
            write_data(name, scratch / name)
            rows += Bench(args, name, scratch / name).rows()
    versions = {name: importlib.metadata.version(name) for name in ("tensorflow", "keras")}
    print(f"{setting.cpu_name()}; {CORES} executors over gRPC on {cores} cores.")
    print("TensorFlow {tensorflow} and Keras {keras}.\n".format(**versions))
    print(report.markdown(rows, labels=2))


if __name__ == "__main__":
    main()
