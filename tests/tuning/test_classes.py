"""A trained model meets folders of other classes."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch import nn

import podring as package


def write_classes(folder, *names):
    for shade, name in enumerate(names):
        Path(folder, name).mkdir(parents=True)
        for number in range(2):
            pixels = np.full((8, 8), 60 * shade + number, np.uint8)
            Image.fromarray(pixels).save(Path(folder, name, f"{number}.png"))


@pytest.fixture
def trained(podring):
    write_classes("old", "ant", "bee", "cat")
    podring("train", "--model", "mlp", "--data", "old", "--output", "first")


def test_classes_keep_their_outputs_and_a_new_one_takes_a_vacant_one(podring, trained):
    write_classes("new", "bee", "cat", "dog")
    podring("train", "--model", "first", "--data", "new", "--output", "second")
    podring("evaluate", "--model", "second", "--data", "new", "--output", "scores.json")
    classes = json.loads(Path("scores.json").read_text())["classes"]
    assert [(one["name"], one["samples"]) for one in classes] == [
        ("dog", 2),
        ("bee", 2),
        ("cat", 2),
    ]


def test_more_classes_than_outputs_are_led_to_a_new_head(podring, trained):
    write_classes("new", "ant", "ape", "bee", "cat")
    common = ("train", "--data", "new", "--output", "second")
    refusal = podring(*common, "--model", "first", succeeds=False)
    assert "--new-head and this one's model.safetensors as --init-weights" in refusal.stderr
    common += ("--model", "mlp", "--new-head", "--init-weights")
    assert "is a folder" in podring(*common, "first", succeeds=False).stderr
    podring(*common, "first/model.safetensors")


def test_python_names_the_file_of_each_prediction(podring):
    write_classes("photos", "ant", "bee")
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    estimator = package.Estimator.from_torch(model=model, loss=nn.CrossEntropyLoss())
    package.init_context()
    estimator.fit("photos")
    table = estimator.predict("photos", keep_cols=["file"])
    assert table["file"].to_pylist() == ["ant/0.png", "ant/1.png", "bee/0.png", "bee/1.png"]
