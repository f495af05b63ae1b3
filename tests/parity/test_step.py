"""Every zoo model, one step at a time from PyTorch's state: loss, gradients and buffers.

Deep nets amplify rounding, so two correct trajectories part. Restarting each step from the same
state leaves only one step's rounding to compare.
"""

import copy
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from benchmarks.dataset import Split
from benchmarks.zoo import ZOO
from tests.parity.kinks import clear_of_kinks
from tests.parity.pytorch import loss_on, sgd, twin
from tests.parity.rounding import FACTOR, error_ratio

# Whole vectors of samples, less than one, and one with a remainder.
BATCH_SIZES = [16, 5, 19, 16]


@dataclass
class Step:
    model: nn.Module  # As it is before the step.
    first: int
    count: int
    single: dict  # PyTorch's results in float32,
    double: dict  # and in float64.


def results_of(model, split, first, count):
    """The loss, and each parameter's gradient and each running statistic's new value by name."""
    model = copy.deepcopy(model)
    loss = loss_on(model, split, first, count)
    loss.backward()
    return {
        "loss": loss.detach(),
        **{name: parameter.grad for name, parameter in model.named_parameters()},
        **{name: buffer for name, buffer in model.named_buffers() if buffer.is_floating_point()},
    }


def error_ratios(results, steps):
    """Each tensor's error ratio over all steps together: a ratio of a few errors is too noisy."""
    sides = results, [step.single for step in steps], [step.double for step in steps]
    return {
        name: error_ratio(*(torch.stack([result[name] for result in side]) for side in sides))
        for name in steps[0].double
    }


def outliers(results, steps):
    return {name: ratio for name, ratio in error_ratios(results, steps).items() if ratio > FACTOR}


@pytest.fixture(scope="module", params=ZOO)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def split(excerpt):
    return Split.read(excerpt, "train")


@pytest.fixture(scope="module")
def steps(name, split):
    model = twin(name, split)
    optimizer = sgd(model)
    steps = []
    first = 0
    for count in BATCH_SIZES:
        clear_of_kinks(model, partial(loss_on, split=split, first=first, count=count), seed=first)
        before = copy.deepcopy(model)
        single = results_of(before, split, first, count)
        double = results_of(copy.deepcopy(before).double(), split, first, count)
        steps.append(Step(before, first, count, single, double))
        loss_on(model, split, first, count).backward()
        optimizer.step()
        optimizer.zero_grad()
        first += count
    return steps


def test_a_step_is_as_accurate_as_pytorchs(name, steps, probe, excerpt, tmp_path, record_property):
    results = []
    for index, step in enumerate(steps):
        weights, output = (tmp_path / f"{role}{index}.safetensors" for role in ("in", "out"))
        save_file(step.model.state_dict(), weights)
        batch = {"data": excerpt, "first": step.first, "count": step.count}
        loss = probe("step", model=name, weights=weights, output=output, **batch)
        results.append({"loss": torch.tensor(float(loss)), **load_file(output)})

    record_property("worst_error_ratio", max(error_ratios(results, steps).values()))
    assert outliers(results, steps) == {}


def test_the_check_catches_a_small_error_in_any_tensor_of_one_step(name, steps):
    planted = [step.single for step in steps]
    planted[1] = {key: value * 1.001 for key, value in planted[1].items()}
    # A bias that feeds batch norm has no gradient, so scaling it is no error.
    zero = {"conv1.bias", "conv2.bias"} if name == "cnn" else set()
    assert set(outliers(planted, steps)) == set(steps[0].double) - zero


@pytest.mark.parametrize("name", ["cnn", "resnet20"], indirect=True)
def test_the_check_catches_a_wrong_epsilon_in_one_batch_norm(steps, split):
    planted = []
    for step in steps:
        model = copy.deepcopy(step.model)
        model.bn1.eps *= 2
        planted.append(results_of(model, split, step.first, step.count))
    assert "bn1.weight" in outliers(planted, steps)
