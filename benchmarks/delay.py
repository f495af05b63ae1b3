"""Times the all-reduce of a small gradient between many hosts whose links have a delay.

podring's tree runs beside its ring, Gloo and Open MPI. Each host is a network namespace, so this
needs root.
"""

import argparse
import itertools
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from benchmarks import ranks, setting
from benchmarks.network import MOST_HOSTS, Link, Network
from benchmarks.ranks import Ranks
from benchmarks.report import markdown, ratios, times
from benchmarks.setting import duration, in_turn, note, positive

LENET_BYTES = 4 * 44_426
TREE = "tree"
PEERS = {"ring": "ring", "gloo": "Gloo", "mpi": "Open MPI"}
# The values of coll_tuned_allreduce_algorithm.
MPI_ALGORITHMS = {"linear": 1, "recursive doubling": 3, "Rabenseifner": 6}


@dataclass(frozen=True)
class Race:
    hosts: int
    link: Link
    tunings: dict[str, str]  # That won each contender's heat.
    seconds: dict[str, list[float]]  # By contender and round.


def mpi_tunings(size: int) -> dict[str, Ranks]:
    """A message above the eager limit waits a round trip for its receiver's leave."""
    room = size + 4096
    yielding = {"mpi_yield_when_idle": 1}
    eager = yielding | {"btl_tcp_eager_limit": room, "btl_tcp_max_send_size": room}
    tunings = {"defaults": ranks.open_mpi(**yielding), "eager": ranks.open_mpi(**eager)}
    for name, number in MPI_ALGORITHMS.items():
        forced = {"coll_tuned_use_dynamic_rules": 1, "coll_tuned_allreduce_algorithm": number}
        tunings[f"{name}, eager"] = ranks.open_mpi(**eager, **forced)
    return tunings


def tunings_of(contender: str, bin_dir: Path, size: int) -> dict[str, Ranks]:
    match contender:
        case "mpi":
            return mpi_tunings(size)
        case "gloo":
            direct = ranks.python_peer("gloo-direct")
            return {"ring": ranks.python_peer("gloo"), "all-to-all": direct}
        case _:
            return {"": ranks.podring_group(bin_dir, contender)}


def race(args: argparse.Namespace, hosts: int, link: Link) -> Race:
    with Network.create(hosts, link, args.bin_dir) as network:

        def run(name: str, program: Ranks) -> float:
            [seconds] = program.seconds(network, [args.bytes], f"--in-a-row={args.repeats}")
            note(f"{hosts} hosts, {name}: {1000 * seconds:.1f} ms")
            return seconds

        def heat(name: str, tunings: Mapping[str, Ranks]) -> str:
            if len(tunings) == 1:
                return next(iter(tunings))
            return min(tunings, key=lambda tuning: run(f"{name}, {tuning}", tunings[tuning]))

        result = Race(hosts, link, tunings={}, seconds={})
        programs = {}
        for contender in [TREE, *args.peers]:
            name = PEERS.get(contender, contender)
            tunings = tunings_of(contender, args.bin_dir, args.bytes)
            result.tunings[name] = heat(name, tunings)
            programs[name] = tunings[result.tunings[name]]
        for index in range(args.rounds):
            for name in in_turn(list(programs), index):
                result.seconds.setdefault(name, []).append(run(name, programs[name]))
        return result


def table(races: list[Race]) -> str:
    rows = [["other", "hosts", "Gbit/s", "the other, ms", "the tree, ms", "times faster"]]
    for result in races:
        own = result.seconds[TREE]
        for name, seconds in result.seconds.items():
            if name == TREE:
                continue
            row = [", ".join(filter(None, [name, result.tunings[name]])), str(result.hosts)]
            row.append(f"{result.link.bits_per_second / 1e9:g}")
            row += [f"{1000 * median(each):.1f}" for each in (seconds, own)]
            rows.append([*row, times(ratios(seconds, own))])
    return markdown(rows)


def parse_arguments() -> argparse.Namespace:
    parser = setting.new_parser("benchmarks.delay", __doc__)
    add = parser.add_argument
    default = "default: %(default)s"
    peers = [peer for peer in PEERS if ranks.has_mpi() or peer != "mpi"]
    add("--peers", nargs="+", choices=PEERS, default=peers, help=default)
    add("--hosts", nargs="+", type=positive, default=[16], help=default)
    add("--megabits", nargs="+", type=positive, default=[1000, 10_000], help=f"a second; {default}")
    add("--delay-ms", type=duration, default=3, help=f"from one host to another; {default}")
    add("--bytes", type=positive, default=LENET_BYTES, help="default: lenet's gradient")
    add("--repeats", type=positive, default=10, help=f"all-reduces in a run; {default}")
    add("--rounds", type=positive, default=3, help=f"runs of each contender; {default}")
    setting.add_json(parser)
    args = parser.parse_args()
    if not all(2 <= hosts <= MOST_HOSTS for hosts in args.hosts):
        parser.error(f"--hosts takes counts from 2 to {MOST_HOSTS}")
    if args.bytes % 4:
        parser.error("--bytes must be a multiple of 4, the size of a float")
    if "mpi" in args.peers and not ranks.has_mpi():
        parser.error("Open MPI is not installed; run `make mpi-environment`")
    if os.geteuid() != 0:
        parser.error("network namespaces need root")
    return args


def main() -> None:
    args = parse_arguments()
    cores = setting.confine_to_cores(2)
    with setting.exit_on_failure():
        races = [
            race(args, hosts, Link(megabits * 1e6, args.delay_ms / 1000))
            for hosts, megabits in itertools.product(args.hosts, args.megabits)
        ]
    if args.json:
        args.json.write_text(json.dumps(list(map(asdict, races)), indent=2) + "\n")
    print(
        f"{setting.cpu_name()}; all hosts share {cores} cores; {args.bytes:,} bytes; a delay of "
        f"{args.delay_ms:g} ms. Medians of {args.rounds} rounds.\n"
    )
    print(table(races))


if __name__ == "__main__":
    main()
