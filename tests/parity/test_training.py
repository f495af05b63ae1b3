"""Whole jobs against PyTorch, from the same weights and batches."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.dataset import Split
from tests.parity.pytorch import loss_on, sgd, train_with_ddp, twin

SHALLOW = ["lenet", "mlp"]
BATCH_SIZE = 32
STEPS = 20
# How far a tensor may end from PyTorch's, as a share of the way it moved in training. Rounding
# alone stays a hundred times below; the rest is room for a ReLU that rounding turns the other way.
MAX_DRIFT = 5e-3


def drift(ours, theirs, initial):
    assert ours.keys() == theirs.keys()
    shares = [(ours[k] - theirs[k]).norm() / (theirs[k] - initial[k]).norm() for k in theirs]
    return float(torch.stack(shares).max())


@pytest.fixture(scope="module")
def split(excerpt):
    return Split.read(excerpt, "train")


@pytest.fixture(scope="module")
def ddp_outputs(excerpt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    train_with_ddp(SHALLOW, excerpt, folder, ranks=2, batch_size=BATCH_SIZE, steps=STEPS)
    return folder


@pytest.fixture
def train_twin(train, engine, excerpt, split, tmp_path):
    """Trains on two executors, in order, from the twin's weights. Returns the final state."""

    def run(name, *flags):
        save_file(twin(name, split).state_dict(), tmp_path / "initial.safetensors")
        output = train(
            *("--model", name, "--init-weights", tmp_path / "initial.safetensors"),
            *("--data", excerpt, "--no-shuffle", "--batch-size", BATCH_SIZE),
            *("--engine", engine, "--num-executors", 2, *flags),
        )
        return load_file(output / "model.safetensors")

    return run


@pytest.mark.parametrize("name", SHALLOW)
def test_training_follows_ddp(name, train_twin, ddp_outputs, split, record_property):
    ours = train_twin(name, "--max-steps", STEPS)
    theirs = load_file(ddp_outputs / f"{name}.safetensors")
    measured = drift(ours, theirs, twin(name, split).state_dict())
    record_property("drift", measured)
    assert measured < MAX_DRIFT


@pytest.mark.parametrize("name", SHALLOW)
def test_uneven_replicas_follow_one_process(name, train_twin, split, record_property):
    def train_on_mean_of(slices):
        model = twin(name, split)
        optimizer = sgd(model)
        for start in range(0, STEPS * BATCH_SIZE, BATCH_SIZE):
            optimizer.zero_grad()
            losses = [loss_on(model, split, start + offset, count) for offset, count in slices]
            torch.stack(losses).mean().backward()
            optimizer.step()
        return model.state_dict()

    initial = twin(name, split).state_dict()
    whole_batch = train_on_mean_of([(0, BATCH_SIZE)])
    mean_of_means = train_on_mean_of([(0, 11), (11, 11), (22, 10)])
    assert drift(mean_of_means, whole_batch, initial) > MAX_DRIFT, "the check is too loose"

    measured = drift(train_twin(name, "--max-steps", STEPS, "--replicas", 3), whole_batch, initial)
    record_property("drift", measured)
    assert measured < MAX_DRIFT


@pytest.mark.parametrize("name", ["cnn", "resnet20"])
def test_running_statistics_are_replica_zeros(name, train_twin, split):
    # At this rate the weights stay put, so neither dropout nor rounding reaches a later step.
    ours = train_twin(name, "--max-steps", 3, "--replicas", 3, "--lr", 1e-12)

    model = twin(name, split)
    with torch.no_grad():
        for step in range(3):
            loss_on(model, split, step * BATCH_SIZE, 11)  # The first of 11, 11 and 10 samples.
    expected = dict(model.named_buffers())
    torch.testing.assert_close({key: ours[key] for key in expected}, expected, rtol=1e-5, atol=1e-6)
