"""What each release stored opens whole, and means what it meant."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from podring import Estimator, init_context, stop_context
from tests.e2e.results import assert_refused, summary
from tests.stored import imported_model, jobs

RELEASES = sorted(path for path in jobs.HERE.iterdir() if path.name[0].isdigit())
# CPUs round differently.
CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def releases_with(*names):
    """Parametrizes by release and name, for what each release could store."""
    stored = [
        (release, name) for release in RELEASES for name in names if (release / name).exists()
    ]
    ids = [f"{release.name}-{name}" for release, name in stored]
    return pytest.mark.parametrize(("release", "job"), stored, ids=ids)


every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
def podring(bin_dir, tmp_path, monkeypatch):
    """podring(*arguments) runs the program among the jobs' inputs."""
    jobs.write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PODRING_MAX_ISA", "portable")
    monkeypatch.setenv("PODRING_BIN_DIR", str(bin_dir))

    def run(*arguments, succeeds=True):
        command = [bin_dir / "podring", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0 or not succeeds, result.stderr
        return result

    return run


@releases_with(*jobs.RECIPES)
def test_a_model_predicts_as_it_did(podring, release, job):
    model = release / job / "output"
    expected = np.load(release / job / "predictions.npy")
    podring("predict", "--model", model, "--data", jobs.DATA[job], "--output", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), expected, **CLOSE)
    if jobs.DATA[job] in ("images", "rows.csv"):
        podring("predict", "--model", model, "--data", jobs.DATA[job], "--output", "y.csv")
        names = [jobs.CLASS_NAMES[best] for best in expected.argmax(1)]
        assert list(pd.read_csv("y.csv")["name"]) == names


@releases_with(*jobs.RECIPES)
def test_a_checkpoint_resumes_to_the_final_weights(podring, release, job, tmp_path):
    shutil.copytree(release / job / "checkpoints", "kept")
    podring("train", *jobs.train_flags(job), "--checkpoint-dir", "kept", "--output", "out")
    ours, theirs = tmp_path / "out", release / job / "output"
    assert summary(ours)["resumed_step"] == jobs.MID_JOB_STEP
    if (release.name, job) == ("0.1.0", "imported"):
        return  # Version 1 keyed its dropout masks in another way.
    assert summary(ours)["train_loss"] == pytest.approx(summary(theirs)["train_loss"], rel=1e-4)
    weights = [load_file(output / "model.safetensors") for output in (ours, theirs)]
    torch.testing.assert_close(*weights, **CLOSE)


@releases_with("table")
def test_an_optimizer_goes_on_as_a_longer_job_does(podring, release, job, tmp_path):
    shutil.copytree(release / job / "checkpoints", "kept")
    flags = [flag for flag in jobs.train_flags(job) if not flag.startswith("--epochs")]
    podring("train", *flags, "--epochs=4", "--checkpoint-dir=kept", "--output=whole")
    stored = release / job / "output"
    podring(
        "train", "--data", jobs.DATA[job], "--continue-from", stored, "--epochs=1", "--output=on"
    )
    weights = [load_file(tmp_path / output / "model.safetensors") for output in ("on", "whole")]
    torch.testing.assert_close(*weights, **CLOSE)


@releases_with("keras")
@pytest.mark.usefixtures("podring")
def test_a_keras_model_predicts_and_goes_on_as_it_did(release, job, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    import keras

    file = release / job / "model.keras"
    init_context("local", num_nodes=2, cores=1)
    try:
        estimator = Estimator.from_keras(keras.saving.load_model(file))
        estimator.load(file)
        before = estimator.predict(jobs.FLOATS[0])
        estimator.fit(jobs.FLOATS, batch_size=4)
        after = estimator.predict(jobs.FLOATS[0])
    finally:
        stop_context()
    np.testing.assert_allclose([before, after], np.load(release / job / "predictions.npy"), **CLOSE)


@every_release
def test_a_checkpoint_still_tells_other_data(podring, release, tmp_path):
    shutil.copytree(release / "zoo/checkpoints", "kept")
    (tmp_path / "images/cat/00.png").rename("images/dog/00.png")
    result = podring("train", *jobs.train_flags("zoo"), "--checkpoint-dir", "kept", succeeds=False)
    assert_refused(result, "the data's")


@every_release
@pytest.mark.parametrize("folder", jobs.FORMATS.values())
def test_a_prepared_dataset_has_its_samples_and_classes(podring, release, folder):
    data = release / "prepared" / folder
    podring("data", "prepare", "--input", data, "--output", "copy", "--format", "csv")
    parts = [np.loadtxt(f"copy/csv/train/part-0000{index}", delimiter=",") for index in (0, 1)]
    expected = np.column_stack([jobs.LABELS, jobs.PIXELS.reshape(len(jobs.LABELS), -1)])
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    facts = podring("data", "inspect", data).stdout
    assert all(fact in facts for fact in ("1x16x16", "class 0 cat", "class 1 dog"))


@every_release
@pytest.mark.parametrize(
    ("saved", "predicted"),
    [("estimator/estimator.pt", "estimator"), ("imported/output", "imported")],
)
@pytest.mark.usefixtures("podring")
def test_an_estimator_loads_and_predicts_as_it_did(release, saved, predicted):
    init_context("local", num_nodes=1, cores=1)
    try:
        estimator = Estimator.from_torch(model=imported_model.Net())
        estimator.load(release / saved)
        predictions = estimator.predict("images")
    finally:
        stop_context()
    np.testing.assert_allclose(
        predictions, np.load(release / predicted / "predictions.npy"), **CLOSE
    )
