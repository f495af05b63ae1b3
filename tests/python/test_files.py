"""What an estimator may replace, and what it remembers of its data."""

import numpy as np
import pytest
from torch import nn

from podring import Estimator, PodringError, init_context
from podring.metrics import Accuracy
from tests.e2e.results import snapshot
from tests.e2e.test_class_order import write_folders


@pytest.fixture(autouse=True)
def _one_executor(_context):
    init_context("local", num_nodes=1, cores=1)


def estimator(**options):
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 11))
    return Estimator.from_torch(model=model, metrics=Accuracy(), **options)


def test_save_replaces_only_its_own_kind_of_file_unasked(tmp_path):
    path = tmp_path / "x_train.npy"
    np.save(path, np.arange(3))
    with pytest.raises(PodringError, match="overwrite=True"):
        estimator().save(path)
    assert np.load(path).tolist() == [0, 1, 2]
    estimator().save(path, overwrite=True)
    latest, loaded = estimator(), estimator()
    loaded.load(latest.save(path))
    assert loaded.get_model()[1].weight.equal(latest.get_model()[1].weight)


def test_model_dir_keeps_the_output_of_another_job(tmp_path):
    data, run = write_folders(tmp_path / "d", range(11)), tmp_path / "run"
    estimator(model_dir=run).fit(data)
    before = snapshot(run)
    other = estimator(model_dir=run)
    with pytest.raises(PodringError, match="another job's output"):
        other.fit(data)
    assert snapshot(run) == before
    other.load(run)
    for owner in (other, estimator(model_dir=run, overwrite=True)):
        owner.fit(data)
        assert snapshot(run) != before
        before = snapshot(run)


def test_the_order_of_numbered_folders_is_asked_for_once_and_saved(tmp_path):
    data = write_folders(tmp_path / "d", range(11))
    trained, loaded = estimator(), estimator()
    with pytest.raises(PodringError, match="class-order text"):
        trained.evaluate(data)
    trained.fit(data, epochs=300, class_order="text")
    loaded.load(trained.save(tmp_path / "saved"))
    assert loaded.evaluate(data)["Accuracy"] == 1
