"""Well-known kinds of model: each step against PyTorch's, and equal bytes on any executors."""

import functools

import pytest
import torch
from safetensors.torch import load_file

from benchmarks.nets import NETS, loss_of
from tests.importing.steps import (
    error_ratios,
    podring_step,
    pytorch_step,
    save_batch,
    save_state,
    without_dropout,
)
from tests.parity.kinks import clear_of_kinks
from tests.parity.rounding import FACTOR
from tests.tracing import write_trace

SHAPE = (1, 28, 28)
# A whole vector of samples, one with a remainder on two cores, and less than one on LibTorch alone.
STEPS = [(16, ()), (19, ("--executor-cores", 2)), (12, ("--engine", "torch"))]
# The next norm undoes these parameters, so they have almost no gradient.
UNDONE = {"mobilenet_v2": (".layers.1.weight", ".layers.7.bias")}


@pytest.fixture(params=NETS)
def name(request):
    return request.param


@pytest.fixture
def model(name):
    torch.manual_seed(0)
    return NETS[name](SHAPE, 10)


@pytest.fixture
def convert(name, imported, tmp_path):
    def run(model):
        sample = torch.zeros(SHAPE)
        target = sample if name == "autoencoder" else None
        write_trace(tmp_path / "net.json", model, sample=sample, target=target, loss=loss_of(name))
        return imported(tmp_path / "net.json")

    return run


def batch(count):
    return torch.randn(count, *SHAPE), torch.arange(count) % 10


def test_each_step_is_as_accurate_as_pytorchs(
    name, model, convert, train, tmp_path, record_property
):
    def objective(model, x, y):
        return loss_of(name)(model(x), x if name == "autoencoder" else y)

    file = convert(without_dropout(model))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    ours, single, double = [], [], []
    for count, flags in STEPS:
        x, y = batch(count)
        clear_of_kinks(model, functools.partial(objective, x=x.double(), y=y), seed=count)
        data = save_batch(tmp_path / "batch.npz", x, y)
        weights = save_state(tmp_path / "weights.safetensors", model)
        ours.append(podring_step(train, file, data, "--init-weights", weights, *flags))
        single.append(pytorch_step(model, objective, x, y, torch.float32))
        double.append(pytorch_step(model, objective, x, y, torch.float64))
        objective(model, x, y).backward()
        optimizer.step()
        optimizer.zero_grad()

    ratios = error_ratios(ours, single, double)
    record_property("worst_error_ratio", max(ratios.values()))
    assert {key: ratio for key, ratio in ratios.items() if ratio > FACTOR} == {}


def test_randomness_does_not_depend_on_the_executors(name, model, convert, train, tmp_path):
    common = ["--model", convert(model), "--data", save_batch(tmp_path / "data.npz", *batch(60))]
    common += ["--replicas", 2, "--batch-size", 24, "--crop", 2, "--flip"]
    one, two = (train(*common, "--num-executors", n) / "model.safetensors" for n in (1, 2))
    assert one.read_bytes() == two.read_bytes()

    initial = {key: value.clone() for key, value in model.named_parameters()}
    model.load_state_dict(load_file(one))
    unmoved = [key for key, value in model.named_parameters() if torch.equal(value, initial[key])]
    assert [key for key in unmoved if not key.endswith(UNDONE.get(name, ()))] == []
