"""A job goes on only with the data that it began with, whether that is held or streamed."""

import shutil
import signal

import numpy as np
import pytest

from tests.e2e.datasets import random_samples, write_npy
from tests.e2e.results import summary

SAMPLES = 11_000
RECIPE = ("--model", "mlp", "--batch-size", 4)
MEMORY = {"held": "1g", "streamed": "16m"}


@pytest.fixture
def data(tmp_path):
    return write_npy(tmp_path / "data", *random_samples(SAMPLES, (28, 28)))


@pytest.fixture
def run(start, tmp_path):
    """run(data, how, steps) trains with checkpoints, and returns the log."""

    def train(data, how, steps, *flags, code=0):
        flags = (*flags, "--executor-memory", MEMORY[how], "--max-steps", steps)
        output = tmp_path / f"out-{steps}"
        job = start(
            *flags,
            "--checkpoint-dir=kept",
            epochs=1,
            executors=1,
            output=output,
            recipe=RECIPE,
            data=data,
        )
        log = job.end(code)
        assert code != 0 or summary(output)["streamed"] == (how == "streamed")
        return log

    return train


def edit(file):
    """Changes one number in the midst of the array."""
    array = np.load(file)
    array.reshape(len(array), -1)[4_321, 0] ^= 1
    np.save(file, array)


@pytest.mark.parametrize(
    ("first", "then", "file", "cause"),
    [
        ("streamed", "streamed", "y_train.npy", "labels differ"),
        ("streamed", "held", "x_train.npy", "values differ"),
        ("held", "streamed", "x_train.npy", "values differ"),
    ],
)
def test_a_copy_resumes_and_an_edit_is_refused(run, data, tmp_path, first, then, file, cause):
    run(data, first, 2)
    copy = shutil.copytree(data, tmp_path / "copy", copy_function=shutil.copyfile)
    assert "resuming from step 2" in run(copy, then, 4)
    edit(data / file)
    assert cause in run(data, then, 6, code=2)


@pytest.mark.parametrize("target", ["class", "numbers"])
def test_a_dataset_too_large_to_read_again_is_told_by_its_labels(run, tmp_path, target):
    samples = 1_400_000
    data = write_npy(tmp_path / "data", np.zeros(1), np.arange(samples, dtype=np.int32) % 4)
    np.lib.format.open_memmap(data / "x_train.npy", "w+", np.uint8, (samples, 784))  # A hole.
    flags = ("--target", target, "--loss", "mse") if target == "numbers" else ()
    run(data, "streamed", 1, "--no-shuffle", *flags)
    edit(data / "y_train.npy")
    assert "labels differ" in run(data, "streamed", 2, "--no-shuffle", *flags, code=2)


def test_a_new_test_split_does_not_stop_a_job_from_resuming(run, data):
    write_npy(data, *random_samples(8, (28, 28), seed=1), "test")
    run(data, "held", 2)
    write_npy(data, *random_samples(8, (28, 28), seed=2), "test")
    assert "resuming from step 2" in run(data, "held", 4)


def test_a_replacement_that_streams_other_values_is_turned_away(start, data):
    job = start("--executor-memory=16m", epochs=5, executors=1, recipe=RECIPE, data=data)
    job.wait_for("step 1/")
    [executor] = job.executors()
    executor.send_signal(signal.SIGSTOP)
    edit(data / "x_train.npy")
    executor.kill()
    assert "see different datasets" in job.end(2)
