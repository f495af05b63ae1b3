"""Measures what it costs a job to be watched: by its page, Prometheus and TensorBoard at once."""

import contextlib
import http.client
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.report import markdown
from benchmarks.setting import duration, positive
from benchmarks.turns import percent_lost, with_error
from benchmarks.workload import BUILT_IN, Workload

PROCESSES = 2
BATCH_SIZE = 32
UNWATCHED = ["--no-ui"]
PATHS = ("/state.json", "/metrics", "/healthz")
# Once for each second that the job runs: as often as the page asks, and more than Prometheus does.
SECONDS_BETWEEN_VISITS = 2


def visit_until(done: threading.Event, port: int) -> int:
    """Returns the number of answers."""
    answers = 0
    while not done.wait(SECONDS_BETWEEN_VISITS):
        for path in PATHS:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
            # The job may have ended.
            with contextlib.closing(connection), contextlib.suppress(OSError):
                connection.request("GET", path)
                answers += bool(connection.getresponse().read())
    return answers


@contextlib.contextmanager
def watching(events: Path) -> Iterator[list[str]]:
    """Gives the flags for a job, and visits it meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        answers = pool.submit(visit_until, done, port)
        try:
            yield [f"--ui-port={port}", f"--tensorboard={events}"]
        finally:
            done.set()
    if answers.result() < len(PATHS):
        raise RunError("the job ended before it was visited; raise --seconds")


def cost(podring: Podring, workload: Workload, watched: bool, round_index: int) -> float:
    with setting.scratch_folder() as scratch, contextlib.ExitStack() as stack:
        flags = stack.enter_context(watching(scratch / "events")) if watched else UNWATCHED
        return percent_lost(podring, workload, UNWATCHED, flags, round_index)


def main() -> None:
    parser = setting.new_parser("benchmarks.watching", __doc__)
    setting.add_data(parser)
    add = parser.add_argument
    add("--models", nargs="+", choices=BUILT_IN, default=["lenet", "cnn"])
    add("--rounds", type=positive, default=16, help="pairs of each kind (default: 16)")
    add("--seconds", type=duration, default=3, help="of training in a job (default: 3)")
    args = parser.parse_args()
    cores = setting.confine_to_cores(PROCESSES)
    podring = Podring(args.bin_dir / "podring")

    rows = [["model", "throughput lost when watched", "when not watched, as a control"]]
    with setting.exit_on_failure(), setting.scratch_folder() as scratch:
        data = setting.unpack(args.data, scratch / "data", "train")
        for model in args.models:
            trial = Workload(str(data), model, BATCH_SIZE, 200, PROCESSES)
            workload = trial.lasting(args.seconds, podring.samples_per_second(trial))
            rounds = [
                [cost(podring, workload, watched, index) for watched in (True, False)]
                for index in range(args.rounds)
            ]
            rows.append([f"`{model}`", *map(with_error, zip(*rounds, strict=True))])
    print(f"{setting.cpu_name()}, {PROCESSES} executors on {cores} cores.", end=" ")
    print(f"Means of {args.rounds} rounds, with their standard error.\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
