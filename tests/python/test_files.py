"""What an estimator may replace, and what it remembers of its data."""

import numpy as np
import pytest
import torch
from torch import nn

from podring import Estimator, PodringError, init_context
from podring.dllib.utils.file_utils import is_local_path
from podring.metrics import Accuracy
from podring.orca.data.file import get_remote_dir_to_local, put_local_file_to_remote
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
    with pytest.raises(PodringError, match="class_order='text'"):
        trained.evaluate(data)
    trained.fit(data, epochs=300, class_order="text")
    loaded.load(trained.save(tmp_path / "saved"))
    assert loaded.evaluate(data)["Accuracy"] == 1


def encoder():
    model = nn.Sequential(nn.utils.spectral_norm(nn.Linear(np.int64(4), 2)))
    model.activation = torch.relu
    return Estimator.from_torch(model=model)


def test_an_entire_module_is_saved_replaced_and_loaded(tmp_path):
    path, latest, loaded = tmp_path / "model.pt", encoder(), encoder()
    encoder().save(path, entire=True)
    latest.save(path, entire=True)
    loaded.load(path)
    expected = latest.get_state_dict()["models"][0]
    torch.testing.assert_close(loaded.get_model().state_dict(), expected)
    torch.testing.assert_close(torch.load(path, weights_only=False).state_dict(), expected)

    latest.get_model().activation = lambda x: x
    with pytest.raises(PodringError, match="without entire=True"):
        latest.save(path, entire=True)
    loaded.load(path)
    torch.save(loaded.get_model(), path)
    with pytest.raises(PodringError, match="overwrite=True"):
        loaded.save(path, entire=True)


def test_orcas_copies_take_its_arguments(tmp_path):
    (tmp_path / "remote").mkdir()
    (tmp_path / "config.json").write_text("{}")
    put_local_file_to_remote(str(tmp_path / "config.json"), f"file://{tmp_path}/remote", 0o600)
    get_remote_dir_to_local(remote_dir=str(tmp_path / "remote"), local_dir=str(tmp_path / "here"))
    copy = tmp_path / "here/config.json"
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == ("{}", 0o600)
    paths = ("ml-1m", "/data/a", "FILE:///data/a", "hdfs://host/a", "s3://bucket/a")
    assert [is_local_path(path) for path in paths] == [True, True, True, False, False]
