"""One of two processes that time a peer's all-reduce of float32, as `podring bench` times its own.

Rank 0 writes the median seconds of each size to seconds.json. Only Gloo's branch needs PyTorch.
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

from benchmarks.scheduling import tune_scheduling

WARM_UPS = 3

# Gives the call that reduces that many bytes.
Prepare = Callable[[int], Callable[[], object]]


def with_gloo(args: argparse.Namespace) -> Prepare:
    import torch
    import torch.distributed as dist

    rendezvous = (args.scratch / "rendezvous").as_uri()
    dist.init_process_group("gloo", rendezvous, rank=args.rank, world_size=2)

    def prepare(size: int) -> Callable[[], object]:
        values = torch.zeros(size // 4)
        return lambda: dist.all_reduce(values)

    return prepare


def with_mpi(_: argparse.Namespace) -> Prepare:
    from mpi4py import MPI

    def prepare(size: int) -> Callable[[], object]:
        values = [array("f", bytes(size)), MPI.FLOAT]
        return lambda: MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, values)

    return prepare


def with_socket(args: argparse.Namespace) -> Prepare:
    """Swaps the bytes that an all-reduce must, but neither adds them nor sleeps."""
    port = args.scratch / "port"
    if args.rank == 0:
        with socket.create_server((args.host, 0)) as server:
            port.with_suffix(".partial").write_text(str(server.getsockname()[1]))
            port.with_suffix(".partial").replace(port)
            connection = server.accept()[0]
    else:
        while not port.exists():
            time.sleep(0.01)
        connection = socket.create_connection((args.host, int(port.read_text())))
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


PEERS = {"gloo": with_gloo, "mpi": with_mpi, "socket": with_socket}


def median_seconds(prepare: Prepare, size: int) -> float:
    line_up, reduce = prepare(4), prepare(size)
    seconds = []
    for _ in range(WARM_UPS + min(max((64 << 20) // size, 5), 101)):
        line_up()
        start = time.perf_counter()
        reduce()
        seconds.append(time.perf_counter() - start)
    line_up()
    return statistics.median(seconds[WARM_UPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("scratch", type=Path, help="an empty folder that the ranks share")
    parser.add_argument("sizes", type=int, nargs="+", help="in bytes")
    parser.add_argument("--rank", type=int, default=os.environ.get("OMPI_COMM_WORLD_RANK"))
    parser.add_argument("--host", default="127.0.0.1", help="rank 0's address")
    args = parser.parse_args()
    tune_scheduling(args.rank)
    prepare = PEERS[args.peer](args)
    seconds = [median_seconds(prepare, size) for size in args.sizes]
    if args.rank == 0:
        (args.scratch / "seconds.json").write_text(json.dumps(seconds))
    if args.peer == "gloo":
        prepare(4)()
        os._exit(0)  # Its threads now and then abort an orderly exit.


if __name__ == "__main__":
    main()
