"""Measures the pause after a kill, beside torchrun's, and what checkpoints cost."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.peers import TUNED_VARIABLES
from benchmarks.processes import RunError, run_together
from benchmarks.report import markdown, ratios, spread
from benchmarks.setting import (
    add_data,
    confine_to_cores,
    cpu_name,
    in_turn,
    new_parser,
    positive,
    scratch_folder,
    unpack,
)
from benchmarks.workload import BUILT_IN, Workload

T = TypeVar("T")
PROCESSES = 2
BATCH_SIZE = 32
SECONDS_BEFORE_THE_KILL = 0.5


def await_value(probe: Callable[[], T | None], process: subprocess.Popen[bytes], log: Path) -> T:
    deadline = time.monotonic() + 120
    while not (value := probe()):
        if process.poll() is not None or time.monotonic() > deadline:
            raise RunError(f"{process.args!r} did not get there:\n{log.read_text()}")
        time.sleep(0.02)
    return value


@contextlib.contextmanager
def running(
    command: Sequence[object], log: Path, **variables: str
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("w") as file,
        subprocess.Popen(
            list(map(str, command)), stdout=file, stderr=file, env=os.environ | variables
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()


def train_command(program: Path, workload: Workload, scratch: Path, *flags: object) -> list[str]:
    words = [program, "train", "--data", workload.data, "--model", workload.model]
    words += ["--max-steps", workload.steps, "--epochs", workload.steps, "--batch-size", BATCH_SIZE]
    return list(map(str, [*words, "--output", scratch / "output", *flags]))


def read_summary(scratch: Path) -> Any:
    return json.loads((scratch / "output/summary.json").read_text())


def podring_pause(
    program: Path, transport: str, workload: Workload, scratch: Path, victim: int
) -> float:
    """A new ring reports its first step at once, so metrics.jsonl has the time of that."""
    log = scratch / "log"
    with running(
        train_command(program, workload, scratch, "--transport", transport), log
    ) as driver:
        await_value(lambda: "step 1/" in log.read_text(), driver, log)
        time.sleep(SECONDS_BEFORE_THE_KILL)
        executors = Path(f"/proc/{driver.pid}/task/{driver.pid}/children").read_text().split()
        killed = time.time()
        os.kill(int(executors[victim]), signal.SIGKILL)
        driver.wait()
    resumed = re.search(r"going on from step (\d+)", log.read_text())
    if driver.returncode != 0 or not resumed:
        raise RunError(f"podring did not recover; raise --seconds:\n{log.read_text()}")
    lines = map(json.loads, (scratch / "output/metrics.jsonl").read_text().splitlines())
    began = read_summary(scratch)["first_step_unix_seconds"]
    times = (began + line["seconds"] for line in lines if line["step"] > int(resumed[1]))
    return float(next(moment for moment in times if moment > killed) - killed)


def torchrun_pause(workload: Workload, scratch: Path, victim: int) -> float:
    """It leaves out the steps that are repeated since the checkpoint."""
    log = scratch / "log"
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={PROCESSES}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["--max-restarts=1", "--monitor-interval=0.01", "-m", "benchmarks.elastic_rank"]
    command += [str(scratch), json.dumps(asdict(workload))]
    with running(command, log, **TUNED_VARIABLES) as agent:

        def first_step(name: str) -> Any:
            await_value((scratch / name).exists, agent, log)
            return json.loads((scratch / name).read_text())

        pid = first_step(f"0-{victim}.json")["pid"]
        await_value((scratch / "checkpoint.pt").exists, agent, log)
        killed = time.time()
        os.kill(pid, signal.SIGKILL)
        return float(first_step("1-0.json")["time"] - killed)


def rate(program: Path, workload: Workload, scratch: Path, *flags: object) -> float:
    command = train_command(program, workload, scratch, "--optimizer", "adam", *flags)
    run_together([command], os.environ, scratch / "log")
    return float(read_summary(scratch)["samples_per_second"])


def measure(program: Path, workload: Workload, rounds: int, folder: Path) -> list[str]:
    """A row of the table."""
    trials: dict[str, Callable[[Path, int], float]] = {
        "torchrun": lambda scratch, victim: torchrun_pause(workload, scratch, victim),
        "auto": lambda scratch, victim: podring_pause(program, "auto", workload, scratch, victim),
        "grpc": lambda scratch, victim: podring_pause(program, "grpc", workload, scratch, victim),
        "plain": lambda scratch, _: rate(program, workload, scratch),
        "saving": lambda scratch, _: rate(
            program,
            workload,
            scratch,
            "--checkpoint-dir",
            scratch / "kept",
            "--checkpoint-every",
            "1s",
        ),
    }
    figures = defaultdict(list)
    for index in range(rounds):
        for name in in_turn(list(trials), index):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                figures[name].append(trials[name](Path(scratch), index % PROCESSES))

    row = [f"`{workload.model}`", spread([1000 * pause for pause in figures["torchrun"]], ",.0f")]
    for name in ("auto", "grpc"):
        row.append(spread([1000 * pause for pause in figures[name]], ".0f"))
        row.append(spread(ratios(figures["torchrun"], figures[name]), ".0f", unit="x"))
    rates_kept = ratios(figures["saving"], figures["plain"])
    return [*row, spread([100 * (1 - kept) for kept in rates_kept], ".1f", unit="%")]


def main() -> None:
    parser = new_parser("benchmarks.recovery", __doc__)
    add_data(parser)
    add = parser.add_argument
    add("--models", nargs="+", choices=BUILT_IN, default=["lenet", "cnn"])
    add("--rounds", type=positive, default=5, help="runs of each kind (default: 5)")
    add("--seconds", type=positive, default=5, help="of training in a run (default: 5)")
    args = parser.parse_args()
    cores = confine_to_cores(PROCESSES)
    program = args.bin_dir / "podring"

    shorter = "times shorter"
    rows = [
        [
            "model",
            "torchrun, ms",
            "podring, ms",
            shorter,
            "over gRPC, ms",
            shorter,
            "a checkpoint each second",
        ]
    ]
    with scratch_folder() as folder:
        # Unpacked and in the page cache, so that a restart has little to load.
        data = unpack(args.data, folder / "data", "train", "t10k")
        try:
            for model in args.models:
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    trial = Workload(str(data), model, BATCH_SIZE, 50, PROCESSES)
                    workload = trial.lasting(args.seconds, rate(program, trial, Path(scratch)))
                rows.append(measure(program, workload, args.rounds, folder))
        except RunError as error:
            sys.exit(str(error))
    print(
        f"{cpu_name()}, {PROCESSES} processes on {cores} cores. Medians of {args.rounds} rounds.\n"
    )
    print(markdown(rows))


if __name__ == "__main__":
    main()
