"""Turns runs into a Markdown table."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from benchmarks.workload import Measurement, Run, Workload


def markdown_table(runs: Sequence[Run], peers: Sequence[str]) -> str:
    """One row for each workload and contender: medians over the rounds, with their range.

    A ratio is taken within each round, between runs that are seconds apart, so that a machine
    whose speed drifts affects both sides alike.
    """
    rounds: dict[tuple[Workload, str], list[Measurement]] = defaultdict(list)
    for run in runs:
        rounds[run.workload, run.contender].append(run.measurement)

    figures = ["steps", "samples/s", *(f"vs {peer}" for peer in peers), "start-up, s", "peak MB"]
    rows = [["model", "contender", *figures], ["---"] * 2 + ["---:"] * len(figures)]
    for (workload, contender), own in rounds.items():
        rows.append(
            [
                f"`{workload.model}`",
                contender,
                str(workload.steps),
                spread([m.samples_per_second for m in own], ",.0f"),
                *("" if p == contender else _ratio(own, rounds[workload, p]) for p in peers),
                spread([m.startup_seconds for m in own], ".2f"),
                f"{max(m.peak_megabytes for m in own):.0f}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _ratio(own: Sequence[Measurement], peer: Sequence[Measurement]) -> str:
    ratios = [a.samples_per_second / b.samples_per_second for a, b in zip(own, peer, strict=True)]
    return spread(ratios, ".2f", unit="x")


def spread(values: Sequence[float], form: str, unit: str = "") -> str:
    return f"{median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"
