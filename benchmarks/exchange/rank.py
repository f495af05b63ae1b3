"""One rank of a peer that times an all-reduce of float32, as podring's own is timed.

It writes the seconds of each size to seconds-RANK.json. Only Gloo needs PyTorch.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import time
from array import array
from collections.abc import Callable
from pathlib import Path

WARM_UPS = 3

# Gives the call that reduces that many bytes.
Prepare = Callable[[int], Callable[[], object]]


def with_gloo(args: argparse.Namespace) -> Prepare:
    import torch
    import torch.distributed as dist

    rendezvous = (args.scratch / "rendezvous").as_uri()
    dist.init_process_group("gloo", rendezvous, rank=args.rank, world_size=args.ranks)

    def ring(size: int) -> Callable[[], object]:
        values = torch.zeros(size // 4)
        return lambda: dist.all_reduce(values)

    def direct(size: int) -> Callable[[], object]:
        """PyTorch offers only Gloo's ring. Two all-to-alls make an all-reduce of fewer hops."""
        values = torch.zeros(args.ranks, -(size // 4 // -args.ranks))
        shares = torch.empty_like(values)

        def reduce() -> None:
            dist.all_to_all_single(shares, values)
            shares[:] = shares.sum(0)
            dist.all_to_all_single(values, shares)

        return reduce

    return ring if args.peer == "gloo" else direct


def with_mpi(_: argparse.Namespace) -> Prepare:
    from mpi4py import MPI

    def prepare(size: int) -> Callable[[], object]:
        values = [array("f", bytes(size)), MPI.FLOAT]
        return lambda: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, values)

    return prepare


def with_socket(args: argparse.Namespace) -> Prepare:
    """Swaps the bytes that an all-reduce of two must, but neither adds them nor sleeps."""
    address = args.scratch / "address"
    if args.rank == 0:
        with socket.create_server((args.host, 0)) as server:
            address.with_suffix(".partial").write_text(json.dumps(server.getsockname()))
            address.with_suffix(".partial").replace(address)
            connection = server.accept()[0]
    else:
        while not address.exists():
            time.sleep(0.01)
        connection = socket.create_connection(tuple(json.loads(address.read_text())))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setblocking(False)

    def swap(outgoing: memoryview, incoming: memoryview) -> None:
        while outgoing or incoming:
            if outgoing:
                with contextlib.suppress(BlockingIOError):
                    outgoing = outgoing[connection.send(outgoing) :]
            if incoming:
                with contextlib.suppress(BlockingIOError):
                    if not (received := connection.recv_into(incoming)):
                        raise ConnectionError("the other rank has left")
                    incoming = incoming[received:]

    def prepare(size: int) -> Callable[[], object]:
        outgoing, incoming = (memoryview(bytearray(b"1" * size)) for _ in range(2))
        return lambda: swap(outgoing, incoming)

    return prepare


PEERS = {"gloo": with_gloo, "gloo-direct": with_gloo, "mpi": with_mpi, "socket": with_socket}


def use_reno() -> None:
    """As podring does, to avoid BBR's pacing. Libraries hide their sockets, so it tries all."""
    for file in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            connection = socket.socket(fileno=int(file.name))
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
            finally:
                connection.detach()


def median_seconds(prepare: Prepare, size: int) -> float:
    """Of all-reduces that the ranks begin at once."""
    line_up, reduce = prepare(4), prepare(size)
    seconds = []
    for _ in range(WARM_UPS + min(max((64 << 20) // size, 5), 101)):
        line_up()
        start = time.perf_counter()
        reduce()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[WARM_UPS:])


def seconds_in_a_row(prepare: Prepare, size: int, count: int) -> float:
    """The mean of `count` all-reduces, after as many that let TCP's windows open."""
    reduce = prepare(size)
    for _ in range(count):
        reduce()
    start = time.perf_counter()
    for _ in range(count):
        reduce()
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("scratch", type=Path, help="an empty folder that the ranks share")
    parser.add_argument("sizes", type=int, nargs="+", help="in bytes")
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--host", default="127.0.0.1", help="this rank's address")
    parser.add_argument("--in-a-row", type=int, metavar="N", help="time N without lining up")
    args = parser.parse_args()
    prepare = PEERS[args.peer](args)
    line_up = prepare(4)
    line_up()  # Open MPI connects at the first message.
    use_reno()
    if args.in_a_row:
        seconds = [seconds_in_a_row(prepare, size, args.in_a_row) for size in args.sizes]
    else:
        seconds = [median_seconds(prepare, size) for size in args.sizes]
    line_up()  # Writing would take a shared core from a rank that is still being timed.
    (args.scratch / f"seconds-{args.rank}.json").write_text(json.dumps(seconds))
    line_up()
    if PEERS[args.peer] is with_gloo:
        os._exit(0)  # Its threads now and then abort an orderly exit.


if __name__ == "__main__":
    main()
