"""What each contender is asked to train, and on what."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

USERS, ITEMS = 140_000, 27_000
# Of 26 tables, which at 16 values a row have 50 million weights in all.
FIELD_SIZES = [int(780_000 * 0.75**table) + 3 for table in range(26)]
DENSE_FEATURES = 13
HISTORY = 20


@dataclass(frozen=True)
class Work:
    net: str
    optimizer: str
    batch_size: int
    data: str


WORKS = {
    "ncf-512": Work("ncf", "adam", 512, "ratings"),
    "ncf-8192": Work("ncf", "adam", 8192, "ratings"),
    "dlrm-sgd": Work("dlrm", "sgd", 1024, "clicks"),
    "dlrm-adagrad": Work("dlrm", "adagrad", 2048, "clicks"),
    "tabular": Work("tabular", "adamw", 256, "table"),
    "deepfm": Work("deepfm", "adagrad", 1024, "clicks"),
    "dcn": Work("dcn", "adagrad", 1024, "clicks"),
    "two-towers": Work("two-towers", "adam", 1024, "histories"),
}


def skewed_ids(
    random: np.random.Generator, rows: int, shape: int | tuple[int, int]
) -> NDArray[np.int32]:
    """By Zipf's law, with the common ids scattered over the table."""
    ranks = np.exp(random.uniform(0, np.log(rows + 1), shape)).astype(np.int64) - 1
    return np.asarray(random.permutation(rows)[ranks.clip(max=rows - 1)], np.int32)


def write_data(kind: str, samples: int, scale: int, folder: Path) -> float:
    """As a file for each input. `scale` multiplies the rows. Returns the share that are touched."""
    random = np.random.default_rng(0)
    sizes = {"ratings": [USERS, ITEMS], "histories": [USERS, ITEMS], "clicks": FIELD_SIZES}[kind]
    ids = [skewed_ids(random, rows * scale, samples) for rows in sizes]
    arrays: dict[str, NDArray[np.generic]] = {"user": ids[0], "item": ids[1]}
    if kind == "histories":
        history = skewed_ids(random, ITEMS * scale, (samples, HISTORY))
        lengths = random.integers(1, HISTORY + 1, (samples, 1))
        arrays["history"] = np.where(np.arange(HISTORY) < lengths, history, np.int32(0))
    if kind == "clicks":
        dense = random.standard_normal((samples, DENSE_FEATURES), dtype=np.float32)
        arrays = {"dense": dense, "sparse": np.stack(ids, axis=1)}
    arrays["label"] = (random.random(samples) < 0.2 + 0.3 * (ids[0] % 2) * (ids[1] % 3)).astype(
        np.float32
    )
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return sum(np.count_nonzero(np.bincount(column)) for column in ids) / (sum(sizes) * scale)


def write_table(path: Path, rows: int = 32_768) -> None:
    """Like a census: 6 numbers, 8 columns of text, and the label last."""
    random = np.random.default_rng(0)
    columns = [
        random.lognormal(3, spread, rows).astype(int).astype(str)
        for spread in (0.4, 2, 0.2, 2, 1, 0.3)
    ]
    columns += [
        np.char.add("v", skewed_ids(random, size, rows).astype(str))
        for size in (8, 16, 7, 14, 6, 5, 2, 41)
    ]
    columns.append(np.where(random.random(rows) < 0.25, "yes", "no"))
    path.write_text("".join(",".join(row) + "\n" for row in zip(*columns, strict=True)))
