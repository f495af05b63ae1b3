"""The MLflow callback, against a real tracking server on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

import mlflow
import pytest
import torch
from torch import nn

from podring import Estimator, init_context
from podring.callbacks import Callback, MLflow

STEPS = 4


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{folder}/runs.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        deadline = time.monotonic() + 120
        while not is_listening(port):
            assert server.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        mlflow.set_tracking_uri(f"http://127.0.0.1:{port}")
        yield mlflow.MlflowClient()
    finally:
        mlflow.set_tracking_uri(None)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


@pytest.fixture(autouse=True)
def _session(_context):
    init_context("local", num_nodes=1, cores=1, ui=False)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def new_estimator():
    torch.manual_seed(0)
    model = nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    return Estimator.from_torch(model=model, optimizer=optimizer, loss=nn.CrossEntropyLoss())


def fit(estimator, *callbacks, epochs=3, **options):
    x = torch.randn(8 * STEPS, 3, generator=torch.Generator().manual_seed(0))
    data = x, (x[:, 0] > 0).long()
    return estimator.fit(data, epochs, 8, validation_data=data, callbacks=callbacks, **options)


def history(client, run_id, name):
    return sorted((point.step, point.value) for point in client.get_metric_history(run_id, name))


class AfterEpochs(Callback):
    def __init__(self, action):
        self.action = action

    def on_epoch_end(self, epoch, logs):
        self.action(epoch)


def failing_in_epoch_two(error):
    def action(epoch):
        if epoch == 2:
            raise error

    return AfterEpochs(action)


def test_the_server_shows_a_run_while_it_trains(client):
    tracking, seen = MLflow(run_name="live", every_steps=2), []
    watching = AfterEpochs(lambda _: seen.append(client.get_run(tracking.run_id)))
    figures = fit(new_estimator(), tracking, watching)

    assert [run.info.status for run in seen] == ["RUNNING"] * 3
    for name in ("train_loss", "val_loss", "val_accuracy", "lr"):
        assert [run.data.metrics[name] for run in seen] == [epoch[name] for epoch in figures]
    run = client.get_run(tracking.run_id)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "live")
    assert run.data.params.items() >= {"batch_size": "8", "epochs": "3", "lr": "0.05"}.items()
    steps, losses = zip(*history(client, tracking.run_id, "step_train_loss"), strict=True)
    assert steps == (2, 4, 6, 8, 10, 12)
    assert sum(losses[:2]) / 2 == pytest.approx(figures[0]["train_loss"])
    assert mlflow.active_run() is None


def test_fits_share_the_users_own_run(client):
    estimator = new_estimator()
    with mlflow.start_run() as run:
        figures = fit(estimator, MLflow(), epochs=1) + fit(estimator, MLflow(), epochs=2)
        assert client.get_run(run.info.run_id).info.status == "RUNNING"
    expected = [(epoch["epoch"], epoch["val_loss"]) for epoch in figures]
    assert history(client, run.info.run_id, "val_loss") == expected


@pytest.mark.parametrize(
    ("error", "status"), [(ZeroDivisionError, "FAILED"), (KeyboardInterrupt, "KILLED")]
)
def test_a_fit_that_fails_ends_its_run(client, error, status):
    with pytest.raises(error):
        fit(new_estimator(), tracking := MLflow(), failing_in_epoch_two(error))
    assert client.get_run(tracking.run_id).info.status == status


def test_a_fit_that_resumes_goes_on_in_its_run(client, tmp_path):
    saving = {"checkpoint_dir": str(tmp_path), "checkpoint_every": STEPS + 1}
    with pytest.raises(KeyboardInterrupt):
        fit(new_estimator(), first := MLflow(), failing_in_epoch_two(KeyboardInterrupt), **saving)
    fit(new_estimator(), second := MLflow(), **saving)
    assert second.run_id == first.run_id
    assert client.get_run(first.run_id).info.status == "FINISHED"
    assert {step for step, _ in history(client, first.run_id, "val_loss")} == {1, 2, 3}
