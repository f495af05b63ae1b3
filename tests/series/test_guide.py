"""The guide in docs/forecasting.md runs as it is written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from examples.playground import sales, write_sales
from tests.manual.guide import follow, read
from tests.watch.browser import Page


def test_from_a_table_to_a_served_forecast(podring, dice):
    write_sales(dice)
    served = follow(read("docs/forecasting.md"), podring)

    forecast = pd.read_csv("forecast.csv", parse_dates=["day"])
    truth = sales(dice, "2025-01-01", "2025-01-07").sort_values(["shop", "day"])
    assert list(forecast) == ["shop", "day", "sold"]
    assert (forecast[["shop", "day"]].to_numpy() == truth[["shop", "day"]].to_numpy()).all()
    np.testing.assert_allclose(forecast.sold, truth.sold, atol=1)
    np.testing.assert_allclose(served["forecast"][0, :, 0], forecast.sold[:7], rtol=1e-5)
    assert json.loads(Path("errors.json").read_text())["columns"]["sold"]["mae"] < 1
    page = Page(Path("runs/sales/report.html").resolve().as_uri())
    assert {"sold of bergen", "sold of oslo", "truth", "forecast"} <= set(page.texts["forecasts"])
    assert page.tags["forecasts"].count("canvas") == 6
