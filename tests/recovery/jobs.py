"""A job that uses all that could go wrong in a recovery, and a handle on it while it runs."""

import contextlib
import random
import re
import subprocess
import time

import numpy as np
import psutil

from tests.e2e.results import metrics, summary, weights_hash
from tests.support import write_idx_dataset
from tests.tables import rare_ids_model

RECIPE = (
    *("--model", "cnn", "--optimizer", "adam", "--schedule", "cosine", "--batch-size", 64),
    *("--crop", 1, "--flip", "--erase", 0.3, "--validation-split", 0.1, "--replicas", 4),
)
# Epochs. Each has 8 steps, the last of them short.
SHORT = 60
LONG = 400


def write_data(folder):
    return write_idx_dataset(folder, train=540, shape=(16, 16))


def write_recommender(folder, bin_dir):
    """Returns its recipe and its data. It is imported, so that a driver need not read the data."""
    data, model = folder / "clicks", folder / "model.podring"
    data.mkdir()
    np.savez(data / "clicks.npz", **rare_ids_model.columns(rows=540))
    flags = ["--model", rare_ids_model.__file__, "--config", "recipe=adamw", "--data", data]
    subprocess.run([bin_dir / "podring", "import", *flags, "--output", model], check=True)
    # The replicas are dealt unevenly, so that sums of rows travel in several parts.
    recipe = ("--model", model, "--schedule", "cosine", "--batch-size", 64, "--replicas", 7)
    return (*recipe, "--validation-split", 0.1), data


def outcome(output):
    """All of an output folder that faults must not change."""
    figures = ("steps", "train_samples", "train_loss", "test_loss", "validation_loss")
    epochs = [line | {"seconds": 0} for line in metrics(output) if line["type"] == "epoch"]
    return weights_hash(output), [summary(output).get(name) for name in figures], epochs


def send(process, number):
    """Returns whether the process was still there."""
    with contextlib.suppress(psutil.NoSuchProcess):
        if process.status() != psutil.STATUS_ZOMBIE:
            process.send_signal(number)
            return True
    return False


class Job:
    """`executors` lists the processes that run now."""

    def __init__(self, driver, read_log, executors):
        self.driver = driver
        self.executors = executors
        self._read_log = read_log

    @property
    def log(self):
        return self._read_log()

    def wait_until(self, probe, seconds=90):
        deadline = time.monotonic() + seconds
        while True:
            ended = self.driver.poll() is not None
            if value := probe():
                return value
            assert not ended, self.log[-3000:]
            assert time.monotonic() < deadline, self.log[-3000:]
            time.sleep(0.005)

    def wait_for(self, pattern, after=0):
        """Returns where in the log the match ends."""
        return self.wait_until(lambda: re.compile(pattern).search(self.log, after)).end()

    def training(self):
        self.wait_for(r"epoch 2/")
        return self

    def group_of(self, executors, after=0):
        return self.wait_for(rf"going on from step \d+ with {executors} executor", after)

    def end(self, code=0):
        assert self.driver.wait(timeout=180) == code, self.log[-3000:]
        return self.log

    def kill_at_random(self, kills):
        """The kills keep pace with a LONG job, however fast the machine is."""
        dice = random.Random(0)
        for kill in range(kills):
            self.wait_for(rf"epoch {1 + kill * LONG * 3 // 4 // kills}/")
            time.sleep(dice.uniform(0, 0.02))
            self.wait_until(lambda: (alive := self.executors()) and send(dice.choice(alive), 9))
