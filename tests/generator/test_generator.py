"""Seeded models and recipes train as in PyTorch, or are refused for a cause that the docs give.

PODRING_GENERATOR_SEEDS=0-499 chooses the seeds, and so does PODRING_GENERATOR_SEEDS=17.
"""

import copy
import os
import re
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from podring._tracing import TraceError
from tests.e2e.results import assert_refused, summary
from tests.generator.jobs import Job, Reference
from tests.tracing import write_trace

ALL = 500
# In 75 scoring has more nodes than training, and in 150 a batch norm keeps no statistics.
QUICK = (*range(8), 75, 150)


def seeds():
    if chosen := os.environ.get("PODRING_GENERATOR_SEEDS"):
        first, _, last = chosen.partition("-")
        return range(int(first), int(last or first) + 1)
    slow = pytest.mark.long
    return [seed if seed in QUICK else pytest.param(seed, marks=slow) for seed in range(ALL)]


def write_model(job, file):
    model = job.net.module
    before = copy.deepcopy(model.state_dict())
    optimizer = job.optimizer(model)
    try:
        write_trace(
            file,
            model,
            sample=job.train[0][0],
            target=job.train[1][0],
            loss=job.loss.function,
            optimizer=optimizer,
            scheduler=job.schedule.create(optimizer),
            scheduler_step_freq=job.schedule.said,
            epochs=job.epochs,
            steps=job.steps,
        )
    finally:
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def outcome_in_pytorch(job, dtype):
    reference = Reference(job, dtype)
    losses = {"train_loss": reference.fit(), "test_loss": reference.test_loss()}
    return dict(reference.model.state_dict()) | {k: torch.tensor(v) for k, v in losses.items()}


def distance(a, b):
    return (a.double() - b.double()).abs().max().item()


@pytest.mark.parametrize("seed", seeds())
def test_a_generated_job_trains_as_in_pytorch(seed, bin_dir, tmp_path):
    job = Job(seed)
    print(job.net.module, job.loss, job.optimizer(job.net.module), job.schedule, *job.flags())
    causes = "|".join(job.refusals())
    try:
        write_model(job, tmp_path / "net.json")
    except TraceError as error:
        if causes and re.search(causes, str(error)):
            return
        raise
    names = ("x_train", "y_train", "x_test", "y_test")
    np.savez(tmp_path / "data.npz", **dict(zip(names, job.train + job.test, strict=True)))
    command = [bin_dir / "podring", "train", "--no-ui", "--model", "net.json", "--data", "data.npz"]
    command += ["--output", "out", *map(str, job.flags())]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    if causes:
        assert_refused(result)
        assert re.search(causes, result.stderr)
        return
    assert result.returncode == 0, result.stderr

    figures = summary(tmp_path / "out")
    ours = load_file(tmp_path / "out/model.safetensors")
    ours |= {key: torch.tensor(figures[key]) for key in ("train_loss", "test_loss")}
    single, double = (outcome_in_pytorch(job, dtype) for dtype in (torch.float32, torch.float64))
    assert figures["steps"] == job.steps
    assert ours.keys() == double.keys()
    for key, exact in double.items():
        # Rounding grows faster in some jobs, and PyTorch's own float32 shows how fast.
        allowed = 1e-5 * max(1, exact.abs().max().item()) + 10 * distance(single[key], exact)
        assert distance(ours[key], exact) <= allowed, key
