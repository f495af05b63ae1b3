"""`podring train` takes a Keras model, and `podring export` gives it back."""

import json
import os
import subprocess
import zipfile

import keras
import numpy as np
import pytest

from tests.e2e.results import metrics, summary
from tests.keras_models import models

TABLE_MODEL = """
import keras
from keras import layers

def model_creator(config):
    city, price = keras.Input((1,), name="city"), keras.Input((1,), name="price")
    cities = layers.Embedding(config["vocabulary_sizes"]["city"], 4)(city)
    x = layers.Concatenate()([layers.Flatten()(cities), price])
    model = keras.Model({"price": price, "city": city}, layers.Dense(1, "sigmoid")(x))
    rate = keras.optimizers.schedules.CosineDecay(0.0, 60, warmup_target=0.2, warmup_steps=4)
    model.compile(keras.optimizers.Adam(rate), "binary_crossentropy")
    return model
"""


@pytest.fixture
def run(bin_dir):
    def command(*words, succeeds=True):
        environment = os.environ | {"KERAS_BACKEND": "tensorflow"}  # The default, and ignored.
        words = [str(word) for word in (bin_dir / "podring", *words)]
        result = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=300)
        assert (result.returncode == 0) == succeeds, result.stderr
        return result.stdout + result.stderr

    return command


@pytest.fixture
def photos(tmp_path):
    """A file of them, and the same as Keras takes them."""
    keras.utils.set_random_seed(0)
    _, noise, classes = models.conv_net()
    pixels = (noise * 20 + np.array([90, 120, 150]) + 10 * classes[:, None, None, None]).astype(
        "u1"
    )
    np.savez(
        tmp_path / "photos.npz", x_train=pixels, y_train=classes, x_test=pixels, y_test=classes
    )
    return tmp_path / "photos.npz", pixels, classes


def test_a_file_is_trained_and_exported(run, photos, tmp_path):
    (data, pixels, classes), model, output = photos, tmp_path / "net.keras", tmp_path / "out"
    models.conv_net(dropout=0.2)[0].save(model)
    flags = ["--normalize", "standard", "--epochs", 3, "--batch-size", 16, "--num-executors", 2]
    log = run("train", "--model", model, "--data", data, *flags, "--output", output)
    assert "Keras's adam" in log

    run("export", "--model", output, "--raw-input", "--output", tmp_path / "trained.keras")
    trained = keras.saving.load_model(tmp_path / "trained.keras")
    loss = trained.evaluate(pixels, classes, verbose=0)
    assert loss == pytest.approx(summary(output)["test_loss"], rel=1e-4)
    assert not np.allclose(trained.weights[0], keras.saving.load_model(model).weights[0])


def test_channels_last_layers_reach_the_tuned_stages(run, photos, tmp_path):
    models.conv_net(dropout=0.2)[0].save(tmp_path / "net.keras")
    plan = run("explain", "--model", tmp_path / "net.keras", "--data", photos[0])
    assert "batch norm + activation + max pool" in plan
    assert "LibTorch" not in plan
    assert "lanes to rows" not in plan


def test_a_creator_with_named_inputs_and_a_schedule(run, tmp_path):
    cities = np.random.default_rng(0).choice(["Oslo", "Lima", "Pune"], 96)
    lines = [f"{i % 7 / 7},{city},{int(city == 'Lima')}\n" for i, city in enumerate(cities)]
    (tmp_path / "table.csv").write_text("price,city,label\n" + "".join(lines))
    (tmp_path / "model.py").write_text(TABLE_MODEL)
    flags = ["--data", tmp_path / "table.csv", "--categorical", "city", "--epochs", 10]
    flags += ["--batch-size", 16, "--output", tmp_path / "out"]
    run("train", "--model", tmp_path / "model.py", *flags)
    assert metrics(tmp_path / "out")[-1]["train_loss"] < 0.05

    export = ["export", "--model", tmp_path / "out", "--output", tmp_path / "trained.keras"]
    assert "takes 'city' encoded" in run(*export, "--raw-input", succeeds=False)
    run(*export)
    ids = {"city": np.arange(1, 4)[:, None], "price": np.zeros((3, 1))}
    chances = keras.saving.load_model(tmp_path / "trained.keras").predict(ids, verbose=0)
    assert sorted(chances.round().ravel()) == [0, 0, 1]


def test_a_layer_of_tensorflow_is_refused_by_name(run, photos, tmp_path):
    layer = {"class_name": "StringLookup", "config": {"name": "cities"}}
    with zipfile.ZipFile(tmp_path / "net.keras", "w") as archive:
        archive.writestr("config.json", json.dumps({"config": {"layers": [layer]}}))
    flags = ["--model", tmp_path / "net.keras", "--data", photos[0], "--output", tmp_path / "out"]
    fault = run("train", *flags, succeeds=False)
    assert "only TensorFlow runs layer 'cities' (StringLookup)" in fault
