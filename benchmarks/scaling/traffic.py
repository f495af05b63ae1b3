"""What the busiest executor sends in a step, by the real schedules of executor/collective."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.setting import instrument


@dataclass(frozen=True)
class Traffic:
    ring: bool  # Or else the tree sums the dense gradient.
    hops: int  # Links that are crossed one after another.
    messages: int
    sent_bytes: float
    merged_bytes: float  # Of the embedding rows that only other executors touch.


def count_traffic(
    bin_dir: Path, executors: int, dense_floats: int, row_bytes: Callable[[int], float]
) -> Traffic:
    """`row_bytes` gives the size of the distinct embedding rows that so many executors touch."""
    command = [str(instrument(bin_dir, "count_traffic")), str(executors), str(dense_floats)]
    counts = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    rows = max(sum(map(row_bytes, subgroups)) for subgroups in counts.pop("row_lists"))
    counts["sent_bytes"] += rows
    return Traffic(**counts, merged_bytes=row_bytes(executors) - row_bytes(1))
