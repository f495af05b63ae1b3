"""The cost model's arithmetic, and its fit to steps whose costs are known."""

import itertools
import random
from dataclasses import astuple, replace

import numpy as np
import pytest

from benchmarks.network import Link
from benchmarks.scaling.cost_model import PACKET_OVERHEAD, CostModel, Job, fit
from benchmarks.scaling.subjects import distinct_ids
from benchmarks.scaling.traffic import Traffic, count_traffic
from benchmarks.tables.works import skewed_ids

COSTS = CostModel(byte_seconds=2e-9, message_seconds=60e-6, row_byte_seconds=3e-9, overlap=0.4)
CHUNK_FLOATS = 4096


def jobs(executors, links):
    models = [(0.002, 2e5, 0), (0.03, 2e6, 0), (0.001, 2e4, 1e5)]
    return [
        Job(
            compute, Traffic(False, n.bit_length(), n, 2 * dense + n * rows, n * rows), link, n // 2
        )
        for (compute, dense, rows), n, link in itertools.product(models, executors, links)
    ]


FITTED = jobs([2, 4, 8, 12], [Link(2e8, 1e-3), Link(1e10, 1e-4)])


def test_a_step_by_hand():
    sent = Traffic(ring=False, hops=3, messages=10, sent_bytes=1e6, merged_bytes=1e5)
    job = Job(0.01, sent, Link(8e7 * PACKET_OVERHEAD, 0.005), sharers=2)
    cores = 2 * (0.01 + 0.002 + 0.0006 + 0.0003)
    assert COSTS.step_seconds(job) == pytest.approx(0.6 * cores + 0.1 + 0.015)
    on_a_ring = replace(job, traffic=replace(sent, ring=True))
    assert COSTS.step_seconds(on_a_ring) == pytest.approx(0.6 * cores + 0.1)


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
    rows = 3 * 100 + 3 * 200
    assert tree == Traffic(False, 4, 12, 4 * floats * 2 * 15 / 16 + rows, merged_bytes=300)
    ring = count_traffic(bin_dir, 3, floats, row_bytes=lambda _: 0)
    assert ring == Traffic(True, 4, 4, 4 * floats * 2 * 2 / 3, merged_bytes=0)


def test_the_expected_distinct_ids_are_those_of_the_data():
    ids = skewed_ids(np.random.default_rng(0), 27_000, 50_000)
    assert distinct_ids(27_000, 50_000) == pytest.approx(len(np.unique(ids)), rel=0.03)
