"""Measures recommenders and `tabular` beside the fastest of DDP and one PyTorch process."""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import report, setting
from benchmarks.contenders import Podring
from benchmarks.duel import CORES, STYLES, Peer, duel
from benchmarks.tables.works import WORKS, write_data, write_table


@dataclass
class Bench:
    args: argparse.Namespace
    scratch: Path

    def __post_init__(self) -> None:
        self.podring = Podring(self.args.bin_dir / "podring")
        self.touched: dict[Path, float] = {}

    def data_of(self, name: str, scale: int) -> Path:
        kind = WORKS[name].data
        path: Path = (
            self.args.table
            if kind == "table" and self.args.table
            else self.scratch / f"{kind}-{scale}"
        )
        if not path.exists() and kind == "table":
            write_table(path)
        elif not path.exists():
            self.touched[path] = write_data(kind, self.args.samples, scale, path)
        return path

    def flags_of(self, name: str, scale: int) -> list[str]:
        work = WORKS[name]
        flags = [f"--data={self.data_of(name, scale)}", "--test-data=none", "--transport=grpc"]
        flags += [f"--num-executors={CORES}", f"--batch-size={work.batch_size}"]
        if work.net == "tabular":
            return [*flags, "--label-column=last", f"--epochs={self.args.samples // 32_768 + 1}"]
        config = {"net": work.net, "optimizer": work.optimizer, "scale": scale}
        flags += [f"--config={key}={value}" for key, value in config.items()]
        return [*flags, f"--model={Path(__file__).with_name('model.py')}", "--label-column=label"]

    def own_rate(self, name: str, scale: int = 1) -> float:
        """From the first step until the driver has the weights, with every row caught up."""
        summary, _ = self.podring.train(*self.flags_of(name, scale))
        if self.args.scale:  # The steps alone, since fetching the weights grows with them.
            return float(summary["samples_per_second"])
        return float(
            summary["train_samples"] / (summary["wall_seconds"] - summary["startup_seconds"])
        )

    def fastest_peer(self, name: str) -> tuple[str, Callable[[], float]]:
        data = self.data_of(name, 1)
        if WORKS[name].net == "tabular":
            data = self.scratch / "tabular"
            self.podring.run(data, "train", *self.flags_of(name, 1), "--max-steps=1")
        peer = Peer("benchmarks.tables.peer", name, data)
        best = peer.fastest(self.args.peers, self.args.seconds / 3)
        return best, functools.partial(peer.rate, best, self.args.seconds)

    def row_of(self, name: str) -> list[str]:
        rate: Callable[[], float] = functools.partial(self.own_rate, name, self.args.scale)
        other = f"podring with {self.args.scale} times the rows"
        if not self.args.scale:
            other, rate = self.fastest_peer(name)
        ours, theirs = duel(name, functools.partial(self.own_rate, name), rate, self.args.rounds)
        touched = f"{self.touched.get(self.data_of(name, 1), 1):.0%}"
        return [name, other, touched, *report.rates_and_ratio(ours, theirs)]


def main() -> None:
    parser = setting.new_parser("benchmarks.tables", __doc__)
    add = parser.add_argument
    add("--works", nargs="+", choices=WORKS, default=list(WORKS), help="(default: all)")
    add("--peers", nargs="+", choices=STYLES, default=STYLES, help="(default: all)")
    add("--table", type=Path, help="for tabular, with the label last (default: a made-up one)")
    add("--samples", type=setting.positive, default=1 << 22, help="of podring's run")
    add("--seconds", type=setting.duration, default=3, help="of a peer's run (default: 3)")
    add("--rounds", type=setting.positive, default=3, help="(default: 3)")
    add(
        "--scale", type=setting.positive, help="compare with so many times the rows, not with peers"
    )
    args = parser.parse_args()
    cores = setting.confine_to_cores(CORES)
    rows = [["work", "peer", "rows touched", "podring, samples/s", "peer, samples/s", "ratio"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        bench = Bench(args, scratch)
        rows += map(bench.row_of, args.works)
    print(f"{setting.cpu_name()}; {CORES} executors over gRPC on {cores} cores.\n")
    print(report.markdown(rows, labels=2))


if __name__ == "__main__":
    main()
