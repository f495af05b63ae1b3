"""What a release stored keeps opening, and what a newer one stored is refused."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from podring import Estimator, PodringError
from tests.e2e.fixtures.images_model import Net
from tests.e2e.results import assert_refused, summary
from tests.formats.tfrecords import crc32c

STORED = Path(__file__).parent / "fixtures/version1-images"
PIXELS = (np.arange(16 * 64) ** 2 % 251).astype(np.uint8).reshape(16, 8, 8)
RECIPE = ("--optimizer=adam", "--batch-size=4", "--validation-split=0.25", "--keep-best")


def write_images(folder):
    for index, pixels in enumerate(PIXELS):
        path = folder / ("cat", "dog")[index // 8] / f"{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder


def test_a_convolutional_model_of_version_1_predicts_as_its_module_does(podring, tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    podring("predict", "--model", STORED, "--data", "x.npy", "--output", "y.csv", check=True)
    estimator = Estimator.from_torch(model=Net())
    estimator.load(STORED)
    x = (torch.tensor(PIXELS[:, None]) / 255 - 0.25) / 0.125
    expected = estimator.get_model().eval()(x).detach().numpy()
    table = pd.read_csv(tmp_path / "y.csv")
    np.testing.assert_allclose(table[["output_0", "output_1"]], expected, atol=1e-5)
    assert list(table["name"]) == [("cat", "dog")[index] for index in expected.argmax(1)]

    estimator.save(tmp_path / "saved")
    assert torch.load(tmp_path / "saved")["normalization"]["std"] == [0.125]


def distance(one, other):
    a, b = (load_file(folder / "model.safetensors") for folder in (one, other))
    return torch.cat([(a[k] - b[k]).flatten() for k in a if a[k].is_floating_point()]).norm()


def test_its_checkpoint_of_version_1_resumes_with_the_best_weights(train, tmp_path, monkeypatch):
    monkeypatch.setenv("PODRING_MAX_ISA", "portable")
    flags = ("--data", write_images(tmp_path / "images"), "--model", STORED, *RECIPE, "--epochs=3")
    kept = shutil.copytree(STORED / "checkpoints", tmp_path / "kept")
    whole, resumed = train(*flags), train(*flags, "--checkpoint-dir", kept)
    assert summary(resumed)["resumed_step"] == 6
    assert summary(resumed)["kept_epoch"] == summary(whole)["kept_epoch"] == 3  # By its loss.
    # The stored steps had other dropout masks, whose effect is small beside that of an epoch.
    first, second = (train(*flags[:-1], f"--epochs={epochs}") for epochs in (1, 2))
    assert distance(resumed, whole) < distance(second, whole) / 4

    # With no further epoch, the best weights are those in the checkpoint.
    kept = shutil.copytree(STORED / "checkpoints", tmp_path / "again")
    ended = train(*flags[:-1], "--epochs=2", "--checkpoint-dir", kept)
    assert summary(ended)["kept_epoch"] == 1
    assert distance(ended, first) < distance(second, first) / 4


def test_a_newer_graph_is_refused(podring, tmp_path):
    file = shutil.copytree(STORED, tmp_path / "newer") / "model.podring"
    magic, message = file.read_bytes()[:8], file.read_bytes()[8:-4]
    message += b"\x08\x04"  # format_version again, and the last value counts.
    file.write_bytes(magic + message + struct.pack("<I", crc32c(message)))
    assert_refused(podring("explain", "--model", "newer"), "format version 4", "newer podring")


def test_python_refuses_a_newer_summary_and_newer_weights(tmp_path):
    estimator = Estimator.from_torch(model=Net())
    folder = shutil.copytree(STORED, tmp_path / "newer")
    (folder / "summary.json").write_text(json.dumps({"format_version": 2}))
    save_file(Net().state_dict(), tmp_path / "new.safetensors", {"podring_format_version": "2"})
    for path in (folder, tmp_path / "new.safetensors"):
        with pytest.raises(PodringError, match="newer podring"):
            estimator.load(path)
