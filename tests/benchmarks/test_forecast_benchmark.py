"""The benchmark of forecasts runs, and standardizes each column's error."""

import numpy as np
import pandas as pd
import pytest


def test_errors_do_not_depend_on_units(benchmark, tmp_path):
    wave = np.sin(np.arange(200) / 3)
    table = pd.DataFrame({"date": range(200), "small": wave, "large": 1000 * wave})
    table.to_csv(tmp_path / "table.csv", index=False)
    sizes = ("--window", 8, "--horizon", 2, "--rows", 100, 40, 50)
    result = benchmark("benchmarks.forecast", tmp_path / "table.csv", *sizes, "--lr", 0)
    assert result.returncode == 0, result.stderr
    assert "49 test windows" in result.stdout
    # Untrained, tcn forecasts each window's mean.
    errors = [wave[row : row + 2] - wave[row - 8 : row].mean() for row in range(140, 189)]
    expected = np.square(errors).mean() / wave[:100].var()
    printed = [float(line.split("|")[2]) for line in result.stdout.splitlines()[-3:]]
    assert printed == pytest.approx([expected] * 3, abs=1e-3)
