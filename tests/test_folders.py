"""No folder of the source includes one that includes it back."""

import re
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ("common", "storage", "models", "data", "executor", "k8s", "driver")


def includes():
    """Each pair of a file and a header of the project that it includes."""
    for top in SOURCE:
        for file in (*(ROOT / top).rglob("*.h"), *(ROOT / top).rglob("*.cc")):
            for header in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
                if (ROOT / header).exists():
                    yield file.relative_to(ROOT), Path(header)


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_folders_form_no_cycle(depth):
    uses = defaultdict(set)
    for file, header in includes():
        user, used = (Path(*path.parent.parts[:depth]) for path in (file, header))
        if user != used:
            uses[user].add(used)
    order = list(TopologicalSorter(uses).static_order())  # CycleError names the folders.
    assert {folder.parts[0] for folder in order} == set(SOURCE)
