"""Jobs on tables of series, from the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.e2e.results import assert_refused, summary, weights_hash

LAST_ROWS = Path(__file__).with_name("last_rows_model.py")
WINDOWS = ("--time-column", "time", "--window", 4, "--horizon", 3)
QUICK = (*WINDOWS, "--max-steps", 1, "--num-executors", 1)


def test_a_model_of_your_own_gets_the_stored_windows(podring, dice):
    times = np.delete(np.arange(60), [20, 21])
    parts = [pd.DataFrame({"shop": shop, "time": times}) for shop in (10, 9)]
    table = pd.concat([*parts, pd.DataFrame({"shop": [3], "time": [0]})], ignore_index=True)
    table["note"] = "text"
    table[["a", "b", "c"]] = dice.integers(0, 256, (len(table), 3))
    table.sample(frac=1, random_state=0).to_csv("table.csv", index=False)
    model = ("--model", LAST_ROWS, "--config", "horizon=3", "--config", "labels=[2,0]")
    data = ("--data", "table.csv", *WINDOWS, "--series-column", "shop", "--label-column", "c,a")
    podring("import", *model, *data, "--output", "model.podring")
    job = ("--model", "model.podring", "--data", "table.csv")
    log = podring("train", *job, "--validation-split", 0.25, "--lr", 0, "--output", "out").stderr
    for note in ("2 gaps in time, the first from 19 to 22", "1 series without", "sorted", "'note'"):
        assert note in log
    assert "pixel" not in log

    def errors(first_row):
        """Of each window of each series, from that row on."""
        for shop in (9, 10):
            rows = table[table.shop == shop][first_row:]
            for start in range(len(rows) - 6):
                if rows.time.iloc[start + 6] - rows.time.iloc[start] == 6:
                    values = rows[["c", "a"]].to_numpy(float)[start : start + 7]
                    yield values[1:4] - values[4:]

    held_out = np.array(list(errors(58 - 15)))
    assert summary(Path("out"))["test_samples"] == len(held_out)
    assert summary(Path("out"))["validation_metrics"]["mse"] == pytest.approx((held_out**2).mean())
    podring("evaluate", "--model", "out", "--data", "table.csv", "--output", "scores.json")
    columns = json.loads(Path("scores.json").read_text())["columns"]
    expected = np.abs(list(errors(0))).mean(axis=(0, 1))
    assert [columns[name]["mae"] for name in "ca"] == pytest.approx(expected)

    table.rename(columns={"time": "t"}).iloc[:, ::-1].to_parquet("later.parquet")
    later = ("predict", "--model", "out", "--data", "later.parquet", "--time-column", "t")
    podring(*later, "--output", "next.parquet")
    podring(*later, "--output", "next.npy")
    last = table[table.time >= 57].sort_values(["shop", "time"])
    following = last.assign(t=last.time + 3)[["shop", "t", "c", "a"]]
    assert pd.read_parquet("next.parquet").to_dict("list") == following.to_dict("list")
    assert (np.load("next.npy") == last[["c", "a"]].to_numpy().reshape(2, 3, 2)).all()

    swapped = podring("train", *model, "--config", "swapped=true", *data, succeeds=False)
    assert_refused(swapped, "gives 2x3 values", "[batch, horizon, labels]")
    for flags, cause in (
        (("--window", 5), "made for --window 4"),
        (("--label-column", "b"), "the model forecasts 'c', 'a'"),
        (("--keep-columns", "note"), "--keep-columns applies only"),
    ):
        assert_refused(podring(*later, *flags, "--output", "no.csv", succeeds=False), cause)


def test_bytes_depend_on_neither_executors_nor_format_nor_row_order(podring, dice):
    table = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=200, freq="h")})
    table[["a", "b", "c"]] = dice.normal(50, 10, (200, 3)).round(2)
    table.to_csv("a.csv", index=False)
    table[::-1].set_index("time").to_parquet("b.parquet")
    job = {"time-column": "time", "window": 8, "horizon": 2, "label-column": ["c", "a"]}
    job |= {"replicas": 3, "epochs": 2, "validation-split": "last:0.2"}
    Path("job.yaml").write_text(json.dumps(job))
    for data, executors in (("a.csv", 1), ("b.parquet", 3)):
        flags = ("--data", data, "--num-executors", executors, "--output", executors)
        podring("train", "--job", "job.yaml", *flags)
    assert weights_hash(Path("1")) == weights_hash(Path("3"))
    assert summary(Path("1"))["test_metrics"] == summary(Path("3"))["test_metrics"]
    assert "8x3" in podring("explain", "--job", "job.yaml", "--data", "a.csv").stdout


def dates(freq, spelling, start="2024-03-11", **more):
    return list(pd.date_range(start, periods=43, freq=freq, **more).strftime(spelling))


ISO_DAY = "%Y-%m-%d"
CALENDARS = {
    "month ends": (dates("ME", "%d/%m/%Y"), dates("ME", ISO_DAY)),
    "months as digits": (dates("MS", "%Y%m"), dates("MS", ISO_DAY)),
    "business days": (dates("B", "%b %d, %Y"), dates("B", ISO_DAY)),
    "daylight saving": (
        dates("h", "%Y-%m-%dT%H:%M%z", "2024-10-26", tz="Europe/Oslo"),
        dates("h", "%Y-%m-%d %H:%M:%S+01:00", "2024-10-26", tz="Europe/Oslo"),
    ),
    "nanoseconds": ([str(1_700_000_000_000_000_001 + 10**6 * n) for n in range(43)],) * 2,
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_calendar_has_no_gaps_and_goes_on(podring, name):
    written, expected = CALENDARS[name]
    pd.DataFrame({"time": written[:40], "y": np.arange(40) % 5}).to_csv("t.csv", index=False)
    podring("train", "--data", "t.csv", "--test-data", "t.csv", *QUICK, "--output", "out")
    assert summary(Path("out"))["test_samples"] == 40 - 6
    podring("predict", "--model", "out", "--data", "t.csv", "--output", "next.csv")
    assert list(pd.read_csv("next.csv", dtype=str).time) == expected[40:]


HOURS = dates("h", "%Y-%m-%d %H:%M", "2024-10-26", tz="Europe/Oslo")
DAYS = dates("D", ISO_DAY)


@pytest.mark.parametrize(
    ("times", "flags", "causes"),
    [
        (DAYS + DAYS, (), ("several rows for the time 2024-03-11", "--series-column")),
        (HOURS, (), ("2024-10-27 02:00:00", "daylight saving")),
        (dates("MS", "%d/%m/%Y"), (), ("'01/04/2024'", "date_format")),
        ([*DAYS, "soon"], (), ("line 45", "'soon' is not a time")),
        ([*DAYS, ""], (), ("line 45", "has no time")),
        (DAYS[:6], (), ("take 7 rows", "at most 6", "lower --window")),
        (DAYS[:5] + DAYS[6:10], (), ("1 gap", "from 2024-03-15 to 2024-03-17")),
        (DAYS, ("--validation-split", 0.1), ("at most 4", "raise --validation-split")),
        (DAYS, ("--label-column", "time"), ("orders the rows",)),
        (DAYS, ("--series-column", "shop"), ("no column 'shop'",)),
        (DAYS, ("--normalize", "standard"), ("--normalize applies only",)),
        (DAYS, ("--target", "input"), ("the target of a window",)),
    ],
)
def test_bad_input_is_refused(podring, times, flags, causes):
    pd.DataFrame({"time": times, "y": np.arange(len(times)) % 5}).to_csv("t.csv", index=False)
    assert_refused(podring("train", "--data", "t.csv", *QUICK, *flags, succeeds=False), *causes)


def test_a_pandas_series_is_read_by_its_unnamed_index(podring):
    Path("parts").mkdir()
    pd.Series(np.arange(43) % 5, index=DAYS, name="load").to_csv("parts/part-0.csv")
    podring("train", "--data", "parts", *QUICK[2:], "--time-column", 1, "--output", "out")
    predict = ("predict", "--model", "out", "--data", "parts", "--overwrite", "--output")
    podring(*predict, "next.csv")
    assert Path("next.csv").read_text().startswith("1,load\n2024-04-23,")
    assert_refused(podring(*predict, "parts/part-0.csv", succeeds=False), "part-0.csv")


def test_a_flag_that_is_missing_is_named(podring):
    Path("t.csv").write_text("time,y\n1,2\n")
    assert_refused(podring("train", "--data", "t.csv", *WINDOWS[:4], succeeds=False), "--horizon")
    assert_refused(podring("train", "--data", "t.csv", "--model", "tcn", succeeds=False), "--time")


def test_any_table_can_hold_out_its_last_rows(podring, dice):
    table = pd.DataFrame({"x": dice.normal(size=100), "label": dice.normal(size=100)})
    table.to_csv("all.csv", index=False)
    table[80:].to_csv("last.csv", index=False)
    podring("train", "--data", "all.csv", "--validation-split", "last:0.2", "--output", "cut")
    podring("evaluate", "--model", "cut", "--data", "last.csv", "--output", "scores.json")
    scores = json.loads(Path("scores.json").read_text())["metrics"]
    assert scores == pytest.approx(summary(Path("cut"))["validation_metrics"])


@pytest.mark.parametrize(
    ("step", "zone"),
    [("MS", "Europe/Oslo"), ("D", "Europe/Oslo"), ("h", "Europe/Oslo"), ("MS", "+05:30")],
)
def test_a_forecast_keeps_parquets_time_zone_across_a_change_of_the_clock(podring, step, zone):
    end = {"MS": "2024-12-01", "D": "2024-10-29", "h": "2024-10-27 03:00"}[step]
    times = pd.date_range(end=end, periods=43, freq=step, tz=zone)
    pd.DataFrame({"time": times[:40], "y": np.arange(40) % 5}).to_parquet("t.parquet")
    podring("train", "--data", "t.parquet", *QUICK, "--output", "out")
    for file in ("next.csv", "next.parquet"):
        podring("predict", "--model", "out", "--data", "t.parquet", "--output", file)
    assert list(pd.read_csv("next.csv").time) == list(map(str, times[40:]))
    assert list(map(str, pd.read_parquet("next.parquet").time)) == list(map(str, times[40:]))


def test_a_forecast_begins_after_the_last_label(podring):
    table = pd.DataFrame({"time": DAYS, "y": np.arange(43.0) % 5, "price": np.arange(43) % 3})
    table[:40].to_csv("t.csv", index=False)
    table.assign(y=table.y[:40]).to_csv("planned.csv", index=False)
    podring("train", "--data", "t.csv", *QUICK, "--label-column", "y", "--output", "out")
    for name in ("t", "planned"):
        podring("predict", "--model", "out", "--data", f"{name}.csv", "--output", f"{name}.out.csv")
    assert list(pd.read_csv("planned.out.csv").time) == DAYS[40:]
    assert Path("planned.out.csv").read_text() == Path("t.out.csv").read_text()
