"""Figures as Markdown."""

from collections.abc import Sequence
from statistics import median


def markdown(rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """The first row has the headings. All but the first `labels` columns are set to the right."""
    rule = ["---"] * labels + ["---:"] * (len(rows[0]) - labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])


def ratios(above: Sequence[float], below: Sequence[float]) -> list[float]:
    """Taken within each round, so that a machine whose speed drifts affects both sides alike."""
    return [a / b for a, b in zip(above, below, strict=True)]


def spread(values: Sequence[float], form: str, unit: str = "") -> str:
    return f"{median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"


def times(values: Sequence[float]) -> str:
    return spread(values, ".2f", unit="x")


def rates_and_ratio(
    ours: Sequence[float], theirs: Sequence[float], form: str = ",.0f"
) -> list[str]:
    return [f"{median(ours):{form}}", f"{median(theirs):{form}}", times(ratios(ours, theirs))]
