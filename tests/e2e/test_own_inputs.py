"""No command replaces a file unasked, or destroys its own input even when asked."""

import shutil

import numpy as np
import pytest
from PIL import Image

from tests.e2e.datasets import random_samples, write_csv, write_npy
from tests.e2e.results import assert_refused, snapshot


@pytest.fixture(scope="module")
def originals(tmp_path_factory, train):
    folder = tmp_path_factory.mktemp("originals")
    values, labels = random_samples(8)
    for split in ("train", "test"):
        write_npy(folder / "arrays", values, labels, split)
        write_csv(folder / f"tables/{split}.csv", values, labels)
    for index, label in enumerate(labels):
        (folder / f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(values[index]).save(folder / f"images/{label}/{index}.png")
    write_csv(folder / "prepared/csv/train/part-00000", values, labels)
    write_csv(folder / "results/bench.json", values, labels)
    shutil.copytree(train("--data", folder / "arrays", "--model", "mlp"), folder / "model")
    return folder


@pytest.fixture(autouse=True)
def _files(originals, tmp_path):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    (tmp_path / "link").symlink_to("prepared")
    (tmp_path / "link.csv").symlink_to("tables/test.csv")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/part-0").symlink_to("../prepared/csv/train/part-00000")


@pytest.mark.parametrize(
    "command",
    [
        "predict --model model --data tables/test.csv --output tables/test.csv",
        "predict --model model --data link.csv --output arrays/../tables/test.csv",
        "predict --model model --data tables --output link.csv",
        "predict --model model --data tables --output tables/train.csv",
        "predict --model model --data arrays --output arrays/y_test.npy",
        "evaluate --model model --data arrays/x_test.npy --output arrays/y_test.npy",
        "evaluate --model model --data arrays --output model/model.safetensors",
        "evaluate --model mlp --weights model/model.safetensors --data arrays"
        " --output ./model//model.safetensors",
        "export --model model --output model/model.podring",
        "export --model model/model.podring --output model/model.safetensors",
        "data inspect arrays --contact-sheet arrays/x_train.npy",
        "data inspect images --contact-sheet images/1/5.png",
        "data prepare --input prepared/csv --output prepared",
        "data prepare --input prepared/csv/train/part-00000 --output link/",
        "data prepare --input linked --output prepared",
        "data prepare --input arrays --test-data link/csv/train --output prepared",
        "bench --data results/bench.json --parts read --output results",
    ],
)
def test_an_input_is_not_overwritten(podring, tmp_path, command):
    before = snapshot(tmp_path)
    assert_refused(podring(*command.split(), "--overwrite"), "own input")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "predict --model model --data tables --output tables/predictions.csv",
        "predict --model model --data arrays --output arrays/y_pred.npy",
        "evaluate --model model --data images --output images/scores.json",
        "export --model model --output model/model.onnx",
        "data inspect images --contact-sheet images/sheet.png",
        "data prepare --input prepared/csv --output prepared --format packed",
    ],
)
def test_an_output_among_the_inputs_is_replaced_only_if_asked(podring, command):
    podring(*command.split(), check=True)
    assert_refused(podring(*command.split()), "--overwrite")
    podring(*command.split(), "--overwrite", check=True)


def test_a_contact_sheet_replaces_no_other_file_unasked(podring, tmp_path):
    np.save(tmp_path / "mine.npy", np.arange(3))
    assert_refused(podring("data", "inspect", "images", "--contact-sheet=mine.npy"), "--overwrite")
    assert np.load(tmp_path / "mine.npy").tolist() == [0, 1, 2]
