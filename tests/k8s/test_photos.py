"""Large models in pods of the default size, which the node kills if they pass it."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from examples.playground import write_flowers
from tests.manual.guide import follow
from tests.tuning.test_guide import GUIDE


def test_a_state_that_passes_through_a_file(space):
    """Its first layer is past the 16 MiB that stay in memory."""
    x = np.random.default_rng(0).integers(0, 256, (4, 3, 96, 96), np.uint8)
    np.savez(space.export / "wide.npz", x=x, y=np.arange(4) % 2)
    job = ("--model", "mlp", "--data", "/data/wide.npz", "--output", "out")
    space.succeed("train", *space.flags(), *job)
    assert (space.folder / "out/model.safetensors").stat().st_size > 16 << 20


@pytest.mark.long
def test_the_guide_fits_default_pods(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    write_flowers(np.random.default_rng(0), photos_per_class=14)  # A whole batch, once split.
    for name in ("flowers", "new"):
        shutil.copytree(name, space.export / name)

    def run(command, *words):
        words = [f"/data/{word}" if word in ("flowers", "new") else word for word in words]
        flags = [] if command == "export" else space.flags()
        flags += ["--shape", "3x224x224"] if "--new-head" in words else []
        space.succeed(command, *words, *flags, env={"PODRING_PYTHON": sys.executable})

    follow(GUIDE, run)
    for stage in ("head", "whole"):
        assert json.loads(Path(f"runs/{stage}/summary.json").read_text())["recoveries"] == 0
    assert len(pd.read_csv("predictions.csv").name) == 3
