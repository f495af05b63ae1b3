"""Measures what it costs a job to be watched: by its page, Prometheus and TensorBoard at once.

That work is all the driver's, so its CPU time bounds the cost where noise hides it.
"""

import contextlib
import http.client
import itertools
import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.report import markdown, ratios, spread
from benchmarks.setting import duration, positive
from benchmarks.workload import BUILT_IN, Workload

PROCESSES = 2
BATCH_SIZE = 32
PATHS = ("/state.json", "/metrics", "/healthz")
# As often as the page asks, and far more often than Prometheus does.
SECONDS_BETWEEN_VISITS = 1


@dataclass(frozen=True)
class Run:
    samples_per_second: float
    driver_cores: float  # The median over the run's seconds.


def driver_cpu_seconds() -> float:
    """The driver is this process's only child."""
    (driver,) = Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
    threads = Path(f"/proc/{driver}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def visit(port: int, path: str) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        if not connection.getresponse().read():
            raise RunError(f"{path} is empty")


def follow(done: threading.Event, port: int, paths: Sequence[str]) -> list[float]:
    """Returns the cores that the driver used from each visit to the next."""
    readings = []
    while not done.wait(SECONDS_BETWEEN_VISITS):
        with contextlib.suppress(OSError, ValueError):  # The job has not begun, or has ended.
            for path in paths:
                visit(port, path)
            readings.append((time.monotonic(), driver_cpu_seconds()))
    return [(b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(readings)]


def run(podring: Podring, workload: Workload, watched: bool) -> Run:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    done = threading.Event()
    with setting.scratch_folder() as events, ThreadPoolExecutor(1) as pool:
        flags = [f"--ui-port={port}", f"--tensorboard={events}"] if watched else ["--no-ui"]
        cores = pool.submit(follow, done, port, PATHS if watched else ())
        try:
            rate = podring.varied(flags).samples_per_second(workload)
        finally:
            done.set()
    if not cores.result():
        raise RunError("the job ended before it was visited twice; raise --seconds")
    return Run(rate, median(cores.result()))


def measure(podring: Podring, workload: Workload, rounds: int) -> list[str]:
    """A row of the table."""
    runs = defaultdict(list)
    for index in range(rounds):
        for watched in setting.in_turn([False, True], index):
            runs[watched].append(run(podring, workload, watched))
    shares = ([100 * one.driver_cores for one in runs[watched]] for watched in (False, True))
    rates = ([one.samples_per_second for one in runs[watched]] for watched in (True, False))
    lost = [100 * (1 - kept) for kept in ratios(*rates)]
    row = [f"`{workload.model}`", *(spread(share, ".2f", "%") for share in shares)]
    return [*row, spread(lost, ".1f", "%")]


def main() -> None:
    parser = setting.new_parser("benchmarks.watching", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--models", nargs="+", choices=BUILT_IN, default=["lenet", "cnn"])
    add("--rounds", type=positive, default=7, help="runs of each kind (default: 7)")
    add("--seconds", type=duration, default=6, help="of training in a run (default: 6)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(PROCESSES)
    podring = Podring(args.bin_dir / "podring")

    rows = [["model", "the driver's share of a core, `--no-ui`", "watched", "throughput lost"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        data = setting.unpack(args.data, scratch / "data", "train")
        for model in args.models:
            trial = Workload(str(data), model, BATCH_SIZE, 200, PROCESSES)
            workload = trial.lasting(args.seconds, podring.samples_per_second(trial))
            rows.append(measure(podring, workload, args.rounds))
    print(f"{setting.cpu_name()}, {PROCESSES} executors on {cores} cores.", end=" ")
    print(f"Medians of {args.rounds} rounds, with their range.\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
