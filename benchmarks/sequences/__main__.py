"""Measures forecasting and text models beside the fastest of DDP and one PyTorch process."""

import argparse
import functools
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks import report, setting
from benchmarks.contenders import Podring
from benchmarks.duel import CORES, STYLES, Peer, duel
from benchmarks.sequences.works import BATCH_SIZE, WORKS

PEER = "benchmarks.sequences.peer"
# Against one of these, podring runs with the flags beside it. The other is podring as usual, or
# for `autocast` PyTorch.
VARIANTS = {
    "two-executors": ["--num-executors=1", f"--executor-cores={CORES}"],
    "float32": ["--precision=bf16"],
    "autocast": ["--precision=bf16"],
}


@dataclass
class Bench:
    args: argparse.Namespace
    scratch: Path
    name: str

    def __post_init__(self) -> None:
        self.podring = Podring(self.args.bin_dir / "podring")
        self.data = self.scratch / f"{WORKS[self.name]}.npz"
        command = [sys.executable, "-m", PEER, self.name, str(self.data)]
        self.operations = int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        self.model = self.scratch / f"{self.name}.podring"
        source = [f"--model={Path(__file__).with_name('model.py')}", f"--config=net={self.name}"]
        self.podring.run(self.model, "import", *source, f"--data={self.data}")
        self.peak_megabytes = 0.0
        self.steps = 3
        self.steps += int(self.own_rate() * self.args.seconds / BATCH_SIZE)

    def own_rate(self, *flags: str) -> float:
        """Of every step, the cold first ones too."""
        job = [f"--model={self.model}", f"--data={self.data}", "--test-data=none"]
        job += [f"--batch-size={BATCH_SIZE}", f"--max-steps={self.steps}", f"--epochs={self.steps}"]
        if not any(flag.startswith("--num-executors") for flag in flags):
            job.append(f"--num-executors={CORES}")
        summary, usage = self.podring.train(*job, "--transport=grpc", *flags)
        self.peak_megabytes = usage.peak_megabytes
        return float(summary["samples_per_second"])

    def row(self, peak_flops: float) -> list[str]:
        other, seconds = self.args.against, self.args.seconds
        own = functools.partial(self.own_rate, *VARIANTS.get(other, ()))
        peer = Peer(PEER, self.name, self.data)
        other = other or peer.fastest(self.args.peers, seconds / 3)
        is_pytorch = other in (*STYLES, "autocast")
        rate = functools.partial(peer.rate, other, seconds) if is_pytorch else self.own_rate
        ours, theirs = duel(self.name, own, rate, self.args.rounds)
        row = [self.name, other, *report.rates_and_ratio(ours, theirs)]
        if self.args.against:
            return row
        rank = f"{peer.peak_megabytes['ddp']:.0f}" if "ddp" in peer.peak_megabytes else "-"
        share = statistics.median(ours) * self.operations / peak_flops
        return [*row, f"{share:.0%}", f"{self.peak_megabytes:.0f} / {rank}"]


def main() -> None:
    parser = setting.new_parser("benchmarks.sequences", __doc__)
    add = parser.add_argument
    add("--works", nargs="+", choices=WORKS, default=list(WORKS), help="(default: all)")
    add("--peers", nargs="+", choices=STYLES, default=STYLES, help="(default: all)")
    add("--against", choices=VARIANTS, help="one executor against two, or bf16 against these")
    add("--seconds", type=setting.duration, default=3, help="of each run (default: 3)")
    add("--rounds", type=setting.positive, default=3, help="(default: 3)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(CORES)
    rows = [["work", "peer", "podring, samples/s", "peer, samples/s", "ratio"]]
    rows[0] += [] if args.against else ["share of the peak", "MB, executor / DDP rank"]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        peak = Podring(args.bin_dir / "podring").bench("--parts=peak")["peak_flops"]["max"]
        rows += (Bench(args, scratch, name).row(cores * peak) for name in args.works)
    print(f"{setting.cpu_name()}, with a peak of {peak / 1e9:.0f} GFLOPS a core; {cores} cores.\n")
    print(report.markdown(rows, labels=2))


if __name__ == "__main__":
    main()
