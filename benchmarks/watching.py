"""Measures what it costs a job to be watched: by its page, Prometheus and TensorBoard at once.

A shared core's speed drifts by far more than that cost from one second to the next. So two jobs
take turns of a few milliseconds on the same cores, and both meet the same drift.
"""

import contextlib
import http.client
import itertools
import json
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, stdev

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.processes import RunError
from benchmarks.report import markdown
from benchmarks.setting import duration, positive
from benchmarks.workload import BUILT_IN, Workload

PROCESSES = 2
BATCH_SIZE = 32
TURN_SECONDS = 0.02
PATHS = ("/state.json", "/metrics", "/healthz")
# Once for each second that the job runs: as often as the page asks, and more than Prometheus does.
SECONDS_BETWEEN_VISITS = 2


class Job:
    def __init__(self, command: Sequence[str], output: Path) -> None:
        self._output = output
        self._log = output.with_suffix(".log")
        with self._log.open("w") as log:
            command = [*command, f"--output={output}"]
            self.process = subprocess.Popen(command, stderr=log, process_group=0)

    def send(self, number: signal.Signals) -> None:
        """To the driver and its executors."""
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self.process.wait()

    def samples_per_second(self) -> float:
        if self.process.returncode != 0:
            raise RunError(self._log.read_text())
        return float(json.loads((self._output / "summary.json").read_text())["samples_per_second"])


def take_turns(jobs: Sequence[Job]) -> None:
    """A job that has ended keeps its turns, so that each always has half of the time."""
    start = time.monotonic()
    for turn in itertools.count():
        if all(job.process.poll() is not None for job in jobs):
            return
        jobs[turn % 2].send(signal.SIGSTOP)
        jobs[1 - turn % 2].send(signal.SIGCONT)
        time.sleep(max(0, start + (turn + 1) * TURN_SECONDS - time.monotonic()))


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


def percent_lost(podring: Podring, workload: Workload, watched: bool, round_index: int) -> float:
    """By the second of two jobs. The first is never watched."""
    train = [str(podring.program), "train", *podring.flags_for(workload)]
    with setting.scratch_folder() as scratch, contextlib.ExitStack() as stack:
        flags = stack.enter_context(watching(scratch / "events")) if watched else ["--no-ui"]
        jobs = {
            name: stack.enter_context(contextlib.closing(Job([*train, *own], scratch / name)))
            for name, own in setting.in_turn(
                [("first", ["--no-ui"]), ("second", flags)], round_index
            )
        }
        take_turns(list(jobs.values()))
        return 100 * (1 - jobs["second"].samples_per_second() / jobs["first"].samples_per_second())


def with_error(values: Sequence[float]) -> str:
    error = f" ± {stdev(values) / len(values) ** 0.5:.2f}" if len(values) > 1 else ""
    return f"{mean(values):.2f}%{error}"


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
                [percent_lost(podring, workload, watched, index) for watched in (True, False)]
                for index in range(args.rounds)
            ]
            rows.append([f"`{model}`", *map(with_error, zip(*rounds, strict=True))])
    print(f"{setting.cpu_name()}, {PROCESSES} executors on {cores} cores.", end=" ")
    print(f"Means of {args.rounds} rounds, with their standard error.\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
