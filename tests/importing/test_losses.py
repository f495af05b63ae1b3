"""A model's own loss is one process's on the whole batch, however many replicas share it."""

import copy
import json
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from tests.e2e.results import summary, weights_hash
from tests.tracing import write_trace

SAMPLES, BATCH, REPLICAS, RATE = 14, 12, 3, 0.1  # The last batch leaves one replica empty.
WEIGHTS = torch.tensor([0.2, 1.0, 3.0])


def segmenter():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 3, 1))


def images(count=SAMPLES):
    """Their masks ignore ever fewer pixels with -100, and all of the first replica's."""
    random = torch.Generator().manual_seed(1)
    x = torch.randn(count, 2, 5, 6, generator=random)
    y = torch.randint(3, (count, 5, 6), generator=random)
    y[torch.rand(y.shape, generator=random) > torch.linspace(0, 1, count)[:, None, None]] = -100
    y[: BATCH // REPLICAS] = -100
    return x, y


def pixel_losses(output, y):
    return functional.cross_entropy(output, y, reduction="none")


def sums(output, y):
    shares = functional.one_hot(y.clamp(min=0), 3).permute(0, 3, 1, 2) * 0.7 + 0.1
    loss = 0.01 * functional.cross_entropy(output, y, reduction="sum")
    loss += 0.1 * functional.kl_div(output.log_softmax(1), shares, reduction="batchmean")
    loss = loss + output.square().sum() * (0.5 / output.numel()) + 1e-3 * output.norm() ** 2
    return loss + torch.stack([output.abs().mean(), output.sum((0, 2, 3))[1] / 500]).sum()


def masked_means(output, y):
    losses, mask = pixel_losses(output, y), (y > 0).float()
    hard = (losses > 1.1).float()
    balance = 1 / (y == 2).float().mean().clamp(min=0.01)  # A total that another one needs.
    weights = torch.where(y == 2, balance, 1.0)
    return (
        (losses * mask).sum() / mask.sum().clamp(min=1)
        + 0.5 * (losses * hard).sum() / (hard.sum() + 1e-6)
        + 0.3 * (losses * weights / weights.sum()).sum()
        + 0.2 * losses[y >= 0].mean()
        + 0.1 * torch.where(y >= 0, losses, torch.nan).nanmean()
    )


class WithLoss(nn.Module):
    """Its mask comes from the input, and it has a penalty on its weights."""

    def __init__(self):
        super().__init__()
        self.net = segmenter()

    def forward(self, x, y):
        output = self.net(x)
        mask = x[:, 0] > 0
        penalty = sum(weight.square().sum() for weight in self.parameters())
        masked = (output[:, 0].square() * mask).sum() / mask.sum()
        nll = functional.nll_loss(output.log_softmax(1), y, WEIGHTS.to(x.dtype))
        return output, masked + 2 * nll + 0.01 * penalty


def dice(output, y):
    scores, truth = output[:, 1].sigmoid(), (y == 1).float()
    return 1 - (2 * (scores * truth).sum() + 1) / (scores.sum() + truth.sum() + 1)


def contrastive(output, y):
    rows = output.flatten(1)
    return functional.cross_entropy(rows @ rows.T / 9, torch.arange(rows.shape[0]))


def neighbours(output, y):
    return (output - output.roll(1, 0)).square().mean()


def hardest_pixels(output, y):
    losses = pixel_losses(output, y).flatten()
    return losses.topk(losses.shape[0] // 2).values.mean()


def ranking(output, y):
    scores = output[:, 0]
    return functional.softplus(scores[y == 0][None, :] - scores[y == 1][:, None]).mean()


def loss_of(model, loss, x, y):
    return model(x, y)[1] if loss is None else loss(model(x), y)


def pytorch_epoch(model, loss, x, y, replicas=1):
    """The trained copy and the mean loss. With replicas, each has its own loss, as in DDP."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    mean = 0
    for batch in torch.arange(len(x)).split(BATCH):
        slices = [rows for rows in batch.tensor_split(replicas) if len(rows)]
        value = sum(loss_of(model, loss, x[rows], y[rows]) * len(rows) for rows in slices)
        optimizer.zero_grad()
        (value / len(batch)).backward()
        optimizer.step()
        mean += value.item() / len(x)
    return model, mean


@pytest.fixture
def podring(bin_dir, tmp_path):
    def run(*words):
        command = [bin_dir / "podring", *map(str, words)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


@pytest.fixture
def job(podring, imported, tmp_path):
    """job(model, loss, x, y) imports once, and returns train(name, *flags), which gives the log."""

    def prepare(model, loss, x, y, *, file=None):
        np.savez(tmp_path / "data.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        if file is None:
            file = tmp_path / "model.json"
            write_trace(file, model, sample=x[0], target=y[0], loss=loss)
        flags = ("--model", imported(file), "--data", "data.npz", "--no-shuffle", "--epochs", 1)
        flags += ("--batch-size", BATCH, "--replicas", REPLICAS, "--lr", RATE, "--momentum", 0)
        flags += ("--weight-decay", 0, "--validation-data", "data.npz", "--no-ui")
        return lambda name, *more: podring("train", *flags, "--output", name, *more)

    return prepare


def assert_trained(output, model, train_loss, score):
    torch.testing.assert_close(load_file(output / "model.safetensors"), model.state_dict())
    figures = [summary(output)[f"{split}_loss"] for split in ("train", "validation", "test")]
    assert figures == pytest.approx([train_loss, score, score], rel=1e-5)


@pytest.mark.parametrize(
    "loss", [nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1), sums, masked_means, None]
)
def test_a_sum_over_samples_is_one_process_s(job, tmp_path, loss):
    model, (x, y) = WithLoss() if loss is None else segmenter(), images()
    log = job(model, loss, x, y)("out", "--num-executors", 1)
    trained, mean = pytorch_epoch(model, loss, x, y)
    assert_trained(tmp_path / "out", trained, mean, loss_of(trained, loss, x, y).item())
    assert "per replica" not in log


def test_ignored_classes_give_the_same_bits_on_any_executors(job, podring, tmp_path):
    torch.manual_seed(0)
    model, loss = nn.Linear(5, 4), nn.CrossEntropyLoss(ignore_index=0)
    x, y = torch.randn(150, 5), torch.randint(4, (150,))
    y[:4] = 0
    train = job(model, loss, x, y)
    scores = []
    for executors in (1, 3):
        train(f"on{executors}", "--num-executors", executors)
        flags = ("--model", "on1", "--data", "data.npz", "--num-executors", executors)
        podring("evaluate", *flags, "--output", f"{executors}.json")
        scores.append(json.loads((tmp_path / f"{executors}.json").read_text())["loss"])
    trained, mean = pytorch_epoch(model, loss, x, y)
    score = loss(trained(x), y).item()
    assert_trained(tmp_path / "on1", trained, mean, score)
    assert weights_hash(tmp_path / "on1") == weights_hash(tmp_path / "on3")
    assert scores[0] == scores[1] == pytest.approx(score, rel=1e-5)


def test_the_loss_within_an_exported_program_is_one_process_s(job, tmp_path):
    model, (x, y) = WithLoss(), images()
    free = {0: torch.export.Dim.AUTO}
    program = torch.export.export(model, (x, y), dynamic_shapes=(free, free))
    torch.export.save(program, tmp_path / "model.pt2")
    job(model, None, x, y, file=tmp_path / "model.pt2")("out", "--num-executors", 2)
    trained, mean = pytorch_epoch(model, None, x, y)
    assert_trained(tmp_path / "out", trained, mean, trained(x, y)[1].item())


@pytest.mark.parametrize("loss", [dice, contrastive, neighbours, hardest_pixels])
def test_any_other_loss_trains_as_in_ddp_and_is_scored_by_whole_batches(job, tmp_path, loss):
    model, (x, y) = segmenter(), images()
    log = job(model, loss, x, y)("out", "--num-executors", 1)
    trained, mean = pytorch_epoch(model, loss, x, y, REPLICAS)
    batches = torch.arange(SAMPLES).split(BATCH)
    score = sum(loss(trained(x[rows]), y[rows]).item() * len(rows) for rows in batches) / SAMPLES
    assert_trained(tmp_path / "out", trained, mean, score)
    assert "trains per replica, as in DDP" in log


def test_a_loss_over_pairs_that_real_labels_select_trains_as_in_ddp(job, tmp_path):
    torch.manual_seed(0)
    model, x, y = nn.Linear(5, 1), torch.randn(BATCH, 5), torch.arange(BATCH) % 2.0
    log = job(model, ranking, x, y)("out", "--num-executors", 1)
    trained, mean = pytorch_epoch(model, ranking, x, y, REPLICAS)
    assert_trained(tmp_path / "out", trained, mean, ranking(trained(x), y).item())
    assert "trains per replica, as in DDP" in log


class Centred(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.norm = nn.BatchNorm1d(self.in_features, affine=False)

    def forward(self, x):
        x = self.norm(x)
        return super().forward(x - x.mean(0))


def test_a_layer_that_mixes_samples_is_scored_by_whole_batches(job, podring, tmp_path):
    torch.manual_seed(0)
    model, loss, x, y = (
        Centred(5, 4),
        nn.CrossEntropyLoss(),
        torch.randn(96, 5),
        torch.arange(96) % 4,
    )
    job(model, loss, x, y)("out", "--num-executors", 1)
    model.load_state_dict(load_file(tmp_path / "out/model.safetensors"))
    model.eval()

    def score(batch):
        return loss(torch.cat([model(rows) for rows in x.split(batch)]), y).item()

    assert summary(tmp_path / "out")["test_loss"] == pytest.approx(score(BATCH), rel=1e-5)
    for executors, batch in [(1, BATCH), (3, BATCH), (2, 90)]:
        flags = ("--model", "out", "--data", "data.npz", "--num-executors", executors)
        podring("evaluate", *flags, "--batch-size", batch, "--output", f"{executors}.json")
        result = json.loads((tmp_path / f"{executors}.json").read_text())
        assert result["loss"] == pytest.approx(score(batch), rel=1e-5)
