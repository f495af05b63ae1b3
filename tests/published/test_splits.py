"""The splits are found as datasets are published."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.e2e.datasets import inspected
from tests.e2e.results import assert_refused

SHORT = ("--model", "mlp", "--max-steps", 2, "--num-executors", 1)


def write_images(folder, count):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        Image.new("L", (4, 4), 50 * number).save(f"{folder}/{number}.png")


def write_layout(layout):
    """A path that ends in /* gets two classes, one that ends in / loose images, and a file junk."""
    for path, count in layout.items():
        if path.endswith("/*"):
            write_images(path[:-1] + "cat", count - 1)
            write_images(path[:-1] + "dog", 1)
        elif path.endswith("/"):
            write_images(path, count)
        else:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(b"\x01junk" * count)


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.parametrize(
    ("layout", "uri"),
    [
        ({"d/Training/*": 5, "d/Testing/*": 3}, "d"),
        ({"d/train/*": 5, "d/valid/*": 3}, "d"),
        ({"d/train2017/*": 5, "d/val2017/*": 3}, "d/train2017"),
        ({"d/TrainingSet/*": 5, "d/TestSet/*": 3}, "d"),
        ({"d/training/*": 5, "d/validation/*": 2, "d/evaluation/*": 3}, "d"),
        ({"d/Training/*": 5, "d/Test/*": 3, "d/test-multiple/": 2, "d/papers/a.pdf": 1}, "d"),
        ({"d/s_train/s_train/*": 5, "d/s_test/s_test/*": 3, "d/s_pred/s_pred/": 2}, "d"),
        ({"d/s_train/s_train/*": 5, "d/s_test/s_test/*": 3}, "d/s_train/s_train"),
        ({"d/x/x/s_train/s_train/*": 5, "d/x/x/s_test/s_test/*": 3, "d/x.zip": 1}, "d"),
        ({"d/x/train/*": 5, "d/x/test/*": 3, "d/__MACOSX/x/train/cat/._0.png": 1}, "d"),
        ({"d/train/*": 5, "d/test/*": 3, "d/train.txt": 1, "d/test.tar.gz": 1}, "d"),
        ({"d/train/*": 5, "d/test/*": 3, "d/train_$folder$": 0, "d/train/cat_$folder$": 0}, "d"),
        ({"d/train/*": 5, "d/val/*": 3, "d/test/": 4}, "d"),
        ({"d/train/*": 5, "d/val/*": 3, "d/test/images/": 4}, "d"),
        ({"d/train/*": 5, "d/val/*": 3, "d/test/test/": 4}, "d/train"),
    ],
)
def test_folders_of_images(podring, layout, uri):
    write_layout(layout)
    figures = inspected(podring("data", "inspect", uri))
    assert (figures["samples"], figures["classes"]) == (["5", "3"], ["2"])


def write_three(kind, dice, test_labels=(0, 1, 1)):
    """8 samples to train on, 5 to validate on and 3 to test on. Returns the URI."""
    labels = {"train": np.arange(8) % 2, "val": np.arange(5) % 2, "test": test_labels}
    Path("d").mkdir()
    if kind == "images":
        test = "d/test/" if test_labels is None else "d/test/*"
        write_layout({"d/train/*": 8, "d/val/*": 5, test: 3})
        return "d"
    arrays = {}
    for split, y in labels.items():
        x = dice.normal(size=(3 if y is None else len(y), 2))
        arrays |= {f"{split}_images": x} | ({} if y is None else {f"{split}_labels": np.array(y)})
        table = pd.DataFrame(x, columns=["a", "b"]).assign(**{} if y is None else {"label": y})
        if kind == "csv":
            table.to_csv(f"d/{split.replace('val', 'dev')}.csv", index=False)
        elif kind == "parquet":
            table.to_parquet(f"d/{split}-00000-of-00001.parquet")
    if kind == "npz":
        np.savez("d/all.npz", **arrays)
    return "d"


@pytest.mark.parametrize("kind", ["images", "csv", "npz"])
def test_three_splits_each_have_their_use(podring, dice, kind):
    flags = ("--data", write_three(kind, dice), *SHORT, "--keep-best")
    podring("train", *flags, "--output", "out")
    assert (summary()["validation_samples"], summary()["test_samples"]) == (5, 3)
    if kind == "csv":
        refusal = podring("train", *flags, "--validation-data", "none", succeeds=False)
        assert_refused(refusal, "--keep-best needs scores")


@pytest.mark.parametrize(
    ("kind", "labels"),
    [("images", None), ("csv", None), ("npz", None), ("npz", [-1] * 3), ("parquet", [-1] * 3)],
)
def test_a_test_split_without_labels_is_only_for_predict(podring, dice, kind, labels):
    data = ("--data", write_three(kind, dice, labels))
    assert "has no labels" in podring("train", *data, *SHORT, "--output", "out").stderr
    assert summary()["test_samples"] == 5
    run = ("--model", "out", *data, "--num-executors", 1)
    assert inspected(podring("evaluate", *run))["samples"] == ["5"]
    podring("predict", *run, "--output", "classes.csv")
    assert len(pd.read_csv("classes.csv")) == 3


def test_such_a_split_alone_cannot_be_scored(podring):
    write_layout({"d/train/*": 5, "d/test/": 3})
    assert "left out" in podring("train", "--data", "d", *SHORT, "--output", "out").stderr
    refusal = podring("evaluate", "--model", "out", "--data", "d", succeeds=False)
    assert_refused(refusal, "d/test", "has no labels", "predict")


def test_one_label_of_minus_one_is_still_a_fault(podring, dice):
    refusal = podring("data", "inspect", write_three("npz", dice, [-1, -1, 0]), succeeds=False)
    assert_refused(refusal, "label -1")


def test_a_competitions_table(podring, dice):
    table = pd.DataFrame({"Id": range(1, 41), "class": dice.choice(["a", "b"], 40)})
    table["Survived"] = (table["class"] == "a").astype(int)
    Path("d").mkdir()
    table.to_csv("d/train.csv", index=False)
    table[["Id", "class"]][:7].to_csv("d/test.csv", index=False)
    table[["Id", "Survived"]][:7].to_csv("d/sample_submission.csv", index=False)
    podring("train", "--data", "d", "--label-column", "Survived", "--output", "out")
    podring("predict", "--model", "out", "--data", "d", "--output", "classes.csv")
    assert list(pd.read_csv("classes.csv")["class"]) == list(table.Survived[:7])


@pytest.mark.parametrize("table", ["train.csv", "trainLabels.csv", "labels.csv"])
def test_a_competitions_loose_images_have_their_labels_in_a_table(podring, table):
    write_layout({"d/train/": 4, "d/test/": 5})
    pd.DataFrame({"id": [3, 1, 2], "breed": ["pug", "pug", "lab"]}).to_csv(
        f"d/{table}", index=False
    )
    Path("d/sample_submission.csv").write_text("id,breed\n0,pug\n")
    podring("train", "--data", "d", *SHORT, "--output", "out")
    assert summary()["schema"]["class_names"] == ["lab", "pug"]
    podring("predict", "--model", "out", "--data", "d", "--output", "classes.csv")
    assert list(pd.read_csv("classes.csv").file) == [f"{number}.png" for number in range(5)]


def test_no_output_replaces_an_image_that_a_table_names(podring):
    write_layout({"pictures/": 2})
    Path("list.csv").write_text("path,label\npictures/0.png,0\npictures/1.png,1\n")
    sheet = ("--contact-sheet", "pictures/1.png", "--overwrite")
    assert_refused(podring("data", "inspect", "list.csv", *sheet, succeeds=False), "own input")


def test_predict_names_each_file(podring):
    write_layout({"d/train/*": 4, "d/test/*": 2})
    Path("d/test/cat/0.png").rename("d/test/cat/b,\udcff.png")
    Path("d/test/dog").rename("d/test/=dog")
    podring("train", "--data", "d/train", "--test-data", "none", *SHORT, "--output", "out")
    for output in ("a.csv", "a.parquet"):
        podring("predict", "--model", "out", "--data", "d/test", "--output", output)
    table = pd.read_csv("a.csv", encoding_errors="surrogateescape", dtype=object)
    assert list(table)[:3] == ["file", "class", "name"]
    assert list(table.file) == ["'=dog/0.png", "cat/b,\udcff.png"]  # No formula for a spreadsheet.
    assert list(pd.read_parquet("a.parquet").file) == ["=dog/0.png", "cat/b,\\xff.png"]
