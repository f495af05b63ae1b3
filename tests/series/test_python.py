"""Windows in an estimator and in `data inspect`."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from podring import Estimator
from tests.e2e.datasets import inspected
from tests.series.last_rows_model import LastRows

WINDOWS = {"time_column": "day", "series_column": "shop", "window": 4, "horizon": 2}


@pytest.fixture
def table(dice):
    days = pd.date_range("2024-01-01", periods=12)
    shops = pd.concat([pd.DataFrame({"shop": shop, "day": days}) for shop in "ab"])
    return shops.assign(price=dice.normal(size=24), sold=dice.normal(size=24))


def test_inspect_counts_the_windows(podring, table):
    table.to_csv("sales.csv", index=False)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in WINDOWS.items()]
    figures = inspected(podring("data", "inspect", "sales.csv", *flags, "--label-column", "sold"))
    facts = [" ".join(figures[title]) for title in ("step", "shape", "labels", "samples")]
    assert facts == ["1 day", "4x2", "2x1", "14"]
    assert figures["sold"][0] == "label"
    assert float(figures["sold"][1]) == pytest.approx(table.sold.mean(), rel=1e-5)


def test_an_estimator_remembers_its_windows(podring, table):
    model = LastRows(horizon=2, labels=[1], swapped=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    estimator = Estimator.from_torch(model=model, optimizer=optimizer, loss=nn.MSELoss())
    (epoch,) = estimator.fit(table, label_cols=["sold"], **WINDOWS)

    sold = table.sold.to_numpy().reshape(2, 12)
    errors = [sold[:, at + 2 : at + 4] - sold[:, at + 4 : at + 6] for at in range(7)]
    assert epoch["train_loss"] == pytest.approx(np.square(errors).mean(), rel=1e-5)
    assert estimator.evaluate(table)["val_loss"] == pytest.approx(epoch["train_loss"], rel=1e-5)
    np.testing.assert_allclose(estimator.predict(table), sold[:, -2:, None], rtol=1e-6)
