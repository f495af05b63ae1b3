"""Asking podring what it reads from a dataset."""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.e2e.results import assert_refused

LABELS = np.arange(12) % 3


def pixels(*shape, seed=0):
    """Random bytes of that shape for each of LABELS."""
    return np.random.default_rng(seed).integers(0, 256, (len(LABELS), *shape), dtype=np.uint8)


def floats(*shape):
    return np.random.default_rng(0).normal(size=(len(LABELS), *shape)).astype(np.float32)


class Reader:
    def __init__(self, bin_dir, scratch):
        self.program = bin_dir / "podring"
        self.scratch = scratch

    def run(self, *arguments):
        command = [self.program, "data", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def prepare(self, data, format_name, *flags):
        """Returns the folder that holds the splits."""
        output = Path(tempfile.mkdtemp(dir=self.scratch)) / "prepared"
        result = self.run(
            "prepare", "--input", data, "--output", output, "--format", format_name, *flags
        )
        assert result.returncode == 0, result.stderr
        return output / format_name

    def expect(self, data, *flags, **splits):
        """Checks that the dataset has just these splits, each (x as [N,C,H,W], y)."""
        prepared = self.prepare(data, "npz", *flags)
        assert {path.name for path in prepared.iterdir() if path.is_dir()} == set(splits)
        for split, expected in splits.items():
            parts = [dict(np.load(path)) for path in sorted((prepared / split).glob("*.npz"))]
            if "x" not in parts[0]:  # A table keeps its columns, and the log tells their roles.
                log = self.run("inspect", prepared).stderr
                y = re.search(r": label '(.+?)'", log)[1]
                columns = [name for name, values in parts[0].items() if len(values) and name != y]
                x = [name for name in columns if f"{name!r} numbers the rows" not in log]
                parts = [
                    {"x": np.stack([part[name] for name in x], 1)[..., None, None], "y": part[y]}
                    for part in parts
                ]
            for name, values in zip("xy", expected, strict=True):
                read = np.concatenate([part[name] for part in parts])
                assert read.shape == values.shape
                np.testing.assert_array_equal(read, values)

    def refuses(self, data, *causes, flags=()):
        assert_refused(self.run("inspect", data, "--target=class", *flags), *causes)
