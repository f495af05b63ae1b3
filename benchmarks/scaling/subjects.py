"""The models whose scaling is measured: three small nets, a recommender and a transformer."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import setting
from benchmarks.contenders import Podring
from benchmarks.sequences import works as sequences
from benchmarks.tables import works as tables

# For Fashion-MNIST. With small batches, two executors would send a linear layer's factors.
IMAGES = 64
RATINGS = 512
TEXTS = 4
# Of NCF: a user or an item has a row of 16 floats and one of 32, each sent with its id.
NCF_FLOATS = 16 + 32
NCF_ROW_BYTES = 4 * (NCF_FLOATS + 2)


@dataclass(frozen=True)
class Subject:
    name: str
    flags: Sequence[str]  # The model and its data.
    samples: int  # Of an executor in a step.
    table_floats: int = 0  # The weights whose gradients are lists of rows.
    row_bytes: Callable[[int], float] = lambda _: 0  # As count_traffic takes it.


def distinct_ids(rows: int, draws: int) -> float:
    """The expected count among so many of tables.skewed_ids."""
    chances = np.diff(np.log(np.arange(1, rows + 2))) / np.log(rows + 1)
    return float((1 - (1 - chances) ** draws).sum())


@functools.cache
def ncf_row_bytes(executors: int) -> float:
    sizes = (tables.USERS, tables.ITEMS)
    return NCF_ROW_BYTES * sum(distinct_ids(rows, executors * RATINGS) for rows in sizes)


def prepare(name: str, podring: Podring, images: Path, scratch: Path) -> Subject:
    def imported(package: str, data: Sequence[str], **config: object) -> list[str]:
        source = [f"--model={setting.ROOT / 'benchmarks' / package / 'model.py'}"]
        source += [f"--config={key}={value}" for key, value in {"net": name, **config}.items()]
        podring.run(scratch / f"{name}.podring", "import", *source, *data)
        return [f"--model={scratch / name}.podring", *data]

    if name == "ncf":
        tables.write_data("ratings", 1 << 18, 1, scratch / "ratings")
        data = [f"--data={scratch / 'ratings'}", "--label-column=label"]
        flags = imported("tables", data, optimizer="adam", scale=1)
        table_floats = NCF_FLOATS * (tables.USERS + tables.ITEMS)
        return Subject(name, flags, RATINGS, table_floats, ncf_row_bytes)
    if name == "gpt":
        sequences.write_data("text", scratch / "text.npz")
        return Subject(name, imported("sequences", [f"--data={scratch / 'text.npz'}"]), TEXTS)
    return Subject(name, [f"--model={name}", f"--data={images}"], IMAGES)
