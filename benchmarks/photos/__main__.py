"""Measures nets on photos beside the fastest of DDP and one PyTorch process."""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import report, setting
from benchmarks.contenders import Podring
from benchmarks.duel import CORES, STYLES, Peer, duel
from benchmarks.photos import works
from benchmarks.photos.works import Work

FEWEST_STEPS = 3
FILE_FLAGS = [f"--random-resized-crop={works.SIDE}", "--flip"]


@dataclass
class Bench:
    args: argparse.Namespace
    scratch: Path
    net: str

    def __post_init__(self) -> None:
        self.podring = Podring(self.args.bin_dir / "podring")
        self.tensors = self.scratch / f"{self.net}.npz"
        works.write_tensors(self.tensors, masks=self.net == "unet")
        self.model = self.scratch / f"{self.net}.podring"
        source = [f"--model={Path(__file__).with_name('model.py')}", f"--config=net={self.net}"]
        self.podring.run(self.model, "import", *source, f"--data={self.tensors}")
        self.peak_megabytes = 0.0

    def own_rate(self, steps: int, *flags: str) -> float:
        """Of every step, the cold first ones too."""
        job = [f"--model={self.model}", "--test-data=none", f"--num-executors={CORES}"]
        job += [f"--max-steps={steps}", f"--epochs={steps}", "--transport=grpc"]
        summary, usage = self.podring.train(*job, *flags)
        self.peak_megabytes = usage.peak_megabytes
        return float(summary["samples_per_second"])

    def own(self, work: Work, data: Path, *flags: str) -> Callable[[], float]:
        flags += (f"--data={data}", f"--batch-size={work.batch_size}")
        steps = int(self.own_rate(1, *flags) * self.args.seconds / work.batch_size)
        return functools.partial(self.own_rate, max(steps, FEWEST_STEPS), *flags)

    def row(
        self, work: Work, other: str, own: Callable[[], float], rate: Callable[[], float]
    ) -> list[str]:
        ours, theirs = duel(str(work), own, rate, self.args.rounds)
        name = f"{work.net}, frozen" if work.frozen else work.net
        return [name, other, str(work.batch_size), *report.rates_and_ratio(ours, theirs, ".1f")]

    def beside_pytorch(self, work: Work, data: Path, *flags: str) -> list[str]:
        peer = Peer("benchmarks.photos.peer", str(work), data)
        # With a sample for each rank the exchange outweighs the work, and one process has none.
        styles = ["ddp"] if work.batch_size == CORES else self.args.peers
        best = styles[0] if len(styles) == 1 else peer.fastest(styles, self.args.seconds / 3)
        rate = functools.partial(peer.rate, best, self.args.seconds)
        row = self.row(work, best, self.own(work, data, *flags), rate)
        rank = f"{peer.peak_megabytes['ddp']:.0f}" if "ddp" in peer.peak_megabytes else "-"
        return [*row, f"{self.peak_megabytes:.0f} / {rank}"]

    def rows(self) -> Iterator[list[str]]:
        photos = self.scratch / "photos"
        if self.args.files and not photos.exists():
            works.write_photos(photos, self.args.files)
        for batch_size in self.args.batch_sizes:
            work = Work(self.net, batch_size)
            if not self.args.files:
                yield self.beside_pytorch(work, self.tensors)
                continue
            from_files = self.own(work, photos, *FILE_FLAGS)
            yield [
                *self.row(work, "podring on tensors", from_files, self.own(work, self.tensors)),
                "-",
            ]
            frozen = Work(self.net, batch_size, frozen=True)
            yield self.beside_pytorch(frozen, photos, *FILE_FLAGS, f"--freeze=!{works.HEAD}")


def main() -> None:
    parser = setting.new_parser("benchmarks.photos", __doc__)
    add = parser.add_argument
    nets = works.TUNED + works.HELD_OUT
    add("--nets", nargs="+", default=nets, help="unet, vit_tiny or any of torchvision's")
    add("--batch-sizes", nargs="+", type=setting.positive, default=[2, 8, 32])
    add("--files", type=setting.positive, help="train a ResNet on so many JPEG files instead")
    add("--peers", nargs="+", choices=STYLES, default=STYLES, help="(default: all)")
    add("--seconds", type=setting.duration, default=3, help="of each run (default: 3)")
    add("--rounds", type=setting.positive, default=3, help="(default: 3)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(CORES)
    rows = [["net", "peer", "batch", "podring, samples/s", "peer, samples/s", "ratio"]]
    rows[0].append("MB, executor / DDP rank")
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        for net in args.nets:
            rows += Bench(args, scratch, net).rows()
    print(f"{setting.cpu_name()}; {CORES} executors over gRPC on {cores} cores.\n")
    print(report.markdown(rows, labels=2))


if __name__ == "__main__":
    main()
