"""TensorFlowOnSpark's job for MNIST: a Keras net, CSV parts on S3, five executors and a claim."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.k8s.test_s3 import NO_METADATA, S3A, as_options, on_the_machine
from tests.k8s.workspace import conf
from tests.python.example import script_variables
from tests.storage.servers import Minio

TENSORFLOW_PYTHON = Path(__file__).resolve().parents[2] / ".env-ecosystem/bin/python"

MODEL = """
import keras
from keras import layers

def model_creator(config):
    model = keras.Sequential([
        keras.Input((28, 28, 1)),
        layers.Rescaling(1 / 255),
        layers.Conv2D(16, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(48, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ])
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model
"""

SCORING = """
import json, sys, keras, numpy

test = numpy.load(sys.argv[2])
scores = keras.saving.load_model(sys.argv[1]).evaluate(test["x"], test["y"], 500, verbose=0)
print(json.dumps([keras.backend.backend(), *scores]))
"""


def read_idx(folder, name, header):
    (file,) = folder.glob(f"{name}*")
    contents = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return np.frombuffer(contents, np.uint8, offset=header)


@pytest.mark.long
def test_a_net_from_five_executors_loads_on_tensorflow(space, fashion_mnist, bin_dir, tmp_path):
    (space.folder / "model.py").write_text(MODEL)
    variables = script_variables(bin_dir)
    line = ["submit", "--master", f"k8s://{space.cluster.server}", "--deploy-mode", "cluster"]
    line += as_options(S3A) + conf(
        executor_instances=5,
        kubernetes_namespace=space.namespace,
        kubernetes_authenticate_driver_serviceAccountName="podring",
        kubernetes_container_image=space.cluster.image,
    )
    volume = "spark.kubernetes.executor.volumes.persistentVolumeClaim.volume"
    claim = as_options({f"{volume}.mount.path": "/pvc", f"{volume}.options.claimName": "data"})
    prepare = ["data", "prepare", "--input", "s3a://common/idx", "--output", "s3a://common/mnist"]
    train = ["train", "--model", "model.py", "--images_labels", "s3a://common/mnist/csv/train"]
    train += ["--shape", "1x28x28", "--batch_size", 200, "--export_dir", "/pvc/mnist_export"]

    (tmp_path / "minio").mkdir()
    with Minio(tmp_path / "minio", port=9000, **on_the_machine(space.cluster)) as minio:
        with space.cluster.machine.entered():
            minio.make_bucket("common")
            minio.put_folder("common/idx", fashion_mnist)
        space.succeed(*line, *prepare, "--num_partitions", 5, *NO_METADATA)
        log = space.succeed(*line, *claim, *train, *NO_METADATA, env=variables).stderr
    assert re.search(r"training .* 5 executors", log), log

    output = space.export / "mnist_export"
    summary = json.loads((output / "summary.json").read_text())
    assert (summary["train_samples"], summary["test_samples"]) == (60_000, 10_000)
    assert summary["test_accuracy"] > 0.8
    space.succeed("export", "--model", output, "--output", output / "mnist.keras", env=variables)

    images = read_idx(fashion_mnist, "t10k-images", 16).reshape(-1, 28, 28, 1)
    np.savez(tmp_path / "test.npz", x=images, y=read_idx(fashion_mnist, "t10k-labels", 8))
    scoring = subprocess.run(
        [TENSORFLOW_PYTHON, "-c", SCORING, output / "mnist.keras", tmp_path / "test.npz"],
        env=os.environ | {"KERAS_BACKEND": "tensorflow"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert scoring.returncode == 0, scoring.stderr
    backend, loss, accuracy = json.loads(scoring.stdout)
    assert backend == "tensorflow"
    assert loss == pytest.approx(summary["test_loss"], rel=1e-4)
    # Rounding may turn a near tie.
    assert accuracy == pytest.approx(summary["test_accuracy"], abs=2.5e-4)
