"""How flags and job files reach a job, and what validation shows and decides."""

import json

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from tests.e2e.datasets import write_npy
from tests.e2e.results import assert_refused, metrics, summary, weights_hash
from tests.support import write_idx_dataset

FLAGS = """
    --model mlp --epochs 2 --optimizer adamw --lr 3e-3 --betas 0.8,0.9 --eps 1e-6
    --param-group *.bias:weight-decay=0 --param-group fc3.*,fc2.*:lr=0.01 --clip-norm 2
    --schedule step --step-epochs 1 --gamma 0.5 --warmup-epochs 0.5 --label-smoothing 0.1
    --class-weights 1,2,1,1,1,1,1,1,1,1 --normalize 0.3/0.4 --crop 2 --flip --erase 0.25
    --validation-split 0.25 --keep-best --patience 3 --monitor loss --name 010
"""
JOB = """
data: ../data
output: out
model: mlp
epochs: 9
optimizer: adamw
lr: 3e-3
betas: [0.8, 0.9]
eps: 1.0e-6
param-group:
  - "*.bias:weight-decay=0"
  - "fc3.*, fc2.*: lr=0.01"
clip_norm: 2
schedule: step
step-epochs: 1
gamma: .5
warmup-epochs: 0.5
label-smoothing: 0.1
class-weights: 1,2,1,1,1,1,1,1,1,1
normalize: 0.3/0.4
crop: 2
flip: yes
no-shuffle: false
erase: 0.25
validation-split: 0.25
keep-best: true
patience: 3
monitor: loss
name: 010
num-executors: 3
"""


@pytest.fixture(scope="module")
def with_flags(train, small_data):
    return train("--data", small_data, *FLAGS.split())


def test_every_flag_reaches_the_spec(with_flags):
    training = summary(with_flags)["spec"]["training"]
    groups = training["optimizer"].pop("groups")
    assert [(group["parameters"], group["settings"]) for group in groups] == [
        (["*.bias"], {"weight_decay": 0, "groups": []}),
        (["fc3.*", "fc2.*"], {"learning_rate": 0.01, "groups": []}),
    ]
    expected = {
        "optimizer": {
            "kind": "ADAMW",
            "learning_rate": 0.003,
            "weight_decay": 0.01,
            "beta1": 0.8,
            "beta2": 0.9,
            "epsilon": 1e-6,
        },
        "loss": {
            "kind": "CROSS_ENTROPY",
            "target": "CLASS",
            "label_smoothing": 0.1,
            "class_weights": [1, 2, *[1] * 8],
            "supplied": False,
        },
        "schedule": {"kind": "STEP", "warmup_epochs": 0.5, "step_epochs": 1, "gamma": 0.5},
        "max_gradient_norm": 2,
        "normalization": {"kind": "GIVEN", "mean": [0.3], "std": [0.4], "divisor": 255},
        "augmentation": {"crop_padding": 2, "flip": True, "erase_probability": 0.25},
        "selection": {"monitor": "LOSS", "keep_best": True, "patience": 3, "schedules": False},
    }
    del training["normalization"]["otherwise"]
    assert {key: training[key] for key in expected} == expected


@pytest.mark.parametrize(
    "command",
    [
        "train --job jobs/job.yaml --num-executors=2 --epochs 2",
        "submit --num-executors 2 jobs/job.yaml --epochs 2",
    ],
)
def test_a_job_file_is_its_flags(podring, with_flags, small_data, tmp_path, command):
    (tmp_path / "data").symlink_to(small_data)
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.yaml").write_text(JOB)
    result = podring(*command.split())
    assert result.returncode == 0, result.stderr
    ours, theirs = summary(tmp_path / "jobs/out")["spec"], summary(with_flags)["spec"]
    assert (ours["name"], ours["training"]) == ("010", theirs["training"])
    assert weights_hash(tmp_path / "jobs/out") == weights_hash(with_flags)


def test_letter_case_matters_only_in_paths(podring, small_data, tmp_path):
    def run(*flags):
        result = podring("train", "--data", small_data, *flags, "--output", "out", "--overwrite")
        assert result.returncode == 0, result.stderr
        return weights_hash(tmp_path / "out")

    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/job.yaml").write_text("Model: MLP\nOptimizer: AdamW\nnormalize: Standard")
    clean = run("--model", "mlp", "--optimizer", "adamw", "--normalize", "standard")
    assert run("--job", "jobs/job.yaml") == clean
    assert run("--job", "jobs/job.yaml", "--model", "Mlp") == clean
    (tmp_path / "out").rename(tmp_path / "jobs/MLP")
    assert run("--job", "jobs/job.yaml") == run("--model", "jobs/MLP") != clean


def test_a_drivers_pod_gets_the_job_files_flags(podring, tmp_path):
    job = {"data": "/data/x", "lr": 0.5, "flip": True, "label": {"team": "no", "tier": "a"}}
    job |= {"master": "k8s", "deploy-mode": "cluster", "image": "registry.example/podring:1"}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    result = podring("train", "--job", "job.yaml", "--label", "tier=b", "--dry-run")
    assert result.returncode == 0, result.stderr
    pod = yaml.safe_load(result.stdout)["spec"]["template"]
    arguments = pod["spec"]["containers"][0]["args"]
    assert {"--data=/data/x", "--lr=0.5", "--flip"} <= set(arguments)
    assert "job.yaml" not in json.dumps(arguments)
    assert pod["metadata"]["labels"].items() >= {"team": "no", "tier": "b"}.items()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no job file"),
        ("- epochs", "no job file"),
        ("apiVersion: batch/v1", "kubectl"),
        ("epoch: 3", "did you mean epochs?"),
        ("job: other.yaml", "'job'"),
        ("epochs:", "no value"),
        ("epochs: many", "--epochs needs"),
        ("epochs: 1\nepochs: 2", "line 2"),
        ("batch-size: 1\nbatch_size: 2", "twice"),
        ("flip: 1", "true or false"),
        ("optimizer: {lr: 1}", "'optimizer'"),
        ("model: [a, b]", "one path"),
        ("model: resnet50", "there is no model 'resnet50'; choose one of lenet"),
        ("epochs: [1", "line "),
        ("a: " + "[" * 5000, "deep"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_job_file(podring, small_data, tmp_path, text, cause):
    (tmp_path / "job.yaml").write_text(text)
    assert_refused(podring("train", "--data", small_data, "--job", "job.yaml"), "job.yaml", cause)


def test_the_best_epoch_is_kept_and_reported(podring, small_data, tmp_path):
    # Other pictures for the same labels, so the more it learns the worse it scores.
    other = write_idx_dataset(tmp_path / "other", seed=1)
    job = ["--data", small_data, "--model", "cnn", "--validation-data", other, "--epochs", 20]
    choice = ["--keep-best", "--patience", 2, "--monitor", "loss"]
    result = podring("train", *job, *choice, "--output", "out")
    assert result.returncode == 0, result.stderr

    output = tmp_path / "out"
    epochs = [line for line in metrics(output) if line["type"] == "epoch"]
    best = min(epochs, key=lambda line: line["validation_loss"])
    figures = summary(output)
    assert figures["stopped_early"]
    assert figures["kept_epoch"] == best["epoch"] == len(epochs) - 2
    for key in ("validation_loss", "validation_accuracy", "validation_samples"):
        assert figures[key] == best[key]
    assert load_file(output / "model.safetensors")["bn1.num_batches_tracked"] == best["step"]
    assert result.stderr.count("  validation accuracy") == len(epochs)
    assert f"kept the weights of epoch {best['epoch']}," in result.stderr

    podring("evaluate", "--model", "out", "--data", other, "--output", "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["loss"] == pytest.approx(best["validation_loss"], rel=1e-5)


def test_regression_has_a_loss_and_no_accuracy(train, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 5)).astype(np.float32)
    data = write_npy(tmp_path, x, x[:, :2] * 0.5)
    job = ("--model", "mlp", "--loss", "mse", "--epochs", 10, "--validation-split", 0.2)
    output = train("--data", data, *job)
    figures = summary(output)
    assert load_file(output / "model.safetensors")["fc3.bias"].shape == (2,)
    assert figures["validation_loss"] < 0.05
    assert (figures["validation_accuracy"], figures["test_accuracy"]) == (None, None)


def test_training_goes_on_from_an_output_folder_with_its_recipe(train, with_flags, small_data):
    again = train("--data", small_data, "--model", with_flags)
    same = ["--model", "mlp", "--init-weights", with_flags / "model.safetensors"]
    same += ["--label-smoothing", 0.1, "--class-weights", "1,2" + ",1" * 8]
    same += ["--optimizer", "adamw", "--lr", 3e-3, "--betas", "0.8,0.9", "--eps", 1e-6]
    same += ["--param-group", "*.bias:weight-decay=0", "--param-group", "fc3.*,fc2.*:lr=0.01"]
    assert weights_hash(again) == weights_hash(train("--data", small_data, *same))
