"""The cost model's arithmetic, and its fit to steps whose costs are known."""

import itertools
import math
import random
from dataclasses import astuple

import pytest

from benchmarks.cost_model import CHUNK_BYTES, CostModel, Job, fit

COSTS = CostModel(4e-9, 60e-6, overlap=0.4)


def jobs(executors, rates):
    models = [(0.002, 200e3), (0.03, 2e6)]
    return [
        Job(*model, count, rate, cores=2)
        for model, count, rate in itertools.product(models, executors, rates)
    ]


FITTED = jobs([2, 4, 8, 12], [1e8, 1e9])


def test_each_limit_by_hand():
    job = Job(0.01, 600e3, executors=3, bits_per_second=8e7, cores=2, link_seconds=20e-6)
    assert COSTS.limits(job) == pytest.approx(
        {
            "cores": 2 * (0.01 + 800e3 * 4e-9 + 4 * 60e-6),
            "bandwidth": 0.6 * 0.02 + 800e3 / 1e7,
            "hops": 0.6 * 0.02 + 4 * (80e-6 + 50e3 * 4e-9 + 50e3 / 1e7),
        }
    )
    assert COSTS.step_seconds(job) == pytest.approx(0.092)


def test_one_executor_only_computes():
    assert COSTS.step_seconds(Job(0.01, 1e6, 1, math.inf, cores=2)) == 0.01


def test_a_large_ring_pays_a_chunk_at_every_hop():
    job = Job(0, 1e5, executors=1001, bits_per_second=8e9, cores=1001)
    hop = 60e-6 + CHUNK_BYTES * 5e-9
    assert COSTS.step_seconds(job) == pytest.approx(2000 * hop)


def test_the_fit_finds_known_costs():
    found = fit(FITTED, list(map(COSTS.step_seconds, FITTED)))
    assert astuple(found) == pytest.approx(astuple(COSTS), rel=0.02)


def test_a_fit_to_noisy_steps_predicts_other_jobs():
    noise = random.Random(1)
    found = fit(FITTED, [COSTS.step_seconds(job) * noise.uniform(0.95, 1.05) for job in FITTED])
    large = Job(0.01, 1e6, executors=1024, bits_per_second=1e9, cores=1024)
    for job in [*jobs([3, 6, 16], [3e8]), large]:
        assert found.step_seconds(job) == pytest.approx(COSTS.step_seconds(job), rel=0.1)
