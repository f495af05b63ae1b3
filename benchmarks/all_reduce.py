"""Times an all-reduce between two processes, beside Gloo, Open MPI, grpc++ and bare sockets.

First on loopback, and then, as root, across a shaped link between two network namespaces.
"""

import argparse
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import ranks, setting
from benchmarks.contenders import Podring
from benchmarks.network import Link, Network
from benchmarks.processes import RunError
from benchmarks.report import markdown, ratios, spread, times
from benchmarks.setting import in_turn, note, positive

KIB, MIB = 1 << 10, 1 << 20
SIZES = [4, KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB]
SHAPED_SIZES = [16 * MIB]  # Large enough that the shaper's burst does not count.
SHAPED_ROUNDS = 3  # At most, since the link and not the cores sets those times.
GRPC = "podring"
PEERS = {
    "tls": "TLS socket",
    "grpc++": "grpc++",
    "grpc++-16k": "grpc++, 16 KiB frames",
    "gloo": "Gloo",
    "mpi": "Open MPI",
    "socket": "plain socket",
}
SHAPED_PEERS = ["gloo", "socket"]

Tuning = Callable[[Sequence[int]], list[float]]  # From sizes to seconds.
Rounds = dict[str, dict[int, list[float]]]  # Seconds, by contender and size.


def time_podring(podring: Podring, sizes: Sequence[int]) -> list[float]:
    results = podring.bench("--parts=all-reduce", "--num-executors=2", "--rounds=1")
    seconds = {entry["bytes"]: entry["seconds"]["median"] for entry in results["all_reduce"]}
    if missing := set(sizes) - set(seconds):
        raise RunError(f"`podring bench` does not measure {min(missing)} bytes")
    return [seconds[size] for size in sizes]


def tunings_of(peer: str, bin_dir: Path, network: Network | None) -> list[Tuning]:
    match peer:
        case "tls":
            programs = [ranks.tls_socket(bin_dir, batch) for batch in (256 * KIB, 512 * KIB, MIB)]
        case "grpc++":
            programs = [ranks.grpc_library(bin_dir, message) for message in (256 * KIB, MIB)]
        case "grpc++-16k":
            programs = [ranks.grpc_library(bin_dir, 16 * KIB)]
        case "mpi":
            programs = [ranks.open_mpi(), ranks.open_mpi(btl_tcp_eager_limit=MIB)]
        case _:
            programs = [ranks.python_peer(peer)]
    return [partial(program.seconds, network) for program in programs]


def measure(contenders: Mapping[str, list[Tuning]], sizes: Sequence[int], rounds: int) -> Rounds:
    """At each size, a contender counts with the tuning whose median is best there."""
    runs: dict[str, list[list[list[float]]]] = {
        name: [[] for _ in tunings] for name, tunings in contenders.items()
    }
    for index in range(rounds):
        for name in in_turn(list(contenders), index):
            note(f"round {index + 1}: {name}")
            for tuning, results in zip(contenders[name], runs[name], strict=True):
                results.append(tuning(sizes))
    return {
        name: {
            size: min(([run[column] for run in results] for results in by_tuning), key=median)
            for column, size in enumerate(sizes)
        }
        for name, by_tuning in runs.items()
    }


def on_loopback(args: argparse.Namespace) -> Rounds:
    program = args.bin_dir / "podring"
    contenders: dict[str, list[Tuning]] = {
        "shared memory": [partial(time_podring, Podring(program))],
        GRPC: [partial(time_podring, Podring(program, flags=["--transport=grpc"]))],
    }
    contenders |= {PEERS[peer]: tunings_of(peer, args.bin_dir, None) for peer in args.peers}
    return measure(contenders, SIZES, args.rounds)


def on_shaped_link(args: argparse.Namespace) -> Rounds:
    with Network.create(2, Link(args.megabits * 1e6), args.bin_dir) as network:
        contenders: dict[str, list[Tuning]] = {GRPC: [partial(time_podring, network.podring())]}
        for peer in filter(args.peers.__contains__, SHAPED_PEERS):
            contenders[PEERS[peer]] = tunings_of(peer, args.bin_dir, network)
        return measure(contenders, SHAPED_SIZES, min(args.rounds, SHAPED_ROUNDS))


def size_name(size: int) -> str:
    unit, name = next(pair for pair in [(MIB, "MiB"), (KIB, "KiB"), (1, "B")] if size >= pair[0])
    return f"{size // unit} {name}"


def time_table(figures: Rounds) -> str:
    rows = [["size", *figures]]
    for size in figures[GRPC]:
        cells = (f"{1e6 * median(seconds[size]):,.1f}" for seconds in figures.values())
        rows.append([size_name(size), *cells])
    return markdown(rows)


def ratio_table(figures: Rounds) -> str:
    peers = [name for name in figures if name in PEERS.values()]
    rows = [["size", *peers]]
    for size, own in figures[GRPC].items():
        rows.append([size_name(size), *(times(ratios(own, figures[p][size])) for p in peers)])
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
    parser = setting.new_parser("benchmarks.all_reduce", __doc__)
    add = parser.add_argument
    peers = [peer for peer in PEERS if ranks.has_mpi() or peer != "mpi"]
    add("--peers", nargs="*", choices=PEERS, default=peers, help="default: %(default)s")
    links = ["loopback", "shaped"]
    add("--links", nargs="+", choices=links, default=links, help="default: both")
    add("--megabits", type=positive, default=1000, help="a second, if shaped (default: 1000)")
    add("--rounds", type=positive, default=3, help="runs of each contender (default: 3)")
    setting.add_json(parser)
    args = parser.parse_args()
    if "mpi" in args.peers and not ranks.has_mpi():
        parser.error("Open MPI is not installed; run `make mpi-environment`")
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
            print("\nThe time of one all-reduce on loopback, in µs:\n")
            print(time_table(results["loopback"]))
            print("\npodring's time over each of the others':\n")
            print(ratio_table(results["loopback"]))
        if "shaped" in args.links:
            results["shaped"] = on_shaped_link(args)
            print(f"\nThe share of a link of {args.megabits:,} Mbit/s that carries floats:\n")
            print(share_table(results["shaped"], args.megabits * 1e6))
    if args.json:
        args.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
