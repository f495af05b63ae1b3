"""podring's peers in training. Each starts once, and is stopped whenever another runs."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

from benchmarks.processes import RunError
from benchmarks.setting import ROOT, scratch_folder
from benchmarks.workload import FROM_TORCHVISION, Workload

HOROVOD_BIN = ROOT / ".env-horovod/bin"

PLAIN_VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
TUNED_VARIABLES = PLAIN_VARIABLES | {
    # By default glibc hands large freed blocks back to the kernel, and PyTorch then takes a page
    # fault for every activation in every step.
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    # A pinned rank would compile one kernel at a time, and the others would wait for the same one.
    "TORCHINDUCTOR_COMPILE_THREADS": "4",
}
# Its thread shares the core, so looking for work more often than every 3 ms makes it slower.
HOROVOD_VARIABLES = {"HOROVOD_CYCLE_TIME": "3", "UCX_TLS": "self,sm"}


@dataclass(frozen=True)
class Kind:
    framework: str
    style: str
    all_cores: bool = False  # For the threads of one process.

    @property
    def distributed(self) -> bool:
        return self.framework != "single"

    def has(self, model: str) -> bool:
        return self.framework != "horovod" or model not in FROM_TORCHVISION


PEERS = {
    "ddp-eager": Kind("ddp", "eager"),
    "ddp-scripted": Kind("ddp", "scripted"),
    "ddp-compiled": Kind("ddp", "compiled"),
    "ddp-tutorial": Kind("ddp", "tutorial"),
    "horovod": Kind("horovod", "eager"),
    "single-eager": Kind("single", "eager", all_cores=True),
    "single-scripted": Kind("single", "scripted", all_cores=True),
    "single-compiled": Kind("single", "compiled", all_cores=True),
    "single-one-thread": Kind("single", "scripted"),
}


class Peer:
    """Its rate covers only the steps that it is asked for, so not its start-up."""

    def __init__(self, name: str, log: Path) -> None:
        self.name = name
        self.kind = PEERS[name]
        self._log = log
        self._pids: set[int] = set()
        self._ranks: list[TextIO] = []

    @classmethod
    @contextlib.contextmanager
    def start(cls, name: str, cores: int) -> Iterator["Peer"]:
        with scratch_folder() as scratch, contextlib.ExitStack() as stack:
            peer = cls(name, scratch / "log")
            peer._launch(cores, scratch, stack)
            yield peer

    def samples_per_second(self, workload: Workload) -> float:
        self._signal(signal.SIGCONT)
        for rank in self._ranks:
            print(json.dumps(asdict(workload)), file=rank, flush=True)
        samples, seconds = zip(*map(self._answer, self._ranks), strict=True)
        self._signal(signal.SIGSTOP)  # OpenMP and Horovod keep a core busy when they are idle.
        if sum(samples) != workload.steps * workload.batch_size:
            raise RunError(f"{self.name} took {sum(samples)} samples for {workload}")
        return float(sum(samples) / max(seconds))

    def _launch(self, cores: int, scratch: Path, stack: contextlib.ExitStack) -> None:
        server = stack.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(str(scratch / "socket"))
        server.listen()
        ranks = cores if self.kind.distributed else 1
        log = stack.enter_context(self._log.open("w"))
        environment = os.environ | _variables(self.kind, cores)
        # In a group of its own, a stopped process is ended by the kernel if this one dies.
        processes = [
            stack.enter_context(
                subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=environment,
                    process_group=0,
                )
            )
            for command in _commands(self.kind, ranks, scratch)
        ]
        self._pids = {process.pid for process in processes}
        stack.callback(self._signal, signal.SIGKILL)
        while len(self._ranks) < ranks:
            if any(process.poll() is not None for process in processes):
                raise self._failure()
            if select.select([server], [], [], 0.1)[0]:
                connection = stack.enter_context(server.accept()[0])
                self._ranks.append(stack.enter_context(connection.makefile("rw")))
                self._pids.add(self._answer(self._ranks[-1]))
        self._signal(signal.SIGSTOP)

    def _answer(self, rank: TextIO) -> Any:
        if line := rank.readline():
            return json.loads(line)
        raise self._failure()

    def _failure(self) -> RunError:
        return RunError(f"{self.name} failed:\n{self._log.read_text()}")

    def _signal(self, number: int) -> None:
        for pid in self._pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def _variables(kind: Kind, cores: int) -> dict[str, str]:
    if kind.style == "tutorial":
        return PLAIN_VARIABLES
    if kind.framework == "horovod":
        return TUNED_VARIABLES | HOROVOD_VARIABLES
    if kind.all_cores:
        return TUNED_VARIABLES | {"OMP_NUM_THREADS": str(cores), "OMP_PROC_BIND": "true"}
    return TUNED_VARIABLES


def _commands(kind: Kind, ranks: int, scratch: Path) -> list[list[str]]:
    words = ["-m", "benchmarks.peer_rank", kind.framework, kind.style, str(scratch)]
    if kind.framework == "horovod":
        launcher = [str(HOROVOD_BIN / "mpiexec"), "-launcher", "fork", "-iface", "lo"]
        return [[*launcher, "-n", str(ranks), str(HOROVOD_BIN / "python"), *words]]
    return [[sys.executable, *words, f"--ranks={ranks}", f"--rank={r}"] for r in range(ranks)]
