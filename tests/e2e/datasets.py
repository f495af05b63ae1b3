"""Small datasets as arrays, and as users save them."""

import numpy as np


def random_samples(count, dims=(6, 6), classes=4, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(0, 256, (count, *dims), np.uint8), np.arange(count) % classes


def write_csv(path, values, labels):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = np.column_stack([labels, values.reshape(len(labels), -1)])
    np.savetxt(path, rows, fmt="%.9g", delimiter=",")
    return path


def write_npy(folder, values, labels, split="train"):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / f"x_{split}.npy", values)
    np.save(folder / f"y_{split}.npy", labels)
    return folder


def read_csv_parts(folder):
    """The rows of each part that `data prepare` wrote."""
    return [
        [[float(field) for field in line.split(",")] for line in part.read_text().splitlines()]
        for part in sorted(folder.glob("part-*"))
    ]


def inspected(result):
    """The lines of `data inspect`, as the words that follow each title."""
    assert result.returncode == 0, result.stderr
    rows = (line.partition("  ") for line in result.stdout.splitlines())
    return {title: rest.split() for title, _, rest in rows}
