"""Whole jobs with each loss, and with the settings of a recipe together, against PyTorch."""

import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from benchmarks.zoo import ZOO
from tests.e2e.results import assert_refused, metrics, summary, weights_hash
from tests.parity.test_training import MAX_DRIFT, drift
from tests.tracing import write_trace

FEATURES = 12
BATCH_SIZE = 20
SAMPLES = 62  # The last batch leaves one of three replicas without a sample.
EPOCHS = 3
STEPS = EPOCHS * 4
WEIGHTS = [0.2, 3, 0, 1]
WEIGHTS_FLAG = ("--class-weights", ",".join(map(str, WEIGHTS)))


def draw(count, labels, seed):
    """Rows from 0 to 1, and labels that follow from them: so many classes, or three numbers."""
    x = torch.rand(count, FEATURES, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :3].square() if labels == "numbers" else x[:, :labels].argmax(1)


def epochs_of(output):
    return [line for line in metrics(output) if line["type"] == "epoch"]


@pytest.fixture
def follow(train, tmp_path):
    """Trains a model here and with podring, and compares the weights and every reported loss."""

    def run(model, loss, labels, flags, *, optimizer=None, scheduler=None, clip=None):
        (x, y), (test_x, test_y) = draw(SAMPLES, labels, 0), draw(37, labels, 1)
        np.savez(tmp_path / "train.npz", x=x, y=y)
        np.savez(tmp_path / "test.npz", x=test_x, y=test_y)
        initial = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        save_file(initial, tmp_path / "initial.safetensors")
        output = train(
            *("--data", tmp_path / "train.npz", "--test-data", tmp_path / "test.npz"),
            *("--validation-data", tmp_path / "test.npz", "--no-shuffle", "--epochs", EPOCHS),
            *("--init-weights", tmp_path / "initial.safetensors", "--batch-size", BATCH_SIZE),
            *("--replicas", 3, "--num-executors", 2, *flags),
        )

        optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        assert len(epochs_of(output)) == EPOCHS
        for reported in epochs_of(output):
            total = 0
            for batch, targets in zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True):
                optimizer.zero_grad()
                mean = loss(model(batch), targets, batch)
                mean.backward()
                if clip:
                    assert nn.utils.clip_grad_norm_(model.parameters(), clip) > clip
                optimizer.step()
                if scheduler:
                    scheduler.step()
                total += mean.item() * len(batch)
            tested = loss(model(test_x), test_y, test_x).item()
            assert reported["train_loss"] == pytest.approx(total / SAMPLES, rel=1e-4)
            assert reported["validation_loss"] == pytest.approx(tested, rel=1e-4)
        assert summary(output)["test_loss"] == pytest.approx(tested, rel=1e-4)
        ours = load_file(output / "model.safetensors")
        assert drift(ours, model.state_dict(), initial) < MAX_DRIFT

        accuracy = summary(output)["test_accuracy"]
        assert epochs_of(output)[-1].get("validation_accuracy") == accuracy
        if labels == "numbers":
            assert accuracy is None
        else:
            scores = model(test_x)
            predicted = scores.argmax(1) if scores.shape[1] > 1 else scores[:, 0] > 0
            assert accuracy == pytest.approx((predicted == test_y).double().mean().item())

    return run


def mlp(outputs):
    torch.manual_seed(0)
    return ZOO["mlp"]((FEATURES, 1, 1), outputs)


def on_labels(loss, convert=lambda y: y):
    return lambda output, y, x: loss(output, convert(y))


def one_hot(y):
    return nn.functional.one_hot(y, 4).float()


@pytest.mark.parametrize(
    ("outputs", "loss", "labels", "flags"),
    [
        (4, on_labels(nn.CrossEntropyLoss(label_smoothing=0.2)), 4, ("--label-smoothing", 0.2)),
        (4, on_labels(nn.CrossEntropyLoss(torch.tensor(WEIGHTS))), 4, WEIGHTS_FLAG),
        (3, on_labels(nn.MSELoss()), "numbers", ("--loss", "mse")),
        (4, on_labels(nn.MSELoss(), one_hot), 4, ("--loss", "mse", "--target", "class")),
        (
            FEATURES,
            lambda output, y, x: nn.functional.mse_loss(output, x),
            "numbers",
            ("--loss", "mse", "--target", "input"),
        ),
        (
            3,
            on_labels(nn.BCEWithLogitsLoss()),
            "numbers",
            ("--loss", "bce-with-logits", "--target", "numbers"),
        ),
    ],
    ids=["smoothing", "weights", "mse", "mse-of-class", "mse-of-input", "bce-with-logits"],
)
def test_a_loss_follows_pytorchs(outputs, loss, labels, flags, follow):
    follow(mlp(outputs), loss, labels, ("--model", "mlp", *flags))


def traced(folder, *layers, **settings):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, 8), nn.ReLU(), *(make() for make in layers))
    write_trace(folder / "trace.json", model, sample=torch.zeros(FEATURES), **settings)
    return model, ("--model", folder / "trace.json")


def test_weighted_nll_follows_pytorchs(follow, tmp_path):
    loss = nn.NLLLoss(torch.tensor(WEIGHTS))
    model, flags = traced(tmp_path, lambda: nn.Linear(8, 4), lambda: nn.LogSoftmax(1), loss=loss)
    follow(model, on_labels(loss), 4, flags)


def test_bce_follows_pytorchs(follow, tmp_path):
    loss = nn.BCELoss()
    model, flags = traced(
        tmp_path, lambda: nn.Linear(8, 3), nn.Sigmoid, loss=loss, target=torch.zeros(3)
    )
    follow(model, on_labels(loss), "numbers", flags)


def test_a_single_logit_classifies_as_in_pytorch(follow, tmp_path):
    model, flags = traced(tmp_path, lambda: nn.Linear(8, 1))
    loss = on_labels(nn.BCEWithLogitsLoss(), lambda y: y.float()[:, None])
    follow(model, loss, 2, (*flags, "--loss", "bce-with-logits"))


def test_a_loss_of_the_models_own_follows_pytorchs(follow, tmp_path):
    def focal(scores, y):
        losses = nn.functional.cross_entropy(scores, y, reduction="none")
        return ((1 - (-losses).exp()).square() * losses).mean()

    model, flags = traced(tmp_path, lambda: nn.Linear(8, 4), loss=focal)
    follow(model, on_labels(focal), 4, flags)


@pytest.mark.parametrize("cores", [1, 2])
def test_a_whole_recipe_follows_pytorch(cores, follow):
    model = mlp(4)
    biases = [layer.bias for layer in (model.fc1, model.fc2, model.fc3)]
    groups = [
        {"params": biases, "weight_decay": 0},
        {"params": [model.fc2.weight], "lr": 0.05},
        {"params": [model.fc1.weight, model.fc3.weight]},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.2, momentum=0.8, nesterov=True, weight_decay=0.01)
    follow(
        model,
        on_labels(nn.CrossEntropyLoss(torch.tensor(WEIGHTS), label_smoothing=0.1)),
        4,
        (
            *("--model", "mlp", *WEIGHTS_FLAG, "--label-smoothing", 0.1, "--clip-norm", 0.1),
            *("--lr", 0.2, "--momentum", 0.8, "--nesterov", "--weight-decay", 0.01),
            *("--param-group", "*.bias:weight-decay=0", "--param-group", "fc2.*:lr=0.05"),
            *("--schedule", "one-cycle", "--executor-cores", cores),
        ),
        optimizer=optimizer,
        scheduler=torch.optim.lr_scheduler.OneCycleLR(
            optimizer, [0.2, 0.05, 0.2], STEPS, cycle_momentum=False
        ),
        clip=0.1,
    )


def test_a_whole_recipe_writes_the_same_bytes_anywhere(train, excerpt):
    job = (
        *("--data", excerpt, "--model", "lenet", "--replicas", 3, "--epochs", 4, "--lr", 0.1),
        *("--class-weights", "1,2,3,1,1,0.5,2,1,1,1", "--clip-norm", 1, "--normalize", "standard"),
        *("--validation-split", 0.1, "--keep-best", "--patience", 2, "--monitor", "loss"),
        # The rate leaps after two epochs, so that the best is not the last.
        *("--schedule", "step", "--step-epochs", 2, "--gamma", 10),
    )
    augmentation = ("--crop", 2, "--flip", "--erase", 0.5)

    def results(*flags):
        output = train(*job, *flags)
        losses = [line["validation_loss"] for line in epochs_of(output)]
        assert min(losses) < losses[-1]
        return weights_hash(output), losses, summary(output)["test_loss"]

    alone = results(*augmentation, "--num-executors", 1)
    assert results(*augmentation, "--num-executors", 2) == alone
    assert results(*augmentation, "--num-executors", 3, "--transport", "grpc") == alone
    assert results("--num-executors", 2)[0] != alone[0]


def test_a_layer_that_fails_on_the_data_is_named(bin_dir, tmp_path):
    layers = nn.Sequential()
    layers.add_module("words", nn.Embedding(5, 2))
    layers.add_module("flat", nn.Flatten())
    write_trace(tmp_path / "trace.json", layers, sample=torch.zeros(3, dtype=torch.int64))
    np.savez(tmp_path / "data.npz", x=np.arange(24).reshape(8, 3), y=np.arange(8) % 6)
    command = [bin_dir / "podring", "train", "--model", "trace.json", "--data", "data.npz"]
    command += ["--normalize", "none", "--output", "out"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert_refused(result, "words.weight", "has the id")
