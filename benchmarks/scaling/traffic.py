"""What executors send in a step, by the real schedules of executor/collective."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from benchmarks.setting import instrument


@dataclass(frozen=True)
class Load:
    messages: float
    sent_bytes: float


@dataclass(frozen=True)
class Traffic:
    hops: int  # Links that are crossed one after another.
    mean: Load  # Of an executor.
    most: Load
    merged_bytes: float  # Of the embedding rows that only other executors touch.


def count_traffic(
    bin_dir: Path, executors: int, dense_floats: int, row_bytes: Callable[[int], float]
) -> Traffic:
    """`row_bytes` gives the size of the distinct embedding rows that so many executors touch."""
    command = [str(instrument(bin_dir, "count_traffic")), str(executors), str(dense_floats)]
    counts = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    each = zip(counts["sent_bytes"], counts["row_lists"], strict=True)
    sent = [dense + sum(map(row_bytes, subgroups)) for dense, subgroups in each]
    merged = row_bytes(executors) - row_bytes(1)
    mean = Load(fmean(counts["messages"]), fmean(sent))
    return Traffic(counts["hops"], mean, Load(max(counts["messages"]), max(sent)), merged)
