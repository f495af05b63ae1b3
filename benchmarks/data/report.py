"""Turns runs into a Markdown table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from benchmarks.data.comparison import Measurement, Run
from benchmarks.report import markdown, ratios, spread, times

Rounds = Sequence[Measurement]


@dataclass(frozen=True)
class Column:
    heading: str
    cell: Callable[[Rounds, Rounds], str]  # From a contender's rounds and the baseline's.


def figure(heading: str, name: str, form: str) -> Column:
    return Column(heading, lambda own, _: spread([m.figures[name] for m in own], form))


def ratio(name: str) -> Column:
    def cell(own: Rounds, baseline: Rounds) -> str:
        above, below = ([m.figures[name] for m in rounds] for rounds in (own, baseline))
        return "" if own is baseline else times(ratios(above, below))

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

    rows = [["data", "contender", *(column.heading for column in columns)]]
    for data, contenders in rounds.items():
        baseline = next(iter(contenders.values()))
        for name, own in contenders.items():
            rows.append([data, name, *(column.cell(own, baseline) for column in columns)])
    return markdown(rows, labels=2)
