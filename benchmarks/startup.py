"""Times the way from the command to the first step of an imported model, beside DDP's."""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import report, setting, startup_model
from benchmarks.processes import run_together
from benchmarks.startup_model import BATCH, CLASSES, IMAGE, LARGE, RANKS, SEQUENCE
from benchmarks.workload import BUILT_IN, MODELS

VARIABLES = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "PODRING_PYTHON": sys.executable}


def podring_seconds(program: Path, name: str, data: Path, folder: Path) -> float:
    command = [program, "train", "--model", startup_model.__file__, "--config", f"net={name}"]
    command += ["--py-files", setting.ROOT / "benchmarks", "--data", data, "--max-steps=1"]
    command += [f"--num-executors={RANKS}", "--output", folder / "out", "--no-ui"]
    usage = run_together([list(map(str, command))], os.environ | VARIABLES, folder / "log")
    summary = json.loads((folder / "out/summary.json").read_text())
    return float(summary["first_step_unix_seconds"]) - usage.launch_unix_seconds


def ddp_seconds(_: Path, name: str, data: Path, folder: Path) -> float:
    """The ranks are started directly, which spares them the start-up time of `torchrun`."""
    command = [sys.executable, "-m", startup_model.__name__, name, str(data), str(folder)]
    ranks = [[*command, str(rank)] for rank in range(RANKS)]
    usage = run_together(ranks, os.environ | VARIABLES, folder / "log")
    return max(float(f.read_text()) for f in folder.glob("began-*")) - usage.launch_unix_seconds


def main() -> None:
    names = [*(name for name in MODELS if name not in BUILT_IN), *LARGE]
    parser = setting.new_parser("benchmarks.startup", __doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names, help="%(default)s")
    parser.add_argument("--rounds", type=setting.positive, default=3, help="(default: 3)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(RANKS)
    rows = [["model", "podring, s", "DDP, s", "podring over DDP"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        for name in args.models:
            shape = (BATCH, *(SEQUENCE if name == "gru" else IMAGE))
            x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
            np.savez(data := scratch / "data.npz", x=x, y=np.arange(BATCH) % CLASSES)
            seconds: dict[object, list[float]] = {podring_seconds: [], ddp_seconds: []}
            for index in range(args.rounds):
                for run in setting.in_turn([podring_seconds, ddp_seconds], index):
                    with tempfile.TemporaryDirectory(dir=scratch) as folder:
                        seconds[run].append(run(args.bin_dir / "podring", name, data, Path(folder)))
            ours, theirs = seconds.values()
            figures = [report.spread(ours, ".1f"), report.spread(theirs, ".1f")]
            rows.append([name, *figures, report.times(report.ratios(ours, theirs))])
    print(f"{setting.cpu_name()}; {RANKS} processes on {cores} cores.\n")
    print(report.markdown(rows))


if __name__ == "__main__":
    main()
