"""The cost model's arithmetic, and its fit to steps whose costs are known."""

import itertools
import random
from dataclasses import astuple, replace

import numpy as np
import pytest

from benchmarks.network import Link
from benchmarks.scaling.cost_model import PACKET_OVERHEAD, CostModel, Job, fit
from benchmarks.scaling.subjects import distinct_ids
from benchmarks.scaling.traffic import Load, Traffic, count_traffic
from benchmarks.tables.works import skewed_ids

COSTS = CostModel(
    2e-9, crowding_seconds=2e-10, message_seconds=60e-6, row_byte_seconds=3e-9, overlap=0.4
)
CHUNK_FLOATS = 4096


def job_of(model, executors, link):
    compute, dense, rows = model
    load = Load(executors, 2 * dense + executors * rows)
    traffic = Traffic(executors.bit_length(), load, load, executors * rows)
    return Job(compute, traffic, link, sharers=executors / 2)


def jobs(executors, links):
    models = [(0.002, 2e5, 0), (0.03, 2e6, 0), (0.001, 2e4, 1e5)]
    return list(itertools.starmap(job_of, itertools.product(models, executors, links)))


FITTED = jobs([2, 4, 8, 12], [Link(2e8, 1e-3), Link(1e10, 1e-4)])


def test_a_step_by_hand():
    costs = CostModel(3e-9, 2e-9, message_seconds=1e-3, row_byte_seconds=1e-8, overlap=1)
    sent = Traffic(hops=4, mean=Load(10, 1e6), most=Load(12, 2e6), merged_bytes=1e5)
    job = Job(0.01, sent, Link(16e6 * PACKET_OVERHEAD / 0.12, 0.01), sharers=2)
    assert costs.parts(job) == pytest.approx(
        {"computing": 0.02, "rows": 0.002, "sending": 0.03, "bandwidth": 0.12, "delay": 0.04}
    )
    assert costs.step_seconds(job) == pytest.approx(0.022 + 0.13)
    assert costs.parts(replace(job, sharers=1))["sending"] == pytest.approx(0.012 + 0.006)


def test_the_fit_finds_known_costs():
    found = fit(FITTED, list(map(COSTS.step_seconds, FITTED)))
    assert astuple(found) == pytest.approx(astuple(COSTS), rel=0.02)


def test_a_fit_to_noisy_steps_predicts_other_jobs():
    noise = random.Random(1)
    found = fit(FITTED, [COSTS.step_seconds(job) * noise.uniform(0.95, 1.05) for job in FITTED])
    for job in jobs([3, 6, 16], [Link(1e9, 5e-3)]):
        assert found.step_seconds(job) == pytest.approx(COSTS.step_seconds(job), rel=0.1)


def test_traffic_is_that_of_a_tree_and_of_a_ring(bin_dir):
    floats = 192 * CHUNK_FLOATS
    tree = count_traffic(bin_dir, 16, floats, row_bytes=lambda executors: 100 * executors**0.5)
    load = Load(12, 4 * floats * 2 * 15 / 16 + 3 * 100 + 3 * 200)
    assert tree == Traffic(4, load, load, merged_bytes=300)
    ring = count_traffic(bin_dir, 3, floats, row_bytes=lambda _: 0)
    load = Load(4, 4 * floats * 2 * 2 / 3)
    assert ring == Traffic(4, load, load, merged_bytes=0)


def test_the_expected_distinct_ids_are_those_of_the_data():
    ids = skewed_ids(np.random.default_rng(0), 27_000, 50_000)
    assert distinct_ids(27_000, 50_000) == pytest.approx(len(np.unique(ids)), rel=0.03)
