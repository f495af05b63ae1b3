"""`podring evaluate`, `predict` and `explain`, against figures that NumPy computes."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.e2e.datasets import random_samples, write_npy
from tests.e2e.results import assert_refused, snapshot, summary

FIXTURES = Path(__file__).parent / "fixtures"
TRAIN = random_samples(64)
TEST = random_samples(37, seed=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_npy(write_npy(tmp_path_factory.mktemp("data"), *TRAIN), *TEST, split="test")


@pytest.fixture(scope="module")
def trained(train, data):
    return train("--data", data, "--model", "mlp", "--epochs", 20, "--normalize", "standard")


@pytest.fixture(scope="module")
def logits(trained):
    weights = load_file(trained / "model.safetensors")
    x = (TEST[0].reshape(37, -1) - TRAIN[0].mean()) / TRAIN[0].std()
    for layer in ("fc1", "fc2", "fc3"):
        y = x @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        x = np.maximum(y, 0)
    return y


@pytest.fixture
def succeed(podring):
    def run(*arguments):
        result = podring(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_evaluate(succeed, trained, data, logits, tmp_path):
    job = ["--model", trained, "--data", data, "--num-executors", 3]
    printed = succeed("evaluate", *job, "--output", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())

    labels = TEST[1]
    confusion = np.zeros((4, 4), int)
    np.add.at(confusion, (labels, logits.argmax(1)), 1)
    hits = confusion.diagonal()
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(37), labels])
    assert (scores["samples"], scores["confusion"]) == (37, confusion.tolist())
    assert scores["loss"] == pytest.approx(loss, rel=1e-4)
    assert scores["accuracy"] == hits.sum() / 37 == summary(trained)["test_accuracy"]
    classes = pd.DataFrame(scores["classes"])
    assert list(classes["name"]) == list("0123")
    assert list(classes["samples"]) == list(confusion.sum(1))
    np.testing.assert_allclose(classes["precision"], hits / np.maximum(confusion.sum(0), 1))
    np.testing.assert_allclose(classes["recall"], hits / confusion.sum(1))
    np.testing.assert_allclose(classes["f1"], 2 * hits / (confusion.sum(0) + confusion.sum(1)))

    assert f"accuracy  {scores['accuracy']:.4f}\n" in printed
    assert [line.split()[1:] for line in printed.splitlines()[-4:]] == confusion.astype(
        str
    ).tolist()


def test_predict_keeps_the_order_on_any_executors(succeed, trained, data, logits, tmp_path):
    job = ["predict", "--model", trained, "--data", data]
    succeed(*job, "--output", "one.npy", "--num-executors", 1)
    succeed(*job, "--output", "three.CSV", "--num-executors", 3, "--batch-size", 7)
    one = np.load(tmp_path / "one.npy")
    assert one.dtype == np.float32
    np.testing.assert_allclose(one, logits, atol=1e-4)
    table = pd.read_csv(tmp_path / "three.CSV", index_col="index")
    assert list(table.index) == list(range(37))
    assert list(table.pop("class")) == list(logits.argmax(1))
    np.testing.assert_allclose(table, logits, atol=1e-4)


def test_predict_needs_no_labels(succeed, trained, logits, tmp_path):
    np.save(tmp_path / "new.npy", TEST[0])
    np.savetxt(tmp_path / "new.csv", TEST[0].reshape(37, -1), fmt="%d", delimiter=",")
    scaling = f"{TRAIN[0].mean() / 255}/{TRAIN[0].std() / 255}"
    zoo = ["--model", "mlp", "--weights", trained / "model.safetensors", "--normalize", scaling]
    for job in (
        ["--model", trained / "model.podring", "--data", "new.csv", "--label-column", "none"],
        [*zoo, "--data", "new.npy"],
    ):
        succeed("predict", *job, "--output", "out.npy", "--overwrite")
        np.testing.assert_allclose(np.load(tmp_path / "out.npy"), logits, atol=1e-4)


def test_class_names_stay_with_the_model(podring, succeed, train, tmp_path):
    names = ['a "dark", one', "=bright"]
    for name, level in zip(names, (0, 255), strict=True):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("L", (4, 4), level).save(tmp_path / "images" / name / "0.png")
    model = ["--model", train("--data", tmp_path / "images", "--model", "mlp", "--epochs", 20)]
    succeed("predict", *model, "--data", "images", "--output", "out.csv")
    assert list(pd.read_csv(tmp_path / "out.csv")["name"]) == ["'=bright", names[0]]

    shutil.rmtree(tmp_path / "images" / names[1])
    assert "accuracy  1.0000" in podring("evaluate", *model, "--data", "images").stdout
    (tmp_path / "images" / names[0]).rename(tmp_path / "images/grey")
    assert_refused(podring("evaluate", *model, "--data", "images"), "'grey'", "classes")


def test_a_model_of_format_version_1_still_predicts(succeed, tmp_path):
    np.save(tmp_path / "x.npy", x := np.arange(12, dtype=np.uint8).reshape(4, 3))
    succeed("predict", "--model", FIXTURES / "version1", "--data", "x.npy", "--output", "y.npy")
    weights = load_file(FIXTURES / "version1/model.safetensors")
    hidden = np.sin((x / 255 - 0.25) / 0.125 @ weights["a.weight"].T + weights["a.bias"])
    expected = hidden @ weights["b.weight"].T + weights["b.bias"]
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("evaluate --data DATA", "--model"),
        ("evaluate --model mlp --data DATA", "--weights"),
        ("evaluate --model MODEL --data DATA --output taken.csv", "--overwrite"),
        ("evaluate --model MODEL --data DATA --normalize standard", "--normalize"),
        ("predict --model MODEL --data DATA", "--output"),
        ("predict --model MODEL --data DATA --output new/out.txt", ".csv, .parquet or .npy"),
        ("predict --model MODEL --data DATA --output taken.csv", "--overwrite"),
        ("predict --model MODEL --data DATA --output taken.csv/out.csv", "--output"),
        ("predict --model MODEL --data absent --output taken.csv --overwrite", "absent"),
        ("predict --model MODEL --data absent --output new/out.csv", "absent"),
        ("explain --model lenet", "--shape"),
    ],
)
def test_refusals_lose_nothing(podring, trained, data, tmp_path, arguments, cause):
    (tmp_path / "taken.csv").write_text("precious")
    before = snapshot(tmp_path)
    words = [{"MODEL": trained, "DATA": data}.get(word, word) for word in arguments.split()]
    assert_refused(podring(*words), cause)
    assert snapshot(tmp_path) == before


def test_explain_lists_every_layer_once_and_the_shares_add_up(succeed):
    printed = succeed("explain", "--model", "lenet", "--shape", "28x28", "--optimizer", "adam")
    assert re.search(r"^parameters +44426$", printed, re.MULTILINE)
    for layer in ("conv1", "conv2", "fc1", "fc2", "fc3", "adam"):
        assert printed.count(layer) == 1
    *shares, total = map(float, re.findall(r"([\d.]+)%", printed))
    assert sum(shares) == pytest.approx(total, abs=1)
