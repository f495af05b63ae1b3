"""Measures what it costs a job to be watched: by its page, Prometheus and TensorBoard at once."""

import http.client
import math
import socket
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.report import markdown, ratios, spread
from benchmarks.setting import duration, positive
from benchmarks.workload import BUILT_IN, Workload

PROCESSES = 2
BATCH_SIZE = 32
# As often as the page asks, and far more often than Prometheus does.
SECONDS_BETWEEN_VISITS = 1


def visit_until(done: threading.Event, port: int) -> int:
    """Returns how many requests were answered."""
    answers = 0
    while not done.wait(SECONDS_BETWEEN_VISITS):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        try:
            for path in ("/state.json", "/metrics", "/readyz"):
                connection.request("GET", path)
                answer = connection.getresponse()
                answers += bool(answer.read()) and answer.status == 200
        except OSError:
            pass  # The job has not begun, or has ended.
        finally:
            connection.close()
    return answers


def watched_rate(podring: Podring, workload: Workload) -> float:
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    done = threading.Event()
    with setting.scratch_folder() as events, ThreadPoolExecutor(1) as pool:
        answers = pool.submit(visit_until, done, port)
        try:
            watched = podring.varied([f"--ui-port={port}", f"--tensorboard={events}"])
            rate = watched.samples_per_second(workload)
        finally:
            done.set()
    if answers.result() == 0:
        raise RunError("the job ended before its page was read; raise --seconds")
    return rate


def measure(podring: Podring, workload: Workload, rounds: int) -> list[str]:
    """A row of the table."""
    trials = {
        "unwatched": lambda: podring.varied(["--no-ui"]).samples_per_second(workload),
        "watched": lambda: watched_rate(podring, workload),
    }
    rates = defaultdict(list)
    for index in range(rounds):
        for name in setting.in_turn(list(trials), index):
            rates[name].append(trials[name]())
    costs = [100 * (1 - kept) for kept in ratios(rates["watched"], rates["unwatched"])]
    return [f"`{workload.model}`", spread(rates["unwatched"], ",.0f"), spread(costs, ".1f", "%")]


def main() -> None:
    parser = setting.new_parser("benchmarks.watching", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--models", nargs="+", choices=BUILT_IN, default=["lenet", "cnn"])
    add("--rounds", type=positive, default=11, help="runs of each kind (default: 11)")
    add("--seconds", type=duration, default=4, help="of training in a run (default: 4)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(PROCESSES)
    podring = Podring(args.bin_dir / "podring")

    rows = [["model", "samples/s with `--no-ui`", "watching costs"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        data = setting.unpack(args.data, scratch / "data", "train")
        for model in args.models:
            trial = Workload(str(data), model, BATCH_SIZE, 200, PROCESSES)
            steps = math.ceil(args.seconds * podring.samples_per_second(trial) / BATCH_SIZE)
            rows.append(measure(podring, replace(trial, steps=steps), args.rounds))
    print(f"{setting.cpu_name()}, {PROCESSES} executors on {cores} cores.", end=" ")
    print(f"Medians of {args.rounds} rounds, with their range.\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
