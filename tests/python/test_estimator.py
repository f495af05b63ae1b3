"""The Estimator on local executors, beside PyTorch."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from podring import Estimator, PodringError, PodringWarning, init_context, metrics
from podring.orca.data.file import get_remote_dir_to_local
from podring.orca.learn.metrics import SparseCategoricalAccuracy
from podring.orca.learn.pytorch.estimator import Estimator as OrcaEstimator
from tests.support import write_idx_dataset

pytestmark = pytest.mark.filterwarnings("error::podring.PodringWarning")

SAVED_V1 = Path(__file__).with_name("estimator_v1.pt")


@pytest.fixture(autouse=True)
def _two_executors(_context):
    torch.manual_seed(0)
    init_context("local", num_nodes=2, cores=1)


def classifier(config=None):
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 7))


def classes(count=70):
    return torch.randn(count, 6), torch.arange(count) % 7


def train_in_pytorch(model, optimizer, loss, data, epochs, batch_size, scheduler=None):
    """Returns each epoch's mean loss."""
    means = []
    for _ in range(epochs):
        total = 0
        for x, y in DataLoader(TensorDataset(*data), batch_size):
            optimizer.zero_grad()
            value = loss(model(x), y)
            value.backward()
            optimizer.step()
            total += value.item() * len(x)
        means.append(total / len(data[0]))
        if scheduler:
            scheduler.step()
    return means


def test_creators_train_as_in_pytorch_over_two_fits():
    train, test = classes(), classes(21)
    calls = []

    def creator(data):
        def create(config, batch_size):
            calls.append((config, batch_size))
            return DataLoader(TensorDataset(*data), batch_size, shuffle=True)

        return create

    def optimizer(model, config):
        return torch.optim.SGD(model.parameters(), lr=config["lr"], weight_decay=0.01)

    def scheduler(optimizer, config):
        return torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)

    def largest(predictions, targets):
        return predictions.max()

    config = {"lr": 0.5}
    estimator = Estimator.from_torch(
        model=classifier,
        optimizer=optimizer,
        loss=lambda config: nn.CrossEntropyLoss(label_smoothing=0.1),
        metrics=[metrics.Accuracy(), metrics.Top5Accuracy(), largest],
        scheduler_creator=scheduler,
        config=config,
    )
    twin, loss = copy.deepcopy(estimator.get_model()), nn.CrossEntropyLoss(label_smoothing=0.1)
    sgd = optimizer(twin, config)
    losses = train_in_pytorch(twin, sgd, loss, train, 3, 16, scheduler(sgd, config))

    train_creator, test_creator = creator(train), creator(test)
    epochs = estimator.fit(train_creator, 2, 16, shuffle=False)
    with pytest.warns(PodringWarning, match="only evaluate gives largest"):
        epochs += estimator.fit(train_creator, 1, 16, validation_data=test_creator, shuffle=False)
    figures = estimator.evaluate(test_creator)

    assert calls == [(config, 16)] * 3 + [(config, 32)]
    torch.testing.assert_close(estimator.get_model().state_dict(), twin.state_dict())
    assert [(e["epoch"], e["batch_count"], e["num_samples"]) for e in epochs] == [
        (epoch, 5, 70) for epoch in (1, 2, 3)
    ]
    assert [epoch["train_loss"] for epoch in epochs] == pytest.approx(losses, rel=1e-4)
    scores = twin(test[0]).detach()
    rank = (scores > scores.gather(1, test[1][:, None])).sum(1)
    assert figures == pytest.approx(
        {
            "num_samples": 21,
            "val_loss": float(loss(scores, test[1])),
            "Accuracy": float((rank < 1).float().mean()),
            "Top5Accuracy": float((rank < 5).float().mean()),
            "largest": float(scores.max()),
        },
        rel=1e-4,
    )
    validated = [epochs[-1][key] for key in ("val_num_samples", "val_loss", "val_accuracy")]
    assert validated == pytest.approx([21, figures["val_loss"], figures["Accuracy"]], rel=1e-4)


def test_each_call_runs_the_creator_again():
    sizes = iter([14, 28, 7, 21])

    def creator(config, batch_size):
        return DataLoader(TensorDataset(*classes(next(sizes))), 7)

    model = classifier()
    estimator = Estimator.from_torch(model=model, optimizer=torch.optim.SGD(model.parameters()))
    epochs = estimator.fit(creator) + estimator.fit(creator)
    assert [(e["num_samples"], e["batch_count"]) for e in epochs] == [(14, 2), (28, 4)]
    assert estimator.evaluate(creator)["num_samples"] == 7
    assert len(estimator.predict(creator)) == 21


def test_a_scheduler_that_counts_batches_goes_on_in_the_next_fit(tmp_path):
    def sgd(model, config):
        return torch.optim.SGD(model.parameters(), 0.5)

    def warm_up(optimizer, config):
        return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 100))

    loader = DataLoader(TensorDataset(*classes()), 16, drop_last=True)
    recipe = {"model": classifier, "optimizer": sgd, "scheduler_creator": warm_up}
    first = Estimator.from_torch(**recipe, scheduler_step_freq="batch")
    twin = copy.deepcopy(first.get_model())
    optimizer = sgd(twin, {})
    scheduler = warm_up(optimizer, {})
    for x, y in [*loader] * 3:
        optimizer.zero_grad()
        nn.functional.cross_entropy(twin(x), y).backward()
        optimizer.step()
        scheduler.step()

    first.fit(loader, 2, shuffle=False)
    second = Estimator.from_torch(**recipe, scheduler_step_freq="batch")
    second.load(first.save(tmp_path / "saved"))
    second.fit(loader, 1, shuffle=False)
    torch.testing.assert_close(second.get_model().state_dict(), twin.state_dict())


def test_orcas_arguments_have_orcas_order_and_meaning():
    data = classes()
    estimator = OrcaEstimator.from_torch(model=classifier)
    # The third is max_steps, which sets the epochs aside, and the fourth the batch size.
    epochs = estimator.fit(data, 1, 12, 16, False, True, None, None, data)
    assert [epoch["batch_count"] for epoch in epochs] == [5, 5, 2]
    assert epochs[0]["val_num_samples"] == 70
    with pytest.raises(PodringError, match="honour num_steps"):
        estimator.evaluate(data, 16, 2)
    with pytest.raises(PodringError, match="feature_cols is for a URI or a table"):
        estimator.predict(data, 16, ["a"])


def test_arrays_train_the_users_own_module_with_a_loss_of_its_own():
    # Channels last and whole numbers, which a file's reader would reorder and scale.
    x, y = torch.randint(0, 4, (40, 5, 5, 3)).float(), torch.randn(40, 2)
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.Flatten(), nn.Linear(50, 2))
    twin, loss = copy.deepcopy(model), nn.functional.smooth_l1_loss
    train_in_pytorch(twin, torch.optim.Adam(twin.parameters()), loss, (x, y), 2, 8)

    adam = torch.optim.Adam(model.parameters())
    estimator = Estimator.from_torch(model=model, optimizer=adam, loss=loss)
    estimator.fit({"x": x.double().numpy(), "y": y.numpy()}, 2, 8, shuffle=False)
    assert estimator.get_model() is model
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    np.testing.assert_allclose(estimator.predict(x.numpy()), twin(x).detach(), atol=1e-5)

    (partial,) = estimator.fit((x, y), 1, 8, max_steps=2)
    assert (partial["epoch"], partial["batch_count"], partial["num_samples"]) == (3, 2, 16)


def test_a_fit_resumes_from_its_checkpoints(tmp_path):
    data = torch.randn(40, 3), torch.randint(0, 2, (40,))
    models = [nn.Linear(3, 2)]
    models += [copy.deepcopy(models[0]) for _ in range(2)]
    kept = {"checkpoint_dir": str(tmp_path / "kept")}
    for model, options in zip(models, ({}, kept | {"max_steps": 7}, kept), strict=True):
        figures = Estimator.from_torch(model=model).fit(data, 2, 8, **options)
    assert [epoch["num_samples"] for epoch in figures] == [40, 40]
    assert torch.equal(models[2].weight, models[0].weight)
    assert len(list(tmp_path.glob("kept/*"))) == 2


def test_a_uri_keeps_its_normalization_through_save_and_load(tmp_path):
    def creator(config):
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, 4))

    data = write_idx_dataset(tmp_path / "data", shape=(8, 8), classes=4)
    trained = Estimator.from_torch(model=creator, model_dir=tmp_path / "run")
    trained.fit(data, epochs=2, normalize="standard", flip=True)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (tmp_path / "run/report.html").is_file()
    assert trained.save(tmp_path / "new/model.pt") == str(tmp_path / "new/model.pt")
    shutil.copyfile(tmp_path / "run/model.safetensors", tmp_path / "alone.safetensors")
    for saved in ("new/model.pt", "run", "alone.safetensors"):
        loaded = Estimator.from_torch(model=creator, metrics=metrics.Accuracy())
        loaded.load(tmp_path / saved)
        assert loaded.evaluate(str(data), shape="8x8") == pytest.approx(
            {
                "num_samples": 64,
                "val_loss": summary["test_loss"],
                "Accuracy": summary["test_accuracy"],
            },
            rel=1e-4,
        )


def test_load_takes_version_1_and_plain_weights_but_no_others(tmp_path):
    estimator = Estimator.from_torch(model=nn.Linear(2, 1))
    model = estimator.get_model()
    estimator.load(SAVED_V1)
    assert (model.weight.tolist(), model.bias.tolist()) == ([[1, 2]], [3])

    path = tmp_path / "saved"
    weights = {"module.weight": torch.ones(1, 2), "module.bias": torch.zeros(1)}
    for contents in (weights, {"epoch": 1, "models": [weights], "optimizers": [{}]}):
        nn.init.zeros_(model.weight)
        torch.save(contents, path)
        estimator.load(path)
        assert model.weight.tolist() == [[1, 1]]

    for contents, cause in [
        ({"weight": torch.zeros(1, 2), "bias": torch.zeros(2)}, r"bias is \[2\], not \[1\]"),
        ({"podring_format_version": 3}, "newer podring"),
        (nn.Linear(2, 1), "more than weights"),
    ]:
        torch.save(contents, path)
        with pytest.raises(PodringError, match=cause):
            estimator.load(path)
    path.write_bytes(SAVED_V1.read_bytes()[:-100])
    with pytest.raises(PodringError, match="damaged"):
        estimator.load(path)
    assert model.weight.tolist() == [[1, 1]]


class Stopper:
    pass


@pytest.mark.parametrize(
    ("made", "fitted", "cause"),
    [
        ({"loss": "mse"}, {}, "loss must be"),
        ({"model": lambda config: [nn.ReLU()]}, {}, "one torch Module"),
        ({"metrics": [metrics.Accuracy]}, {}, "is no metric"),
        ({"model_dir": "hdfs://host/models"}, {}, "model_dir must be a path"),
        ({"training_operator_cls": Stopper}, {}, "honour training_operator_cls"),
        ({"scheduler_creator": print, "scheduler_step_freq": "often"}, {}, "scheduler_step_freq"),
        ({"optimizer": lambda m, c: torch.optim.Adamax(m.parameters())}, {}, "Adamax"),
        ({"model": nn.Linear(5, 7)}, {}, "does not run on samples of shape 6"),
        ({"model": nn.Linear(6, 3)}, {}, "classes"),
        ({}, {"callbacks": [Stopper()]}, "honour Stopper"),
        ({}, {"feature_cols": ["a"]}, "feature_cols is for a URI or a table"),
        ({}, {"cropp": 2}, "cropp is no option"),
        ({}, {"normalize": "standard"}, "normalize is for a URI"),
        ({}, {"validation_data": "/data"}, "both be URIs"),
        ({}, {"epochs": 0}, "epochs"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(made, fitted, cause):
    with pytest.raises(PodringError, match=cause) as refusal:
        Estimator.from_torch(**{"model": classifier} | made).fit(classes(), **fitted)
    assert "\n" not in str(refusal.value)


def test_metrics_by_hand():
    predictions, targets = torch.tensor([[0.9], [0.8], [0.7], [0.1]]), torch.tensor([1, 0, 0, 0])
    expected = {"Accuracy": 0.5, "Precision": 1 / 3, "Recall": 1, "F1Score": 0.5, "MAE": 0.425}
    expected |= {"MSE": 0.2875}
    found = {name: float(getattr(metrics, name)()(predictions, targets)) for name in expected}
    assert found == pytest.approx(expected)
    one_hot = torch.eye(2)[[0, 1]]
    assert metrics.CategoricalAccuracy()(torch.tensor([[2.0, 1], [2, 1]]), one_hot) == 0.5


def test_orcas_lesser_names_do_their_work(tmp_path):
    data = write_idx_dataset(tmp_path / "remote", shape=(2, 3), classes=7)
    get_remote_dir_to_local(str(data), str(tmp_path / "here"))
    estimator = OrcaEstimator.from_torch(
        model=nn.Sequential(nn.Flatten(), classifier()),
        metrics=SparseCategoricalAccuracy(),
        model_dir=tmp_path / "run",
        workers_per_node=2,
    )
    estimator.fit(tmp_path / "here", shape="6")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["spec"]["training"]["replicas"] == 4
    estimator.load_checkpoint(estimator.save_checkpoint(tmp_path / "saved"))
    scores = estimator.evaluate(tmp_path / "here", shape="6")
    assert scores["SparseCategoricalAccuracy"] == pytest.approx(summary["test_accuracy"])


def test_programs_of_another_release_are_refused(monkeypatch):
    monkeypatch.setattr("podring._protocol.VERSION", "0.0.1")
    with pytest.raises(PodringError, match="install both from one release"):
        init_context("local")
