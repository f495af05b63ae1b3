"""A fit that fails or is interrupted loses no training."""

import copy
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

from podring import Estimator, PodringError, init_context
from tests.e2e.results import summary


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

    with pytest.raises(PodringError, match="at step 10") as caught:
        estimator.fit((x, y), batch_size=4, shuffle=False)
    (kept,) = tmp_path.iterdir()
    assert str(caught.value).endswith(f"the weights of step 9 are in {kept}")
    estimator.load(kept)
    torch.testing.assert_close(estimator.get_model().state_dict(), expected.state_dict())


def test_ctrl_c_leaves_the_weights_so_far(estimator, tmp_path, monkeypatch):
    write = sys.stderr.write

    def interrupt_in_the_second_epoch(text):
        if "epoch 2/" in text:
            os.kill(os.getpid(), signal.SIGINT)
        return write(text)

    monkeypatch.setattr(sys.stderr, "write", interrupt_in_the_second_epoch)
    x = torch.randn(4000, 3)
    before = nn.functional.mse_loss(estimator.get_model()(x), x[:, :1])
    with pytest.raises(KeyboardInterrupt) as caught:
        estimator.fit((x, x[:, :1]), epochs=10**5, batch_size=4)
    (kept,) = tmp_path.iterdir()
    assert str(kept) in caught.value.__notes__[0]
    estimator.load(kept)
    assert nn.functional.mse_loss(estimator.get_model()(x), x[:, :1]) < before / 100


def test_a_killed_driver_leaves_its_checkpoint(estimator, tmp_path, monkeypatch):
    write = sys.stderr.write

    def kill_once_it_has_saved(text):
        for child in psutil.Process().children() if "epoch " in text else ():
            outputs = [word[9:] for word in child.cmdline() if word.startswith("--output=")]
            if outputs and any(Path(outputs[0]).glob("unfinished/step-*.checkpoint")):
                child.kill()
                patch.undo()
                break
        return write(text)

    data = torch.randn(4000, 3), torch.randn(4000, 1)
    with monkeypatch.context() as patch:
        patch.setattr(sys.stderr, "write", kill_once_it_has_saved)
        with pytest.raises(PodringError) as caught:
            estimator.fit(data, epochs=10**5, batch_size=4, checkpoint_every=100)
    (kept,) = tmp_path.iterdir()
    assert f"checkpoint_dir={str(kept)!r}" in caught.value.__notes__[0]
    steps = max(int(file.name.split("-")[1]) for file in kept.glob("step-*"))
    estimator.fit(data, epochs=10**5, max_steps=steps + 1, batch_size=4, checkpoint_dir=kept)
    assert summary(tmp_path)["resumed_step"] == steps
