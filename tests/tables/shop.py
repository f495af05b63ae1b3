"""A made-up table of orders, with every kind of column."""

import numpy as np
import pandas as pd

CITIES = ["Oslo", "São Paulo", "Lima, Peru", 'the "old" town', "two\nlines", "東京"]
SHORT = ("--label-column", "bought", "--epochs", 2)


def orders(rows=1200, seed=0):
    """Whether an order is bought depends on its city, its price and its weekday."""
    dice = np.random.default_rng(seed)
    city = dice.integers(0, len(CITIES), rows)
    price = np.exp(dice.normal(3, 2, rows)).round(2)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(dice.integers(0, 365, rows), "D")
    odds = 3 * (city % 2) - np.log(price + 0.01) + 3 * (day.weekday > 4) + dice.normal(size=rows)
    return pd.DataFrame(
        {
            "city": np.array(CITIES)[city],
            "price": price,
            "age": np.where(dice.random(rows) < 0.2, np.nan, dice.integers(18, 80, rows)),
            "member": dice.random(rows) < 0.5,
            "day": day,
            "bought": np.where(odds > -0.5, "yes", "no"),
        }
    )
