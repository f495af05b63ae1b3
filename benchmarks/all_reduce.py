"""Times an all-reduce between two processes: podring, Gloo, Open MPI and a bare socket.

First on loopback, and then, as root, across a shaped link between two network namespaces.
"""

import argparse
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import median

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.network import INTERFACE, Network
from benchmarks.peers import TUNED_VARIABLES
from benchmarks.processes import RunError, run_together
from benchmarks.report import markdown, ratios, spread, times
from benchmarks.setting import ROOT, in_turn, note, positive

KIB, MIB = 1 << 10, 1 << 20
SIZES = [4, KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB]
SHAPED_SIZES = [16 * MIB, 64 * MIB]  # Large enough that the shaper's burst does not count.
MPI_BIN = ROOT / ".env-mpi/bin"
PEERS = {"gloo": "Gloo", "mpi": "Open MPI", "socket": "bare socket"}
GRPC = "podring over gRPC"

Contender = Callable[[Sequence[int]], list[float]]  # From sizes to seconds.
Rounds = dict[str, dict[int, list[float]]]  # Seconds, by contender and size.


def time_podring(podring: Podring, sizes: Sequence[int]) -> list[float]:
    results = podring.bench("--parts=all-reduce", "--num-executors=2", "--rounds=1")
    seconds = {entry["bytes"]: entry["seconds"]["median"] for entry in results["all_reduce"]}
    if missing := set(sizes) - set(seconds):
        raise RunError(f"`podring bench` does not measure {min(missing)} bytes")
    return [seconds[size] for size in sizes]


def time_peer(peer: str, network: Network | None, sizes: Sequence[int]) -> list[float]:
    with setting.scratch_folder() as scratch:
        words = ["-m", "benchmarks.exchange_rank", peer, str(scratch), *map(str, sizes)]
        commands = [[sys.executable, *words, f"--rank={rank}"] for rank in range(2)]
        environment = os.environ | TUNED_VARIABLES
        if peer == "mpi":
            commands = [[*mpi_launcher(), str(MPI_BIN / "python"), *words]]
        elif network:
            environment["GLOO_SOCKET_IFNAME"] = INTERFACE
            commands = [
                [*host.enter, *command, f"--host={network.address(0)}"]
                for host, command in zip(network.hosts, commands, strict=True)
            ]
        run_together(commands, environment, scratch / "log")
        return list(json.loads((scratch / "seconds.json").read_text()))


def mpi_launcher() -> list[str]:
    """Over TCP, as between hosts. The ranks choose their own cores."""
    words = [str(MPI_BIN / "mpirun"), "-n", "2", "--bind-to", "none"]
    for name, value in {"pml": "ob1", "btl": "tcp,self", "btl_tcp_if_include": "lo"}.items():
        words += ["--mca", name, value]
    return [*words, "--allow-run-as-root"] if os.geteuid() == 0 else words


def measure(contenders: Mapping[str, Contender], sizes: Sequence[int], rounds: int) -> Rounds:
    figures: Rounds = {name: {size: [] for size in sizes} for name in contenders}
    for index in range(rounds):
        for name in in_turn(list(contenders), index):
            note(f"round {index + 1}: {name}")
            for size, seconds in zip(sizes, contenders[name](sizes), strict=True):
                figures[name][size].append(seconds)
    return figures


def on_loopback(args: argparse.Namespace) -> Rounds:
    program = args.bin_dir / "podring"
    contenders: dict[str, Contender] = {
        GRPC: partial(time_podring, Podring(program, flags=["--transport=grpc"])),
        "podring over shared memory": partial(time_podring, Podring(program)),
    }
    contenders |= {PEERS[peer]: partial(time_peer, peer, None) for peer in args.peers}
    return measure(contenders, SIZES, args.rounds)


def on_shaped_link(args: argparse.Namespace) -> Rounds:
    with Network.create(hosts=2) as network:
        network.shape(args.megabits * 1e6)
        contenders: dict[str, Contender] = {
            GRPC: partial(time_podring, network.podring(args.bin_dir, executors=2))
        }
        contenders |= {PEERS[p]: partial(time_peer, p, network) for p in args.peers if p != "mpi"}
        return measure(contenders, SHAPED_SIZES, args.rounds)


def size_name(size: int) -> str:
    unit, name = next(pair for pair in [(MIB, "MiB"), (KIB, "KiB"), (1, "B")] if size >= pair[0])
    return f"{size // unit} {name}"


def time_table(figures: Rounds) -> str:
    peers = [name for name in figures if name in PEERS.values()]
    rows = [["size", *(f"{name}, µs" for name in figures), *(f"gRPC / {p}" for p in peers)]]
    for size, own in figures[GRPC].items():
        row = [f"{1e6 * median(seconds[size]):,.1f}" for seconds in figures.values()]
        rows.append([size_name(size), *row, *(times(ratios(own, figures[p][size])) for p in peers)])
    return markdown(rows)


def share_table(figures: Rounds, bits_per_second: float) -> str:
    """Each of two processes has to send the array's size, and no more."""
    rows = [["size", *figures]]
    for size in figures[GRPC]:
        least = 8 * size / bits_per_second
        shares = ([100 * least / seconds for seconds in own[size]] for own in figures.values())
        rows.append([size_name(size), *(spread(share, ".1f", unit="%") for share in shares)])
    return markdown(rows)


def parse_arguments() -> argparse.Namespace:
    has_mpi = (MPI_BIN / "mpirun").exists()
    parser = setting.new_parser("benchmarks.all_reduce", __doc__)
    add = parser.add_argument
    peers = [peer for peer in PEERS if has_mpi or peer != "mpi"]
    add("--peers", nargs="*", choices=PEERS, default=peers, help="default: %(default)s")
    links = ["loopback", "shaped"]
    add("--links", nargs="+", choices=links, default=links, help="default: both")
    add("--megabits", type=positive, default=1000, help="a second, if shaped (default: 1000)")
    add("--rounds", type=positive, default=3, help="runs of each contender (default: 3)")
    setting.add_json(parser)
    args = parser.parse_args()
    if "mpi" in args.peers and not has_mpi:
        parser.error("Open MPI is not installed; run `make peers-environment`")
    if "shaped" in args.links and os.geteuid() != 0:
        parser.error("a shaped link needs root; or pass --links loopback")
    return args


def main() -> None:
    args = parse_arguments()
    cores = setting.confine_to_cores(2)
    print(f"{setting.cpu_name()}; 2 processes on {cores} cores. Medians of {args.rounds} rounds.")
    results = {}
    with setting.exit_on_failure():
        if "loopback" in args.links:
            results["loopback"] = on_loopback(args)
            print("\nThe time of one all-reduce on loopback, and the ratios of those times:\n")
            print(time_table(results["loopback"]))
        if "shaped" in args.links:
            results["shaped"] = on_shaped_link(args)
            print(f"\nThe share of a link of {args.megabits:,} Mbit/s that carries floats:\n")
            print(share_table(results["shaped"], args.megabits * 1e6))
    if args.json:
        args.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
