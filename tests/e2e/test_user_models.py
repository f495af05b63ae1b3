"""A user's own model on the command line, and one message for each way that it can be wrong."""

import os
import select
import shutil
import socket
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch import nn

from tests.e2e.datasets import random_samples, write_npy
from tests.e2e.results import assert_refused, summary

SAVED = Path(__file__).parent / "fixtures/version1"  # It takes 3 values, and has 2 classes.
MODEL_PY = """
import torch
from layers import head
from package.sizes import INPUTS
from zipped import RATE

def model_creator(config):
    assert config == {"hidden": 5, "tag": "7", "sizes": [1, 2], "mode": "fast"}, config
    print("a word from the model")
    return head(INPUTS, config["hidden"])

def optimizer_creator(model, config):
    return torch.optim.RMSprop(model.parameters(), lr=RATE, alpha=0.5)
"""
LAYERS_PY = """
from torch import nn

def head(inputs, hidden):
    return nn.Sequential(nn.Flatten(), nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, 4))
"""


@pytest.fixture(autouse=True)
def own_python(monkeypatch):
    monkeypatch.setenv("PODRING_PYTHON", sys.executable)


@pytest.fixture
def data(tmp_path):
    return write_npy(tmp_path / "data", *random_samples(40))


@pytest.fixture(params=["local", "client", "cluster"])
def launch(request, tmp_path, monkeypatch):
    """Flags for each way to run. On Kubernetes, nothing may so much as call the API server."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        master = f"k8s://https://127.0.0.1:{server.getsockname()[1]}"
        flags = ["--master", master, "--image", "podring", "--deploy-mode", request.param]
        yield [] if request.param == "local" else flags
        assert not select.select([server], [], [], 0)[0]


only_on_kubernetes = pytest.mark.parametrize("launch", ["client"], indirect=True)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_model_file_with_its_modules_config_and_optimizer(podring, data, tmp_path):
    write(tmp_path / "job/model.py", MODEL_PY)
    write(tmp_path / "lib/layers.py", LAYERS_PY)
    write(tmp_path / "src/package/__init__.py", "")
    write(tmp_path / "src/package/sizes.py", "INPUTS = 36")
    with zipfile.ZipFile(tmp_path / "job/more.zip", "w") as archive:
        archive.writestr("zipped.py", "RATE = 0.5")
    job = {
        "model": "model.py",
        "py-files": ["../lib/layers.py", "../src/package/", "more.zip"],
        "config": {"hidden": 99, "tag": "7", "sizes": [1, 2]},
    }
    write(tmp_path / "job/job.yaml", yaml.safe_dump(job))
    flags = ["--config", "hidden=5", "--config", "mode=fast", "--seed", 3, "--lr", 0]
    (scratch := tmp_path / "scratch").mkdir()
    result = podring(
        *["train", "--job", "job/job.yaml", "--data", data, *flags, "--output", "out"],
        env=os.environ | {"TMPDIR": str(scratch)},
    )
    assert (result.returncode, result.stdout) == (0, ""), result.stderr
    assert "a word from the model" in result.stderr
    assert not [*scratch.glob("podring*"), *tmp_path.rglob("__pycache__")]

    optimizer = summary(tmp_path / "out")["spec"]["training"]["optimizer"]
    assert (optimizer["kind"], optimizer["beta2"], optimizer["learning_rate"]) == (
        "RMSPROP",
        0.5,
        0,
    )
    exec(LAYERS_PY, layers := {})
    torch.manual_seed(3)
    untrained = layers["head"](36, 5).state_dict()
    torch.testing.assert_close(load_file(tmp_path / "out/model.safetensors"), untrained)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """TorchScript, which does not hold its input's shape."""
    path = tmp_path_factory.mktemp("script") / "net.pt"
    torch.jit.script(nn.Sequential(nn.Flatten(), nn.Linear(36, 4))).save(path)
    return path


def test_a_file_takes_its_shape_from_the_data(podring, script, data, tmp_path):
    result = podring("predict", "--model", script, "--data", data, "--output", "y.npy")
    assert result.returncode == 0, result.stderr
    x = torch.from_numpy(np.load(data / "x_train.npy")) / 127.5 - 1
    expected = torch.jit.load(script)(x).detach()
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("launch", ["cluster"], indirect=True)
def test_a_drivers_pod_gets_the_imported_model(podring, launch, script):
    job = ["train", *launch, "--model", script, "--data", "/data/far", "--dry-run"]
    assert_refused(podring(*job), "net.pt", "/data/far", "pass --shape")

    result = podring(*job, "--shape", "6x6")
    assert result.returncode == 0, result.stderr
    driver, secret = yaml.safe_load_all(result.stdout)
    arguments = driver["spec"]["template"]["spec"]["containers"][0]["args"]
    (model,) = [word for word in arguments if word.startswith("--model")]
    assert model.removeprefix("--model=/etc/podring/files/") in secret["stringData"]


@only_on_kubernetes
def test_a_model_that_cannot_be_traced(podring, launch, data, tmp_path):
    source = """import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x.flatten(1))
        return y if y.sum() > 0 else -y
def model_creator(config):
    return Net(36, 4)
"""
    write(tmp_path / "model.py", source)
    result = podring("train", *launch, "--model", "model.py", "--data", data)
    assert_refused(result, "cannot be traced", "model.py, line 5", "torch.where")


@only_on_kubernetes
def test_a_model_file_that_does_not_run_on_the_datas_shape(podring, launch, data, tmp_path):
    source = "import torch\ndef model_creator(config):\n    return torch.nn.Linear(784, 4)"
    write(tmp_path / "model.py", source)
    assert_refused(podring("train", *launch, "--model", "model.py", "--data", data), "1x6x6")


@pytest.mark.parametrize(
    ("python", "cause"),
    [("./absent", "cannot start ./absent"), ("./bare", "No module named 'torch'")],
)
def test_no_python_with_torch(podring, data, tmp_path, python, cause):
    write(tmp_path / "model.py", "")
    write(tmp_path / "bare", f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"')
    (tmp_path / "bare").chmod(0o755)
    environment = os.environ | {"PODRING_PYTHON": python}
    result = podring("train", "--model", "model.py", "--data", data, env=environment)
    assert_refused(result, cause, "PODRING_PYTHON")


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_data_that_does_not_fit_the_model(podring, launch, data, tmp_path, command):
    job = [command, *launch, "--model", SAVED, "--data"]
    assert_refused(podring(*job, data), "takes samples of 3,", "1x6x6")
    many = write_npy(tmp_path / "many", *random_samples(40, dims=(3,), classes=5))
    assert_refused(podring(*job, many), "2 outputs", "5 classes")


def test_spare_outputs_get_a_warning(podring, tmp_path):
    few = write_npy(tmp_path / "few", *random_samples(8, dims=(3,), classes=1))
    result = podring("train", "--model", SAVED, "--data", few)
    assert result.returncode == 0
    assert "has 2 outputs, but" in result.stderr


@pytest.mark.parametrize("name", ["model.podring", "model.safetensors"])
def test_a_truncated_output_folder(podring, launch, tmp_path, name):
    data = write_npy(tmp_path / "data", *random_samples(8, dims=(3,), classes=2))
    file = shutil.copytree(SAVED, tmp_path / "copy") / name
    file.write_bytes(file.read_bytes()[:-5])
    assert_refused(podring("train", *launch, "--model", "copy", "--data", data), "copy")


@only_on_kubernetes
@pytest.mark.parametrize("kind", ["truncated", "foreign", "empty"])
def test_a_file_that_is_no_model(podring, launch, script, data, tmp_path, kind):
    contents = {"truncated": script.read_bytes()[:-200], "foreign": b"<html>404", "empty": b""}
    (tmp_path / "net.pt2").write_bytes(contents[kind])
    assert_refused(podring("train", *launch, "--model", "net.pt2", "--data", data), "net.pt2: ")


HEAD = """import torch
from torch import nn
from torch.nn.functional import cross_entropy
class Net(nn.Sequential):
    def forward(self, %s):
        return %s
def model_creator(config):
    return Net(%s)
"""


def write_net(folder, layers, result="super().forward(x)", parameters="x", more=""):
    write(folder / "model.py", HEAD % (parameters, result, layers) + more)


@pytest.mark.parametrize(
    ("parameters", "result"),
    [
        ("x", "super().forward(x.long())"),
        ("x, y", "(o := super().forward(x)), cross_entropy(o, y)"),
    ],
    ids=["cast by the model", "with its own loss"],
)
def test_tokens_reach_the_model_unscaled(podring, tmp_path, parameters, result):
    labels = np.arange(64) % 4
    tokens = np.repeat(labels[:, None] + 1, 3, axis=1).astype(np.uint8)
    for split in ("train", "test"):
        write_npy(tmp_path / "data", tokens, labels, split)
    write_net(tmp_path, "nn.Embedding(5, 8), nn.Flatten(), nn.Linear(24, 4)", result, parameters)
    podring("train", "--model", "model.py", "--data", "data", "--epochs", 20, "--output", "out")
    assert summary(tmp_path / "out")["test_accuracy"] == 1


def test_a_loss_gets_numbers_where_a_class_would_broadcast(podring, tmp_path):
    write(tmp_path / "d.csv", "label,a,b\n" + "".join(f"{n},{n},1\n" for n in range(8)))
    write_net(tmp_path, "nn.Linear(2, 1)", more="def loss_creator(config): return nn.L1Loss()")
    podring("train", "--model", "model.py", "--data", "d.csv", "--output", "out")
    assert summary(tmp_path / "out")["spec"]["training"]["loss"]["target"] == "NUMBERS"


def test_a_class_for_each_pixel(podring, tmp_path):
    images = np.random.default_rng(0).integers(0, 2, (32, 6, 6), np.uint8)
    write_npy(tmp_path / "data", images * 255, images.astype(np.int64))
    loss = "def loss_creator(config): return nn.CrossEntropyLoss()"
    write_net(tmp_path, "nn.Conv2d(1, 2, 1)", more=loss)
    flags = ("--epochs", 30, "--lr", 1, "--output", "out")
    result = podring("train", "--model", "model.py", "--data", "data", *flags)
    assert result.returncode == 0, result.stderr
    assert summary(tmp_path / "out")["train_loss"] < 0.02


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ("nn.Conv1d(6, 2, 3), nn.Flatten(), nn.Linear(9, 4)", "7x8 and 9x4"),
        ("nn.Flatten(), nn.Linear(36, 4).requires_grad_(False)", "no parameter to train"),
        ("nn.Flatten(), nn.Linear(36, 4), nn.BatchNorm1d(4)", "one value at a time"),
    ],
    ids=["the form that gets furthest", "frozen", "batch norm"],
)
def test_a_model_that_cannot_learn(podring, data, tmp_path, layers, cause):
    write_net(tmp_path, layers)
    result = podring("train", "--model", "model.py", "--data", data, "--batch-size", 2)
    assert_refused(result, cause)
