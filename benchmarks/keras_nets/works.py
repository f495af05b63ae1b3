"""What each contender is asked to train, and on what."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.tables.works import skewed_ids

# Like a census's columns of text, and the crosses of some, hashed.
CATEGORIES = (9, 16, 7, 15, 6, 5, 2, 42)
CROSSES, CROSS_BUCKETS = 4, 10_000
NUMBERS = 6


@dataclass(frozen=True)
class Work:
    batch_size: int  # Of all processes together.
    samples: int  # Of its data.
    steps: int  # Of a timed run.


WORKS = {"convnet": Work(128, 32_768, 192), "wide-and-deep": Work(256, 262_144, 4096)}


def write_data(name: str, folder: Path) -> None:
    """Random samples, as a file for each input and one for the label."""
    random, samples = np.random.default_rng(0), WORKS[name].samples
    arrays: dict[str, NDArray[np.generic]]
    if name == "convnet":
        arrays = {
            "image": random.integers(256, size=(samples, 28, 28, 1), dtype=np.uint8),
            "label": random.integers(10, size=samples, dtype=np.int32),
        }
    else:
        ids = {f"category_{i}": skewed_ids(random, n, samples) for i, n in enumerate(CATEGORIES)}
        arrays = {
            "numbers": random.standard_normal((samples, NUMBERS), dtype=np.float32),
            "crosses": skewed_ids(random, CROSS_BUCKETS, (samples, CROSSES)),
            **ids,
            "label": (random.random(samples) < 0.2 + ids["category_6"] / 2).astype(np.float32),
        }
    folder.mkdir()
    for column, array in arrays.items():
        np.save(folder / f"{column}.npy", array)
