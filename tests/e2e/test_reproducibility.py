"""Results depend on the job, and not on the executors that run it."""

import functools
import os

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.e2e.results import summary, weights_hash
from tests.support import idx_bytes, write_idx_dataset

FIGURES = ("steps", "train_samples", "test_samples", "train_loss", "test_loss", "test_accuracy")


@pytest.fixture(scope="module")
def train_once(train):
    """Like train, but tests that ask for the same run share it."""
    return functools.cache(train)


def figures(output):
    return {key: summary(output)[key] for key in FIGURES}


@pytest.mark.parametrize("model", ["lenet", "cnn"])
@pytest.mark.parametrize("transport", ["auto", "grpc"])
@pytest.mark.parametrize("executors", [1, 2, 3, 4])
def test_four_replicas_give_the_same_bytes_anywhere(
    train_once, small_data, model, transport, executors
):
    # The last batch of each epoch has 3 samples, so one replica gets none.
    job = ("--data", small_data, "--model", model, "--replicas", 4)
    job += ("--batch-size", 23, "--epochs", 2)
    reference = train_once(*job, "--num-executors", 1, "--transport", "auto")
    output = train_once(*job, "--num-executors", executors, "--transport", transport)

    assert weights_hash(output) == weights_hash(reference)
    assert figures(output) == figures(reference)
    assert summary(output)["steps"] == 24
    if executors > 1:
        assert summary(output)["transport"] == {"auto": "shm", "grpc": "grpc"}[transport]


def test_a_gradient_that_takes_the_ring_gives_the_same_bytes_anywhere(train, tmp_path):
    data = write_idx_dataset(tmp_path / "large", shape=(64, 64))
    job = ("--data", data, "--model", "mlp", "--replicas", 3, "--batch-size", 96)
    alone = train(*job, "--num-executors", 1)
    assert (alone / "model.safetensors").stat().st_size > 3 * 2**20
    for executors, transport in ((2, "auto"), (3, "auto"), (3, "grpc")):
        output = train(*job, "--num-executors", executors, "--transport", transport)
        assert weights_hash(output) == weights_hash(alone)


@pytest.mark.parametrize("replicas", [2, 3])
def test_bf16_on_the_wire_stays_near_float32_and_gives_the_same_bytes_anywhere(
    train_once, small_data, replicas
):
    flag = "--wire-precision"
    job = ("--data", small_data, "--model", "cnn", "--replicas", replicas, "--max-steps", 2)
    exact = train_once(*job, "--num-executors", 1)
    alone = train_once(*job, flag, "bf16", "--num-executors", 1)
    apart = train_once(*job, flag, "bf16", "--num-executors", 2, "--transport", "grpc")

    assert weights_hash(alone) == weights_hash(apart) != weights_hash(exact)
    expected = load_file(exact / "model.safetensors")
    for name, values in load_file(alone / "model.safetensors").items():
        np.testing.assert_allclose(values, expected[name], rtol=0.01, atol=5e-4, err_msg=name)


def test_bf16_without_the_instructions_says_so(podring, small_data):
    job = ("--data", small_data, "--model", "cnn", "--max-steps", 1, "--precision", "bf16")
    result = podring("train", *job, env=os.environ | {"PODRING_MAX_ISA": "avx2"})
    assert result.returncode == 0
    assert result.stderr.count("training in float32") == 1


def test_an_awkward_batch_size_uses_every_sample_once(train, fashion_mnist):
    output = train(
        *("--data", fashion_mnist, "--num-executors", 3, "--replicas", 4, "--batch-size", 253)
    )
    result = summary(output)
    assert (result["train_samples"], result["test_samples"]) == (60_000, 10_000)
    assert result["steps"] == 238


@pytest.mark.parametrize("executors", [3, 7])
def test_accuracy_does_not_depend_on_the_workers(train_once, fashion_mnist, executors):
    trained = train_once("--data", fashion_mnist, "--num-executors", 1, "--max-steps", 300)
    frozen = ("--init-weights", trained / "model.safetensors", "--lr", 0, "--max-steps", 1)
    output = train_once("--data", fashion_mnist, "--num-executors", executors, *frozen)

    assert summary(output)["test_samples"] == 10_000
    assert summary(output)["test_accuracy"] == summary(trained)["test_accuracy"] > 0.3


@pytest.mark.parametrize("samples", [1, 7, 101])
def test_uneven_and_empty_shards_are_weighted_by_their_samples(train, tmp_path, samples):
    data = write_idx_dataset(tmp_path, train=samples, test=2, shape=(4, 4), classes=2)
    # A lone sample of class 0 would make a model of one class, whose gradient is zero.
    (data / "train-labels-idx1-ubyte").write_bytes(idx_bytes((np.arange(samples) + 1) % 2))
    job = ("--data", data, "--model", "mlp", "--batch-size", 7, "--lr", 0.05)
    whole_batches = load_file(train(*job, "--num-executors", 1) / "model.safetensors")

    for executors in range(2, 6):
        output = train(*job, "--num-executors", executors)
        assert summary(output)["train_samples"] == samples
        for name, values in load_file(output / "model.safetensors").items():
            np.testing.assert_allclose(values, whole_batches[name], rtol=0, atol=1e-6)


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_epoch_has_its_own_order(train, small_data, shuffle):
    """Without momentum, a restart differs from a second epoch only by repeating the first order."""
    job = ("--data", small_data, "--model", "mlp", "--num-executors", 1, "--momentum", 0)
    job += () if shuffle else ("--no-shuffle",)
    two_epochs = train(*job, "--epochs", 2)
    restarted = train(*job, "--init-weights", train(*job) / "model.safetensors")
    assert (weights_hash(two_epochs) != weights_hash(restarted)) == shuffle


def test_the_seed_decides_the_order(train, small_data):
    job = ("--data", small_data, "--model", "mlp", "--num-executors", 1)
    job += ("--init-weights", train(*job) / "model.safetensors")
    first, again, other = (weights_hash(train(*job, "--seed", seed)) for seed in (5, 5, 6))
    assert first == again != other


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_fewer_cpus_than_cores_give_the_same_bytes(train, podring, small_data, tmp_path, engine):
    job = ("--data", small_data, "--model", "cnn", "--max-steps", 4, "--engine", engine)
    job += ("--num-executors", 1, "--executor-cores", 2)
    one_cpu = {min(os.sched_getaffinity(0))}
    result = podring(
        "train", *job, "--output", "pinned", preexec_fn=lambda: os.sched_setaffinity(0, one_cpu)
    )

    assert result.returncode == 0, result.stderr
    assert "allowed only 1 thread" in result.stderr
    assert summary(tmp_path / "pinned")["threads"] == 1
    assert weights_hash(tmp_path / "pinned") == weights_hash(train(*job))
