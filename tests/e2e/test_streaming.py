"""Datasets that do not fit in an executor's memory."""

import contextlib
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest

from tests.e2e.datasets import random_samples, write_csv, write_npy
from tests.e2e.results import assert_refused, summary, weights_hash

SAMPLES = 4_400  # Of 64 KiB, which is just too many to permute whole.
JOB = ["--model", "lenet", "--replicas", 3, "--batch-size", 48]


@pytest.fixture(scope="module")
def large_data(tmp_path_factory):
    folder = write_npy(tmp_path_factory.mktemp("large"), *random_samples(SAMPLES, (256, 16, 16)))
    yield folder
    shutil.rmtree(folder)


def start(bin_dir, *flags):
    command = [bin_dir / "podring", "train", *map(str, [*JOB, "--shape", "256x16x16", *flags])]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def peak_bytes(job):
    """The most that any executor had resident, once the job has ended."""
    peak = 0
    while job.poll() is None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(job.pid).children():
                peak = max(peak, child.memory_info().rss)
        time.sleep(0.02)
    assert job.returncode == 0, job.stderr.read()
    return peak


def test_streaming_keeps_to_the_memory_and_changes_no_bit(bin_dir, large_data, tmp_path):
    runs = {"held": ("2g", 1), "streamed": ("160m", 3), "tight": ("160m", 2)}
    for name, (memory, executors) in runs.items():
        flags = [
            "--executor-memory",
            memory,
            "--num-executors",
            executors,
            "--validation-split",
            0.05,
        ]
        peak = peak_bytes(start(bin_dir, "--data", large_data, *flags, "--output", tmp_path / name))
        figures = summary(tmp_path / name)
        assert figures["streamed"] == (name != "held") == (peak < 160 << 20)
        assert figures["train_samples"] + figures["test_samples"] == SAMPLES
    assert len({weights_hash(tmp_path / name) for name in runs}) == 1
    assert len({summary(tmp_path / name)["test_loss"] for name in runs}) == 1


def test_a_file_replaced_while_it_is_streamed_ends_the_job(bin_dir, large_data, tmp_path):
    (tmp_path / "x_train.npy").symlink_to(large_data / "x_train.npy")
    shutil.copy(large_data / "y_train.npy", tmp_path)
    job = start(bin_dir, "--data", tmp_path, "--executor-memory", "160m", "--epochs", 100)
    next(line for line in job.stderr if "step 1/" in line)
    np.save(tmp_path / "new.npy", np.zeros(SAMPLES, np.int64))
    (tmp_path / "new.npy").replace(tmp_path / "y_train.npy")
    assert job.wait(60) == 1
    assert "y_train.npy" in job.stderr.read()


def test_a_format_without_blocks_is_refused_and_its_packed_copy_trains(podring, train, tmp_path):
    data = write_csv(tmp_path / "a.csv", *random_samples(400, (28, 28)))
    data.write_text(data.read_text() * 30)
    job = ["--model", "lenet", "--max-steps", 5, "--executor-memory"]
    assert_refused(podring("train", "--data", data, *job, "16m"), data, "podring data prepare")

    podring("data", "prepare", "--input", data, "--output", "out", "--format", "packed", check=True)
    streamed = train("--data", tmp_path / "out", *job, "16m")
    assert summary(streamed)["streamed"]
    assert weights_hash(streamed) == weights_hash(train("--data", data, *job, "1g"))


@pytest.mark.parametrize("floats", [False, True])
def test_a_test_split_without_blocks_is_held_beside_any_stream(train, tmp_path, floats):
    data = write_npy(tmp_path / "d", *random_samples(11_000, (28, 28)))
    values, labels = random_samples(2_000, (28, 28))
    test = write_csv(tmp_path / "other.csv", values + 0.5 if floats else values, labels)
    job = ["--data", data, "--test-data", test, "--max-steps", 2, "--lr", 1e-6]
    runs = [train(*job, "--executor-memory", size) for size in ("18m", "20m", "32m", "1g")]
    assert [summary(run)["streamed"] for run in runs] == [True, True, floats, False]
    assert len({weights_hash(run) for run in runs}) == 1
