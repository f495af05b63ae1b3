"""What a fit shows in a notebook, in a terminal and in a log."""

import re
import sys
import types
import urllib.request

import psutil
import pytest
import torch
from torch import nn

from podring import Estimator, init_context
from tests.python.live import driver

BAR = re.compile(r"epoch \d/\d +\d+%\|")


@pytest.fixture
def shown(monkeypatch):
    """Stands in for a kernel, and lists the HTML that it was given."""
    cells = []
    display = types.SimpleNamespace(HTML=str, display=cells.append)
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(sys.modules, "IPython.display", display)
    return cells


def fit_twice(**options):
    init_context("local", num_nodes=1, cores=1, **options)
    torch.manual_seed(0)
    data = torch.randn(64, 3), torch.randn(64, 1)
    estimator = Estimator.from_torch(model=nn.Linear(3, 1), loss=nn.MSELoss())
    for _ in range(2):
        estimator.fit(data, epochs=2, batch_size=8, validation_data=data)


def listening():
    return {one.laddr for one in driver().net_connections() if one.status == psutil.CONN_LISTEN}


def test_a_notebook_gets_a_bar_and_a_line_for_each_epoch(shown, capsys):
    fit_twice()
    text = capsys.readouterr().err
    assert BAR.search(text)
    lines = re.findall(r"podring: epoch (\d/\d)  step \d+/16  loss .* val_loss", text)
    assert lines == ["1/2", "2/2", "3/4", "4/4"]


def test_a_notebook_gets_one_link_that_works_between_fits(shown):
    fit_twice()
    (link,) = shown
    url = re.fullmatch(r'<a href="(http://127\.0\.0\.1:.*?)".*</a>', link)[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as page:
        assert page.headers.get_content_type() == "text/html"


def test_the_page_can_be_turned_off(shown, capsys):
    fit_twice()
    with_page = len(listening())
    shown.clear()
    fit_twice(ui=False)
    assert len(listening()) == with_page - 1
    assert not shown
    assert "page" not in capsys.readouterr().err


def test_a_quiet_session_shows_nothing(shown, capfd):
    fit_twice(verbose=False)
    assert not shown
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_outside_a_notebook_only_a_terminal_gets_a_bar(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    fit_twice()
    text = capsys.readouterr().err
    assert bool(BAR.search(text)) == ("\r" in text) == is_terminal
    assert text.count("the job's page is at http://127.0.0.1:") == 1
