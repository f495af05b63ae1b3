"""Turns runs into a Markdown table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.data.comparison import Measurement, Run
from benchmarks.report import spread

Rounds = Sequence[Measurement]


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Rounds, Rounds], str]  # From a contender's rounds and the baseline's.


def figure(heading: str, name: str, form: str) -> Column:
    return Column(heading, lambda own, _: spread([m.figures[name] for m in own], form))


def ratio(name: str) -> Column:
    """Taken within each round, so that a machine whose speed drifts affects both sides alike."""

    def cell(own: Rounds, baseline: Rounds) -> str:
        ratios = [a.figures[name] / b.figures[name] for a, b in zip(own, baseline, strict=True)]
        return "" if own is baseline else spread(ratios, ".2f", unit="x")

    return Column("ratio", cell)


SAME_WEIGHTS = Column(
    "same weights",
    lambda own, baseline: "yes" if all(m.weights == baseline[0].weights for m in own) else "NO",
)


def markdown_table(runs: Sequence[Run], columns: Sequence[Column]) -> str:
    """One row for each dataset and contender. The first to run on a dataset is its baseline."""
    rounds: dict[str, dict[str, list[Measurement]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        rounds[run.data][run.contender].append(run.measurement)

    headings = [column.heading for column in columns]
    rows = [["data", "contender", *headings], ["---"] * 2 + ["---:"] * len(columns)]
    for data, contenders in rounds.items():
        baseline = next(iter(contenders.values()))
        for name, own in contenders.items():
            rows.append([data, name, *(column.cell(own, baseline) for column in columns)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
