"""A fit that fails or is interrupted loses no training."""

import copy
import os
import signal
import subprocess
import sys

import pytest
import torch
from torch import nn

from podring import DivergenceError, Estimator, PodringError, init_context
from podring._context import current_context
from podring.callbacks import Callback
from tests.e2e.results import summary
from tests.python.example import script_variables
from tests.python.live import assert_same, driver


@pytest.fixture
def estimator(_context, tmp_path):
    torch.manual_seed(0)
    init_context("local", num_nodes=1, cores=1)
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    return Estimator.from_torch(
        model=model, optimizer=optimizer, loss=nn.MSELoss(), model_dir=tmp_path
    )


def test_a_late_overflow_leaves_the_weights_before_it(estimator, tmp_path):
    x, y = torch.randn(40, 3), torch.randn(40, 1)
    y[36:] = 1e30
    expected = copy.deepcopy(estimator.get_model())
    optimizer = torch.optim.SGD(expected.parameters(), lr=0.01)
    for samples, targets in zip(x[:36].split(4), y[:36].split(4), strict=True):
        optimizer.zero_grad()
        nn.functional.mse_loss(expected(samples), targets).backward()
        optimizer.step()

    with pytest.raises(DivergenceError, match="at step 10") as caught:
        estimator.fit((x, y), batch_size=4, shuffle=False)
    assert "after step 9" in caught.value.__notes__[0]
    torch.testing.assert_close(estimator.get_model().state_dict(), expected.state_dict())
    assert estimator.fit((x[:36], y[:36]), batch_size=4)[0]["epoch"] == 2


DYING_SCRIPT = """
import torch, podring

y = torch.zeros(40, 1)
y[36:] = 1e30
model, loss = torch.nn.Linear(3, 1), torch.nn.MSELoss()
estimator = podring.Estimator.from_torch(model=model, loss=loss, model_dir="out")
estimator.fit((torch.ones(40, 3), y), batch_size=4, shuffle=False)
"""


def test_a_script_that_dies_of_a_fit_leaves_its_training(estimator, bin_dir, tmp_path):
    variables = os.environ | script_variables(bin_dir)
    command = [sys.executable, "-c", DYING_SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    (kept,) = tmp_path.glob("out/*/saved.pt")
    assert result.returncode == 1
    assert f"{kept.parent.name}/saved.pt; to go on" in result.stderr
    estimator.load(kept)
    assert estimator.get_state_dict()["steps"] == 9


def test_ctrl_c_leaves_the_bytes_of_a_whole_step(estimator, monkeypatch):
    write = sys.stderr.write

    def interrupt_in_the_second_epoch(text):
        if "epoch 2/" in text:
            patch.undo()
            os.kill(os.getpid(), signal.SIGINT)
        return write(text)

    twin = copy.deepcopy(estimator.get_model())
    data = torch.randn(4000, 3), torch.randn(4000, 1)
    with monkeypatch.context() as patch:
        patch.setattr(sys.stderr, "write", interrupt_in_the_second_epoch)
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(data, epochs=10**5, batch_size=4)
    steps = estimator.get_state_dict()["steps"]
    assert steps > 1000

    optimizer = torch.optim.SGD(twin.parameters(), lr=0.01)
    uninterrupted = Estimator.from_torch(model=twin, optimizer=optimizer, loss=nn.MSELoss())
    uninterrupted.fit(data, epochs=10**5, batch_size=4, max_steps=steps)
    assert_same(estimator.get_model(), twin)


def test_a_killed_driver_leaves_its_checkpoint(estimator, tmp_path, monkeypatch):
    write, session = sys.stderr.write, current_context().session

    def kill_once_it_has_saved(text):
        if "epoch " in text and any(session.folder.glob("*/step-*.checkpoint")):
            patch.undo()
            driver().kill()
        return write(text)

    data = torch.randn(4000, 3), torch.randn(4000, 1)
    with monkeypatch.context() as patch:
        patch.setattr(sys.stderr, "write", kill_once_it_has_saved)
        with pytest.raises(PodringError, match="killed by signal 9") as caught:
            estimator.fit(data, epochs=10**5, batch_size=4, checkpoint_every=100)
    (kept,) = tmp_path.iterdir()
    assert f"checkpoint_dir={str(kept)!r}" in caught.value.__notes__[0]
    steps = max(int(file.name.split("-")[1]) for file in kept.glob("step-*"))
    estimator.fit(data, epochs=10**5, max_steps=steps + 1, batch_size=4, checkpoint_dir=kept)
    assert summary(tmp_path)["resumed_step"] == steps


def test_counts_and_schedulers_stay_with_the_weights_if_later_ones_are_lost():
    class Killing(Callback):
        reads_weights = False

        def on_epoch_end(self, epoch, logs):
            if epoch == 2:
                driver().kill()

    model = nn.Linear(3, 1)
    before, optimizer = copy.deepcopy(model), torch.optim.SGD(model.parameters(), lr=0.01)
    estimator = Estimator.from_torch(
        model=model,
        optimizer=optimizer,
        loss=nn.MSELoss(),
        scheduler_creator=lambda of, _: torch.optim.lr_scheduler.StepLR(of, 1, 0.5),
    )
    data = torch.randn(40, 3), torch.randn(40, 1)
    with pytest.raises(PodringError, match="killed by signal 9"):
        estimator.fit(data, epochs=3, callbacks=[Killing()])
    assert_same(model, before)
    assert [(one["epoch"], one["lr"]) for one in estimator.fit(data, 2)] == [(1, 0.01), (2, 0.005)]
