"""The guide in docs/forecasting.md runs as it is written."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from tests.watch.browser import Page

WEEK = np.array([-20, -10, 0, 0, 10, 40, -20])


def sales(days, dice):
    shops = [
        pd.DataFrame({"shop": shop, "day": days, "sold": level + WEEK[days.weekday]})
        for shop, level in (("oslo", 130), ("bergen", 60))
    ]
    table = pd.concat(shops)
    return table.assign(price=dice.choice([3.99, 4.49, np.nan], len(table), p=[0.6, 0.35, 0.05]))


def test_from_a_table_to_a_served_forecast(podring, dice, pytestconfig):
    sales(pd.date_range("2023-01-01", "2024-08-31"), dice).to_csv("sales.csv", index=False)
    sales(pd.date_range("2024-09-01", "2024-12-31"), dice).to_csv("later.csv", index=False)
    guide = (pytestconfig.rootpath / "docs/forecasting.md").read_text()
    served = {}
    for language, text in re.findall(r"```(\w*)\n(.*?)```", guide, re.DOTALL):
        if language == "sh":
            podring(*shlex.split(text.replace("\\\n", ""))[1:])
        elif language == "python":
            exec(text, served)

    forecast = pd.read_csv("forecast.csv", parse_dates=["day"])
    truth = sales(pd.date_range("2025-01-01", periods=7), dice).sort_values(["shop", "day"])
    assert list(forecast) == ["shop", "day", "sold"]
    assert (forecast[["shop", "day"]].to_numpy() == truth[["shop", "day"]].to_numpy()).all()
    np.testing.assert_allclose(forecast.sold, truth.sold, atol=1)
    np.testing.assert_allclose(served["forecast"][0, :, 0], forecast.sold[:7], rtol=1e-5)
    assert json.loads(Path("scores.json").read_text())["columns"]["sold"]["mae"] < 1
    page = Page(Path("runs/sales/report.html").resolve().as_uri())
    assert {"sold of bergen", "sold of oslo", "truth", "forecast"} <= set(page.texts["forecasts"])
    assert page.tags["forecasts"].count("canvas") == 6
