"""The programs that time an exchange, and how their ranks are launched."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.network import INTERFACE, Network
from benchmarks.peers import TUNED_VARIABLES
from benchmarks.processes import run_together
from benchmarks.setting import ROOT, instrument, scratch_folder

MPI_BIN = ROOT / ".env-mpi/bin"
PYTHON_RANK = ["-m", "benchmarks.exchange.rank"]


@dataclass(frozen=True)
class Ranks:
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    mpi_parameters: Mapping[str, object] | None = None  # If mpirun starts them.

    def seconds(self, network: Network | None, sizes: Sequence[int], *flags: str) -> list[float]:
        """The slowest rank's time for each size: of one on each host, or of two on loopback."""
        cores = sorted(os.sched_getaffinity(0))
        count = len(network.hosts) if network else 2
        interface = INTERFACE if network else "lo"
        with scratch_folder() as scratch:
            commands = []
            for rank in range(count):
                # Ranks that share cores are not pinned: beside the switch, that leaves one idle.
                words = ["taskset", "--cpu-list", str(cores[rank])] if count <= len(cores) else []
                # As podring's executors run: under the batch policy, waking preempts nobody.
                words += ["chrt", "--batch", "0", *self.command, str(scratch), *map(str, sizes)]
                words += [*flags, f"--rank={rank}", f"--ranks={count}"]
                if network:
                    host = network.hosts[rank]
                    words = [*host.enter, *words, f"--host={host.address}"]
                commands.append(words)
            if self.mpi_parameters is not None:
                hub = network.hub.enter if network else []
                parameters = {"btl_tcp_if_include": interface, **self.mpi_parameters}
                commands = [[*hub, *_mpirun(parameters, commands)]]
            variables = {**TUNED_VARIABLES, "GLOO_SOCKET_IFNAME": interface, **self.variables}
            run_together(commands, os.environ | variables, scratch / "log")
            files = (scratch / f"seconds-{rank}.json" for rank in range(count))
            return list(map(max, *(json.loads(file.read_text()) for file in files)))


def _mpirun(parameters: Mapping[str, object], commands: Sequence[Sequence[str]]) -> list[str]:
    """Over TCP alone, as between machines."""
    words = [str(MPI_BIN / "mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    over_tcp = {"pml": "ob1", "btl": "tcp,self", "coll": "tuned,basic,libnbc,self"}
    for name, value in {**over_tcp, **parameters}.items():
        words += ["--mca", name, str(value)]
    for command in commands:
        words += ["-n", "1", *command, ":"]
    return words[:-1]


def has_mpi() -> bool:
    return (MPI_BIN / "mpirun").exists()


def open_mpi(**parameters: object) -> Ranks:
    return Ranks([str(MPI_BIN / "python"), *PYTHON_RANK, "mpi"], mpi_parameters=parameters)


def python_peer(name: str) -> Ranks:
    return Ranks([sys.executable, *PYTHON_RANK, name])


def tls_socket(bin_dir: Path, batch_bytes: int) -> Ranks:
    return Ranks([str(instrument(bin_dir, "swap_rank")), f"--batch-bytes={batch_bytes}", "tls"])


def grpc_library(bin_dir: Path, message_bytes: int) -> Ranks:
    command = [str(instrument(bin_dir, "swap_rank")), f"--batch-bytes={message_bytes}", "grpc++"]
    variables = {
        # The calling thread then does the I/O itself, which is twice as fast on one core.
        "GRPC_EXPERIMENTS": "-event_engine_client,-event_engine_listener",
        "OPENSSL_CONF": str(ROOT / "benchmarks/exchange/openssl.cnf"),
    }
    return Ranks(command, variables)


def podring_group(bin_dir: Path, order: str) -> Ranks:
    return Ranks([str(instrument(bin_dir, "all_reduce_rank")), order])
