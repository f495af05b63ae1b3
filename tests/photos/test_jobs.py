"""Whole jobs on photos of mixed sizes."""

import json
import shutil

import pandas as pd
import pytest
from torch import nn

import podring as package
from tests.e2e.results import assert_refused, summary, weights_hash
from tests.photos.images import mixed_folder

JOB = ["--model", "mlp", "--batch-size", 6, "--epochs", 2, "--replicas", 3]
CHANGES = ["--random-resized-crop", 14, "--color-jitter", "0.4,0.4,0.4,0.1", "--flip"]
SAVED = {"shorter_side": 16, "crop_height": 14, "crop_width": 14}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for split in ("train", "test"):
        mixed_folder(folder / split, ".jpg")
    return folder


@pytest.fixture(scope="module")
def trained(train, photos):
    return train("--data", photos, *JOB, *CHANGES, "--num-executors", 1)


def resizing(output):
    return {key: size for key, size in summary(output)["schema"]["resizing"].items() if size}


def test_executors_change_no_byte(train, photos, trained):
    spread = train("--data", photos, *JOB, *CHANGES, "--num-executors", 3)
    assert weights_hash(spread) == weights_hash(trained)


def test_a_model_remembers_its_resizing(podring, train, photos, trained, tmp_path):
    assert resizing(trained) == SAVED
    alone = ["--data", photos, "--num-executors", 1]
    result = podring("evaluate", "--model", trained, *alone, "--output", "scores.json")
    assert result.returncode == 0, result.stderr
    loss = json.loads((tmp_path / "scores.json").read_text())["loss"]
    assert loss == pytest.approx(summary(trained)["test_loss"], rel=1e-5)
    assert resizing(train("--model", trained, *alone)) == SAVED
    weights = trained / "model.safetensors"
    assert resizing(train("--model", "mlp", "--init-weights", weights, *alone)) == SAVED


def test_parquet_with_words_for_labels_then_a_list_of_files(podring, train, photos, tmp_path):
    paths = sorted((photos / "train").glob("*/*"))
    rows = [{"path": str(p), "content": p.read_bytes(), "label": p.parent.name} for p in paths]
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    alone = ["--num-executors", 1]
    outputs = [
        train("--data", data, *JOB, *CHANGES, *alone)
        for data in (tmp_path / "a.parquet", photos / "train")
    ]
    assert weights_hash(outputs[0]) == weights_hash(outputs[1])

    pd.DataFrame({"image": paths}).to_csv(tmp_path / "files.csv", index=False)
    for data, name in (("files.csv", "listed.csv"), (photos / "train", "found.csv")):
        result = podring("predict", "--model", outputs[0], "--data", data, "--output", name, *alone)
        assert result.returncode == 0, result.stderr
    listed, found = (pd.read_csv(tmp_path / name) for name in ("listed.csv", "found.csv"))
    assert listed.pop("file").tolist() == [str(path) for path in paths]
    assert listed.equals(found.drop(columns="file"))


def test_words_in_parquet_are_the_classes_of_folders(podring, photos, trained, tmp_path):
    def evaluate(data):
        flags = ["--output", "scores.json", "--overwrite", "--num-executors", 1]
        return podring("evaluate", "--model", trained, "--data", data, *flags)

    # Alone, the second class would be numbered 0.
    dogs = sorted((photos / "test/dog").iterdir())
    table = pd.DataFrame({"image": [path.read_bytes() for path in dogs], "label": "dog"})
    table.to_parquet(tmp_path / "a.parquet")
    shutil.copytree(photos / "test/dog", tmp_path / "folders/dog")
    scores = []
    for data in ("a.parquet", "folders"):
        result = evaluate(data)
        assert result.returncode == 0, result.stderr
        scores.append(json.loads((tmp_path / "scores.json").read_text()))
    assert scores[0]["loss"] == scores[1]["loss"]
    assert scores[0]["classes"] == scores[1]["classes"]
    table.assign(label="fox").to_parquet(tmp_path / "a.parquet")
    assert_refused(evaluate("a.parquet"), "a.parquet", "fox")


def test_inspect_shows_mixed_sizes_and_names_a_skipped_file(podring, tmp_path):
    mixed_folder(tmp_path / "d")
    for name in ("Thumbs.db", "notes.txt"):
        (tmp_path / "d/cat" / name).write_text("x")
    result = podring("data", "inspect", "d")
    assert result.returncode == 0, result.stderr
    assert "12 to 97 wide and 17 to 48 high" in result.stdout
    assert "(1 skipped), such as 'd/cat/notes.txt'" in result.stderr


def test_keywords_in_python(bin_dir, photos, monkeypatch):
    monkeypatch.setenv("PODRING_BIN_DIR", str(bin_dir))
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 14 * 14, 2))
    package.init_context(num_nodes=1)
    try:
        estimator = package.Estimator.from_torch(model=model, loss=nn.CrossEntropyLoss())
        estimator.fit(str(photos), random_resized_crop=14, color_jitter=(0.4, 0.4, 0.4, 0.1))
        remembered = estimator.predict(str(photos))
        assert (estimator.predict(str(photos), resize=16, center_crop=14) == remembered).all()
        assert (estimator.predict(str(photos), resize=(14, 14)) != remembered).any()
    finally:
        package.stop_context()


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        ([], ["cat/1.jpg", "30 pixels wide", "--resize"]),
        (["--resize", "0"], ["--resize needs"]),
        (["--center-crop", "8x8x8"], ["--center-crop needs"]),
        (["--resize", "4096x4096"], ["past the limit"]),
        (["--random-resized-crop", 8, "--center-crop", 9], ["the same size"]),
        (["--min-crop-area", 0.5], ["--random-resized-crop"]),
        (["--color-jitter", "0,0,0,0.6"], ["hue"]),
    ],
)
def test_refusals(podring, photos, flags, causes):
    assert_refused(podring("train", "--data", photos, "--num-executors", 1, *flags), *causes)
