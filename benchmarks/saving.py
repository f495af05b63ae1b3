"""Measures what saving by default costs a job that has only --output."""

import subprocess
import time
from dataclasses import replace
from statistics import median

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.report import markdown
from benchmarks.setting import duration, positive
from benchmarks.turns import percent_lost, with_error
from benchmarks.workload import BUILT_IN, Workload

PROCESSES = 2
BATCH_SIZE = 32
SHORT_STEPS = 100
SHORT_JOBS_IN_A_ROUND = 4
NEVER = ["--checkpoint-every=1000h"]


def wall_seconds(podring: Podring, workload: Workload, with_output: bool) -> float:
    with setting.scratch_folder() as scratch:
        command = [str(podring.program), "train", *podring.flags_for(workload)]
        command += [f"--output={scratch / 'output'}"] if with_output else []
        start = time.monotonic()
        result = subprocess.run(command, capture_output=True, text=True)
        seconds = time.monotonic() - start
    if result.returncode != 0:
        raise RunError(result.stderr)
    return seconds


def added_milliseconds(podring: Podring, workload: Workload, pair_index: int) -> float:
    """By the last checkpoint and by the output itself, so an upper bound on the former."""
    seconds = {
        with_output: wall_seconds(podring, workload, with_output)
        for with_output in setting.in_turn([False, True], pair_index)
    }
    return 1000 * (seconds[True] - seconds[False])


def main() -> None:
    parser = setting.new_parser("benchmarks.saving", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--models", nargs="+", choices=BUILT_IN, default=["lenet", "cnn"])
    add("--rounds", type=positive, default=8, help="pairs of long jobs (default: 8)")
    add("--seconds", type=duration, default=10, help="of training in a long job (default: 10)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(PROCESSES)
    podring = Podring(args.bin_dir / "podring")

    rows = [["model", "throughput lost", "ms that --output adds to a short job"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        data = setting.unpack(args.data, scratch / "data", "train")
        for model in args.models:
            trial = Workload(str(data), model, BATCH_SIZE, 200, PROCESSES)
            long = trial.lasting(args.seconds, podring.samples_per_second(trial))
            lost = [percent_lost(podring, long, NEVER, [], index) for index in range(args.rounds)]
            short = replace(trial, steps=SHORT_STEPS)
            pairs = range(SHORT_JOBS_IN_A_ROUND * args.rounds)
            added = median(added_milliseconds(podring, short, index) for index in pairs)
            rows.append([f"`{model}`", with_error(lost), f"{added:.0f}"])
    print(f"{setting.cpu_name()}, {PROCESSES} executors on {cores} cores.", end=" ")
    print(f"Means of {args.rounds} rounds with their standard error, and medians.\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
