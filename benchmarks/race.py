"""Measures one model at one batch size: a heat among the peers, then interleaved rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from benchmarks.setting import in_turn, note
from benchmarks.workload import Workload

# Enough to compile, for TorchScript to profile and optimize, and for DDP to rebuild its buckets.
WARM_UP_STEPS = 3
FEWEST_WARM_STEPS = 2
# podring starts cold in every run, and its first step touches all of its memory.
FEWEST_COLD_STEPS = 6
HEAT_SHARE = 0.3  # Of the seconds of a run in the rounds.
# A heat is too short to tell a runner-up at this share of the winner's rate from the winner.
CLOSE = 0.92


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def samples_per_second(self, workload: Workload) -> float: ...


@dataclass(frozen=True)
class Cell:
    model: str
    batch_size: int
    heat: dict[str, float]  # Samples a second, by contender.
    rounds: dict[str, list[float]]


def finalists(heat: Mapping[str, float]) -> list[str]:
    ranked = sorted(heat, key=heat.__getitem__, reverse=True)
    return [name for name in ranked[:2] if heat[name] >= CLOSE * heat[ranked[0]]]


def race(
    workload: Workload,
    ours: Sequence[Contender],
    fields: Sequence[Sequence[Contender]],
    rounds: int,
    seconds: float,
) -> Cell:
    """All of `ours` run in the rounds, beside the fastest peers of each field."""
    cell = Cell(workload.model, workload.batch_size, heat={}, rounds={})
    label = f"{workload.model} at {workload.batch_size}"
    own_rate = _estimate(ours[0], workload, HEAT_SHARE * seconds)
    entries = [(own, workload.lasting(seconds, own_rate, FEWEST_COLD_STEPS)) for own in ours]
    for field in fields:
        for peer in field:
            peer.samples_per_second(replace(workload, steps=WARM_UP_STEPS))
            cell.heat[peer.name] = _estimate(peer, workload, HEAT_SHARE * seconds)
            note(f"{label}, heat: {peer.name}: {cell.heat[peer.name]:,.0f} samples/s")
        chosen = finalists({peer.name: cell.heat[peer.name] for peer in field})
        entries += [
            (peer, workload.lasting(seconds, cell.heat[peer.name], FEWEST_WARM_STEPS))
            for peer in field
            if peer.name in chosen
        ]
    for index in range(rounds):
        for contender, work in in_turn(entries, index):
            rate = contender.samples_per_second(work)
            cell.rounds.setdefault(contender.name, []).append(rate)
            note(f"{label}, round {index + 1}: {contender.name}: {rate:,.0f} samples/s")
    return cell


def _estimate(contender: Contender, workload: Workload, seconds: float) -> float:
    """The rate in the first of ever longer runs that lasts about `seconds`."""
    workload = replace(workload, steps=FEWEST_WARM_STEPS)
    while True:
        rate = contender.samples_per_second(workload)
        if workload.steps * workload.batch_size / rate >= 0.7 * seconds:
            return rate
        workload = workload.lasting(seconds, rate, workload.steps + 1)
