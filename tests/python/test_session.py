"""A live session keeps what has not changed, notices what has, and leaves nothing behind."""

import gc
import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from torch import nn

from podring import Estimator, InputError, PodringError, init_context
from podring._context import current_context
from podring._session import Session
from tests.python.example import script_variables
from tests.python.live import assert_same, driver, executors, importers, is_running, wait_until


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0
        self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))

    def forward(self, x):
        return self.body(x) * self.scale


def new_estimator():
    torch.manual_seed(0)
    model = Scaled()
    adam = torch.optim.Adam(model.parameters(), 0.01)
    return Estimator.from_torch(model=model, optimizer=adam, loss=nn.CrossEntropyLoss())


@pytest.fixture
def data():
    x = torch.randn(50, 4, generator=torch.Generator().manual_seed(1))
    return x, (x[:, 0] > 0).long()


@pytest.fixture
def calls(monkeypatch):
    """The kinds of the calls to the driver."""
    kinds, call = [], Session.call

    def noting(self, kind, *arguments, **options):
        kinds.append(kind)
        return call(self, kind, *arguments, **options)

    monkeypatch.setattr(Session, "call", noting)
    return kinds


def assert_predicts_as_pytorch(estimator, x):
    expected = estimator.get_model().eval()(torch.as_tensor(x)).detach()
    np.testing.assert_allclose(estimator.predict(x), expected, atol=1e-5)


def test_later_calls_start_trace_and_store_nothing(data, calls):
    init_context("local", num_nodes=2, cores=1)
    estimator = new_estimator()
    for _ in range(2):
        calls.clear()
        before = executors()
        estimator.fit(data)
        estimator.evaluate(data)
        estimator.predict(data[0])
    assert calls == ["fit", "evaluate", "predict"]
    assert len(before) == 2
    assert executors() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda model, x: setattr(model, "scale", 3.0),
        lambda model, x: model.body.__setitem__(1, nn.Tanh()),
        lambda model, x: model.body[0].weight.data.mul_(2),
        lambda model, x: model.body[0].bias.detach().numpy().fill(1),
        lambda model, x: model.body.register_forward_hook(lambda _, inputs, output: -output),
        lambda model, x: x.fill(0.5),
    ],
    ids=["attribute", "layer", "weight", "weight through NumPy", "hook", "data"],
)
def test_a_change_in_place_is_noticed(data, change):
    estimator, x = new_estimator(), data[0].numpy()
    estimator.fit(data)
    before = estimator.predict(x)
    change(estimator.get_model(), x)
    assert_predicts_as_pytorch(estimator, x)
    assert not np.allclose(estimator.predict(x), before)


def test_a_file_is_read_again_only_once_it_has_changed(tmp_path):
    rows = np.random.default_rng(0).normal(size=(100_000, 4))
    table = pd.DataFrame(rows, columns=list("abcd")).assign(label=(rows[:, 0] > 0).astype(int))
    table.to_csv(file := tmp_path / "rows.csv", index=False)
    estimator = new_estimator()

    def share_read_in_a_fit():
        processes = [driver(), *executors()]
        before = sum(process.io_counters().read_chars for process in processes)
        assert estimator.fit(file, batch_size=10_000)[0]["num_samples"] == len(table)
        after = sum(process.io_counters().read_chars for process in processes)
        return (after - before) / file.stat().st_size

    share_read_in_a_fit()
    assert share_read_in_a_fit() < 0.5
    table = table[:90_000]
    table.to_csv(file, index=False)
    assert share_read_in_a_fit() >= 1


def test_errors_are_pythons_own_and_leave_the_session_usable(data, tmp_path):
    estimator = new_estimator()
    estimator.fit(data)
    before = executors()
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        estimator.fit(tmp_path / "absent")
    assert isinstance(caught.value, PodringError)
    with pytest.raises(ValueError, match="batch_size") as caught:
        estimator.fit(data, batch_size=-1)
    assert isinstance(caught.value, InputError)
    with pytest.raises(InputError, match="2 outputs, but data has 7 classes"):
        estimator.fit((data[0], data[1] + 5))
    assert estimator.fit(data)[0]["epoch"] == 2
    assert executors() == before


@pytest.mark.parametrize("victims", [1, 2])
def test_executors_that_die_while_idle_are_replaced(data, victims):
    init_context("local", num_nodes=2, cores=1)
    undisturbed, disturbed = new_estimator(), new_estimator()
    undisturbed.fit(data, epochs=2)
    disturbed.fit(data)
    killed = executors()[:victims]
    for executor in killed:
        executor.kill()
    wait_until(lambda: len(set(executors()) - set(killed)) == 2)
    disturbed.fit(data)
    assert_same(disturbed.get_model(), undisturbed.get_model())


def test_one_importer_serves_all_models_and_is_replaced_if_it_dies(data):
    assert_predicts_as_pytorch(new_estimator(), data[0])
    (importer,) = importers()
    assert_predicts_as_pytorch(Estimator.from_torch(model=nn.Linear(4, 3)), data[0])
    assert importers() == [importer]
    importer.kill()
    wait_until(lambda: not is_running(importer))
    assert_predicts_as_pytorch(Estimator.from_torch(model=nn.Linear(4, 5)), data[0])


def test_an_idle_session_gives_its_executors_back_and_takes_new_ones(data):
    init_context("local", idle_timeout=0.3)
    estimator = new_estimator()
    estimator.fit(data)
    wait_until(lambda: not executors() and not importers())
    assert_predicts_as_pytorch(estimator, data[0])


WAITING_SCRIPT = """
import json, sys, numpy, torch, podring
from podring._context import current_context

podring.init_context("local", num_nodes=2, cores=1)
estimator = podring.Estimator.from_torch(model=torch.nn.Linear(3, 2))
data = numpy.ones((4000, 3), "float32"), numpy.arange(4000) % 2
estimator.fit(data)
print(json.dumps(str(current_context().session.folder)), flush=True)
estimator.fit(data, epochs=10**6) if sys.argv[1] == "training" else sys.stdin.read()
"""


@pytest.mark.parametrize("state", ["idle", "training"])
def test_a_killed_python_leaves_nothing(bin_dir, state):
    with subprocess.Popen(
        [sys.executable, "-c", WAITING_SCRIPT, state],
        env=os.environ | script_variables(bin_dir),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as python:
        folder = Path(json.loads(python.stdout.readline()))
        children = psutil.Process(python.pid).children(recursive=True)
        mode = stat.S_IMODE(folder.stat().st_mode)
        python.kill()
    assert (len(children), mode) == (4, 0o700)
    wait_until(lambda: not any(map(is_running, children)))
    assert not folder.exists()


def test_a_thousand_calls_leave_memory_descriptors_and_files_flat(data):
    init_context("local", verbose=False)
    estimator, generator = new_estimator(), torch.Generator().manual_seed(2)

    def call(times):
        for _ in range(times // 4):
            estimator.fit(data)
            estimator.evaluate(data)
            estimator.predict(data[0])
            estimator.predict(torch.randn(50, 4, generator=generator))
        gc.collect()
        processes = [psutil.Process(), driver(), *executors()]
        files = sum(1 for _ in current_context().session.folder.rglob("*"))
        return np.array([(p.memory_info().rss >> 20, p.num_fds(), files) for p in processes])

    warm = call(100)
    megabytes, descriptors, files = (call(1000) - warm).max(axis=0)
    assert megabytes <= 4
    assert descriptors <= 2  # Those that a call has just let go of.
    assert files <= 2
