"""Tables are tables, and what has a name is found by it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from podring import Estimator, PodringWarning, metrics
from tests.e2e.results import assert_refused, summary, weights_hash
from tests.support import idx_bytes

ONE = ("--num-executors", 1)


@pytest.fixture
def loans(dice):
    """Four columns of very different sizes, of which the smallest tells the label."""
    repaid = dice.integers(0, 2, 1000)
    return pd.DataFrame(
        {
            "income": dice.normal(5e4, 2e4, 1000).round(),
            "age": dice.integers(18, 80, 1000),
            "ratio": (0.3 * repaid + dice.normal(0.3, 0.05, 1000)).round(3),
            "loans": dice.integers(0, 5, 1000),
            "repaid": repaid,
        }
    )


def test_a_zoo_model_standardizes_a_table_and_remembers_its_columns(podring, loans):
    loans.to_csv("fit.csv", index=False)
    flags = ("--model", "mlp", "--label-column", "repaid", "--epochs", 5)
    podring("train", *flags, "--data", "fit.csv", "--output", "out", *ONE)

    def evaluate(table, **options):
        table.to_csv("new.csv", index=False)
        return podring("evaluate", "--model", "out", "--data", "new.csv", *ONE, **options)

    scores = evaluate(loans).stdout
    assert float(scores.split("accuracy")[1].split()[0]) > 0.97
    assert evaluate(loans.iloc[:, ::-1].assign(label=7, town="Oslo")).stdout == scores
    assert_refused(evaluate(loans.rename(columns={"age": "years"}), succeeds=False), "'age'")
    assert_refused(evaluate(loans.drop(columns="repaid"), succeeds=False), "'repaid'")


def test_text_is_refused_unless_it_is_left_out(podring, loans):
    loans.assign(town="Oslo").to_csv("fit.csv", index_label="row")
    flags = ("train", "--model", "mlp", "--label-column", "repaid", "--data", "fit.csv", *ONE)
    assert_refused(podring(*flags, succeeds=False), "'town'", "--ignore-columns")
    podring(*flags, "--ignore-columns", "town", "--output", "out")
    (features,) = summary(Path("out"))["schema"]["inputs"]
    assert features["columns"] == ["income", "age", "ratio", "loans"]


def test_no_row_of_words_is_taken_for_a_title(podring):
    colours = ["?" if i == 60 else ["red", "blue"][i % 2] for i in range(200)]
    rows = (
        f"{i / 7},{colour},up,left,on,{i % 13 / 3},{i % 2}\n" for i, colour in enumerate(colours)
    )
    Path("data.csv").write_text("".join(rows))
    flags = ("--label-column", "last", "--ignore-columns", "2,3,4,5")
    assert "200" in podring("data", "inspect", "data.csv", *flags).stdout.split()


def test_csv_files_of_pixels_give_the_bytes_of_idx_files(podring, dice):
    images = dice.integers(0, 256, (64, 28, 28), dtype=np.uint8)
    labels = (np.arange(64) % 10).astype(np.uint8)
    Path("idx").mkdir()
    Path("idx/train-images-idx3-ubyte").write_bytes(idx_bytes(images))
    Path("idx/train-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    table = pd.DataFrame(np.column_stack([labels, images.reshape(64, -1)]))
    table.to_csv("bare.csv", index=False, header=False)
    kaggle = ["label", *(f"pixel{i}" for i in range(784))]
    table.to_csv("kaggle.csv", index=False, header=kaggle)
    grid = ["label", *(f"{y}x{x}" for y in range(1, 29) for x in range(1, 29))]
    table.to_csv("grid.csv", index=False, header=grid)
    for model in ("lenet", "mlp"):
        hashes = set()
        for data in ("idx", "bare.csv", "kaggle.csv", "grid.csv"):
            podring("train", "--model", model, "--data", data, "--output", "out", "--overwrite")
            hashes.add(weights_hash(Path("out")))
        assert len(hashes) == 1, model


OPTIONAL_TARGET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(20, 4))

    def forward(self, x, target=None):
        scores = self.table[x].mean(1)
        if target is None:
            return scores.softmax(1), None
        return scores, 3 * nn.functional.cross_entropy(scores, target)

def model_creator(config):
    return Net()
"""


def test_an_optional_target_gives_the_loss_and_is_left_out_to_predict(podring, dice):
    np.savez("data.npz", x=(x := dice.integers(0, 20, (16, 6))), y=np.arange(16) % 4)
    Path("model.py").write_text(OPTIONAL_TARGET)
    podring("train", "--model", "model.py", "--data", "data.npz", "--output", "out", *ONE)
    assert summary(Path("out"))["train_loss"] == pytest.approx(3 * np.log(4), rel=1e-5)
    podring("predict", "--model", "out", "--data", "data.npz", "--output", "p.npy", *ONE)
    scores = load_file("out/model.safetensors")["table"][x].mean(1)
    np.testing.assert_allclose(np.load("p.npy"), scores.softmax(1), atol=1e-6)


def test_a_second_parameter_never_gets_the_label_in_place_of_a_column(podring, dice):
    pd.DataFrame(dice.integers(0, 2, (9, 3)), columns=["u", "i", "label"]).to_csv("d.csv")
    Path("model.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Embedding):\n"
        "    def forward(self, user, item):\n"
        "        return (self.weight[user] * self.weight[item]).sum(1)\n"
        "model_creator = lambda config: Net(2, 3)\n"
        "loss_creator = lambda config: nn.L1Loss()\n"
    )
    flags = ("train", "--model", "model.py", "--data", "d.csv", *ONE)
    assert_refused(podring(*flags, succeeds=False), "'user', 'item'", "--input")
    podring(*flags, "--input", "user=u", "--input", "item=i", "--output", "out")
    fields = summary(Path("out"))["schema"]["inputs"]
    assert [(f["name"], f["columns"]) for f in fields] == [("user", ["u"]), ("item", ["i"])]


@pytest.mark.parametrize("kind", ["pixels", "table"])
@pytest.mark.usefixtures("podring")
def test_files_arrays_and_the_module_share_one_preprocessing(dice, loans, kind):
    def estimator_of(width):
        model = nn.Sequential(nn.Flatten(), nn.Linear(width, 2))
        return Estimator.from_torch(model=model, loss=nn.CrossEntropyLoss())

    if kind == "pixels":
        x, file, options = dice.integers(0, 256, (64, 1, 4, 5), dtype=np.uint8), "d.npz", {}
        np.savez(file, x=x, y=np.arange(64) % 2)
    else:
        x, file = loans.to_numpy(np.float32)[:, :4], "d.csv"
        options = {"label_column": "repaid", "normalize": "standard"}
        loans.to_csv(file, index=False)
    first, second = estimator_of(x[0].size), estimator_of(x[0].size)
    first.fit(file, **options)
    expected = first.predict(file)
    second.load(first.save("saved"))
    if kind == "table":
        loans.iloc[:, ::-1].assign(town="Oslo").to_csv(file, index=False)
        np.testing.assert_array_equal(first.predict(file, ignore_columns=["town"]), expected)
    else:
        np.testing.assert_allclose(first.predict(x / 127.5 - 1), expected, atol=1e-5)
    for estimator in (first, second):
        np.testing.assert_array_equal(estimator.predict(file), expected)
        np.testing.assert_array_equal(estimator.predict(x), expected)
        with torch.no_grad():
            raw = estimator.get_model(raw_input=True)(torch.from_numpy(x))
        np.testing.assert_allclose(raw, expected, atol=1e-5)
    with pytest.warns(PodringWarning, match="raw_input"):
        first.get_model()


@pytest.mark.parametrize("loss", [nn.BCEWithLogitsLoss(), nn.BCEWithLogitsLoss(reduction="sum")])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.usefixtures("podring")
def test_logits_are_cut_at_zero(loss, dtype):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, 0.1)
    measures = [metrics.Accuracy(), metrics.Precision(), metrics.Recall()]
    estimator = Estimator.from_torch(model=model, loss=loss, metrics=measures)
    labels = np.arange(8) % 2
    figures = estimator.evaluate((labels[:, None] * 2 - 1.0, labels.astype(dtype)))
    assert json.dumps([figures[type(m).__name__] for m in measures]) == "[1.0, 1.0, 1.0]"


def test_a_missing_column_named_by_a_number_is_not_taken_by_position(podring, loans):
    table = loans.set_axis(["0", "1", "2", "3", "label"], axis=1)
    table.to_parquet("fit.parquet")
    table.drop(columns="3").to_parquet("new.parquet")
    podring("train", "--model", "mlp", "--data", "fit.parquet", "--output", "out", *ONE)
    refusal = podring("evaluate", "--model", "out", "--data", "new.parquet", succeeds=False)
    assert_refused(refusal, "no column '3'")


def test_a_wide_row_of_flags_is_no_image(podring, dice):
    np.savez("d.npz", x=dice.integers(0, 2, (8, 400), dtype=np.uint8), y=np.arange(8) % 2)
    assert "400x1x1" in podring("data", "inspect", "d.npz").stdout


class Named(nn.Identity):
    def forward(self, noisy):
        return noisy * 2


class Masked(nn.Identity):
    def forward(self, input, valid):
        return input * valid


@pytest.mark.usefixtures("podring")
def test_names_that_readers_know_mean_nothing_to_a_model(dice):
    a, b = dice.normal(size=(2, 8, 3)).astype(np.float32)
    np.savez("d.npz", x=a, noisy=b)
    np.testing.assert_array_equal(Estimator.from_torch(model=Named()).predict("d.npz"), 2 * b)
    np.testing.assert_array_equal(Estimator.from_torch(model=Masked()).predict((a, b)), a * b)
    scores = Estimator.from_torch(model=Named(), loss=nn.MSELoss()).evaluate({"x": a, "target": b})
    assert scores["val_loss"] == pytest.approx(np.square(2 * a - b).mean(), rel=1e-5)


class Casting(nn.Linear):
    def forward(self, count, other):
        return super().forward(torch.stack([count.float(), other.float()], 1))


@pytest.mark.usefixtures("podring")
def test_integer_arrays_are_normalized_as_their_columns_were(loans):
    table = loans.rename(columns={"loans": "count", "age": "other", "repaid": "label"})
    table.to_csv("d.csv", index=False)
    estimator = Estimator.from_torch(model=Casting(2, 2), loss=nn.CrossEntropyLoss())
    estimator.fit("d.csv", normalize="standard")
    expected = estimator.predict("d.csv")
    arrays = [table["count"].to_numpy(), table["other"].to_numpy()]
    np.testing.assert_array_equal(estimator.predict(arrays), expected)
    np.testing.assert_array_equal(estimator.predict("d.csv"), expected)
