"""What the tracer needs to know of data before any executor reads it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from podring._context import current_context
from podring._data import Stored
from podring._program import flags, run
from podring._tracing import Labels

SUMMARIZED_NUMBERS = 1 << 22


def inspect_uri(uri: str, reading: Mapping[str, Any], *more: str) -> str:
    """The output of `podring data inspect`."""
    arguments = flags(
        data=uri, label_column=reading.get("label_column"), shape=reading.get("shape")
    )
    return run(["data", "inspect", *arguments, *more], current_context().launch.environment())


def glance_at_uri(uri: str, reading: Mapping[str, Any]) -> tuple[str, Labels]:
    """The shape of a sample, and the labels of the first samples."""
    facts = inspect_uri(uri, reading, "--brief")
    shape = re.findall(r"^shape +(\S+)", facts, re.MULTILINE)[0]
    found = re.search(r"^labels +(\d+) (\w+) .* from (\S+) to ([^\s,]+)(.*)", facts, re.MULTILINE)
    if found is None:
        return shape, Labels()
    size, kind, least, most, rest = found.groups()
    return shape, Labels(int(size), kind == "whole", "class" in rest, float(least), float(most))


def labels_of(stored: Stored) -> Labels:
    if stored.target is None:
        return Labels()
    rows = max(SUMMARIZED_NUMBERS // max(stored.target.numel(), 1), 1)
    return Labels.of(torch.tensor(np.load(stored.folder / "y.npy", mmap_mode="r")[:rows]))
