"""Half an hour of losses and checkpoints. `-s` shows the figures."""

import os
import signal
import time
from statistics import median

import pytest

from tests.recovery.jobs import send

MINUTES = float(os.environ.get("PODRING_SOAK_MINUTES", 30))


@pytest.mark.long
def test_memory_and_descriptors_stay_flat(start, fashion_mnist):
    job = start(
        "--transport",
        "grpc",
        "--checkpoint-dir",
        "kept",
        "--checkpoint-every",
        "1s",
        epochs=10**6,
        data=fashion_mnist,
    )
    job.wait_for("step 1/")
    survivor = job.executors()[0]
    samples = {job.driver: [], survivor: []}
    end = time.monotonic() + 60 * MINUTES
    position = 0
    while time.monotonic() < end:
        victim = next(each for each in job.executors() if each != survivor)
        send(victim, (signal.SIGKILL, signal.SIGTERM)[len(samples[survivor]) % 2])
        position = job.group_of(3, after=position)
        time.sleep(2)
        for process, series in samples.items():
            series.append(
                (process.memory_info().rss / 1e6, process.num_fds(), process.num_threads())
            )

    for name, series in zip(("driver", "executor"), samples.values(), strict=True):
        fifth = len(series) // 5
        early, late = (
            [median(column) for column in zip(*part, strict=True)]
            for part in (series[fifth : 2 * fifth], series[-fifth:])
        )
        print(f"\n{name}, over {len(series)} losses: MB, descriptors, threads {early} > {late}")
        assert late[0] < 1.05 * early[0] + 2
        assert late[1] <= early[1]
        assert late[2] <= early[2] + 2
