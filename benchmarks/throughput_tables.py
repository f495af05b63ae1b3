"""The tables of `python -m benchmarks`."""

from collections.abc import Mapping, Sequence
from statistics import geometric_mean, median

from benchmarks.peers import PEERS
from benchmarks.race import Cell
from benchmarks.report import markdown, ratios, times
from benchmarks.workload import HELD_OUT

AUTO, GRPC, ALONE = "podring", "podring over gRPC", "podring on one executor"


def fastest_peer(cell: Cell, *, distributed: bool) -> str | None:
    names = [n for n in cell.rounds if n in PEERS and PEERS[n].distributed == distributed]
    return max(names, key=lambda name: median(cell.rounds[name]), default=None)


def comparisons(cell: Cell) -> dict[str, list[float]]:
    """The rounds' ratios, by column. One that lacks a side is left out."""
    peer = fastest_peer(cell, distributed=True)
    pairs = {
        "vs the peer": (AUTO, peer),
        "over gRPC, vs the peer": (GRPC, peer),
        "vs one PyTorch process": (AUTO, fastest_peer(cell, distributed=False)),
        "vs one executor": (AUTO, ALONE),
    }
    for name in cell.rounds:
        if name not in {AUTO, GRPC, ALONE, *PEERS}:
            pairs[f"`{name}` vs podring"] = name, AUTO
    return {
        column: ratios(cell.rounds[above], cell.rounds[below])
        for column, (above, below) in pairs.items()
        if above in cell.rounds and below in cell.rounds
    }


def ratio_table(cells: Sequence[Cell], operations: Mapping[str, float], peak_flops: float) -> str:
    """`operations` are those of one sample, and `peak_flops` is that of all the cores."""
    columns = list(dict.fromkeys(column for cell in cells for column in comparisons(cell)))
    rows = [["model", "batch", "fastest distributed peer", "samples/s", *columns, "of the peak"]]
    for cell in cells:
        rate, found = median(cell.rounds[AUTO]), comparisons(cell)
        peer = fastest_peer(cell, distributed=True)
        rows.append(
            [
                f"`{cell.model}`",
                str(cell.batch_size),
                f"{peer}, {median(cell.rounds[peer]):,.0f}" if peer else "",
                f"{rate:,.0f}",
                *(times(found[column]) if column in found else "" for column in columns),
                f"{rate * operations[cell.model] / peak_flops:.0%}",
            ]
        )
    for batch_size in dict.fromkeys(cell.batch_size for cell in cells):
        held_out = [c for c in cells if c.model in HELD_OUT and c.batch_size == batch_size]
        if len(held_out) == len(HELD_OUT):
            means = [_geometric_mean(held_out, column) for column in columns]
            rows.append(["held-out nets, geometric mean", str(batch_size), "", "", *means, ""])
    return markdown(rows, labels=3)


def heat_table(cells: Sequence[Cell], operations: Mapping[str, float]) -> str:
    peers = [name for name in PEERS if any(name in cell.heat for cell in cells)]
    rows = [["model", "batch", "MFLOP a sample", *peers]]
    for cell in cells:
        work = [f"`{cell.model}`", str(cell.batch_size), f"{operations[cell.model] / 1e6:.1f}"]
        rows.append([*work, *(f"{cell.heat[p]:,.0f}" if p in cell.heat else "" for p in peers)])
    return markdown(rows, labels=2)


def _geometric_mean(cells: Sequence[Cell], column: str) -> str:
    found = [comparisons(cell).get(column, []) for cell in cells]
    return f"{geometric_mean(map(median, found)):.2f}x" if all(found) else ""
