"""Tables as users save them, from the file to predictions and ONNX."""

import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import yaml
from safetensors.torch import load_file
from sklearn.metrics import r2_score
from torch import nn

from podring import Estimator, PodringError
from tests.e2e.results import assert_refused, summary, weights_hash
from tests.tables import city_model
from tests.tables.shop import SHORT, orders


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    path = tmp_path_factory.mktemp("shop") / "orders.csv"
    orders().to_csv(path, index=False)
    return train("--data", path, *SHORT)


def predictions(podring, model, data, *flags):
    podring("predict", "--model", model, "--data", data, "--output", "p.npy", "--overwrite", *flags)
    return np.load("p.npy")


def schema(*columns):
    Path("schema.yaml").write_text(yaml.safe_dump({"columns": list(columns)}))
    return "--schema", "schema.yaml"


def with_decimals(frame):
    prices = [decimal.Decimal(f"{price:.2f}") for price in frame.price]
    frame.assign(price=prices, day=frame.day.dt.date).to_parquet("t", row_group_size=100)


def with_a_title(frame):
    Path("t").write_text("Orders of 2024\n\n" + frame.to_csv(index=False) + ",,,,,\n\n")


SAVED = {
    "parquet": lambda frame: frame.to_parquet("t"),
    "dictionaries": lambda frame: frame.astype({"city": "category"}).to_parquet("t"),
    "decimals": with_decimals,
    "title": with_a_title,
    "tabs": lambda frame: frame.to_csv("t", sep="\t", index=False, na_rep="NA"),
    "gzip": lambda frame: frame.to_csv("t", index=False, compression="gzip"),
    "index": lambda frame: frame.to_csv("t"),
    "german": lambda frame: frame.to_csv(
        "t", sep=";", decimal=",", index=False, date_format="%d.%m.%Y", encoding="utf-8-sig"
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_to_save_a_table_gives_the_same_model(podring, trained, way):
    SAVED[way](orders())
    name = Path("t").rename("t.parquet" if Path("t").read_bytes()[:4] == b"PAR1" else "t.csv")
    podring("train", "--data", name, *SHORT, "--output", "m")
    assert weights_hash(Path("m")) == weights_hash(trained)


def test_later_data_is_read_by_name_and_unseen_values_share_a_row(podring, trained):
    frame = orders(50, seed=1)
    frame.to_csv("a.csv", index=False)
    frame[frame.columns[::-1]].assign(note="new").drop(columns="bought").to_parquet("b.parquet")
    expected = predictions(podring, trained, "a.csv")
    np.testing.assert_array_equal(predictions(podring, trained, "b.parquet"), expected)
    frame.assign(city="Atlantis").to_csv("a.csv", index=False)
    frame.assign(city=None).to_csv("b.csv", index=False)
    unseen = predictions(podring, trained, "a.csv")
    np.testing.assert_array_equal(predictions(podring, trained, "b.csv"), unseen)
    assert np.abs(unseen - expected).max() > 0.1


def test_an_unknown_label_is_named_and_a_schema_maps_it(podring, trained):
    frame = orders(200, seed=1)
    frame.assign(bought=frame.bought + ".").to_csv("a.csv", index=False)
    use = ("evaluate", "--model", trained, "--data", "a.csv")
    result = podring(*use, succeeds=False)
    assert result.returncode == 2
    assert f"'{frame.bought[0]}.'" in result.stderr
    podring(*use, *schema({"name": "bought", "map": {"yes.": "yes", "no.": "no"}}), "--output", "r")
    assert json.loads(Path("r").read_text())["metrics"]["auc"] > 0.9


def test_the_schema_that_inspect_writes_changes_nothing(podring, trained):
    orders().to_csv("a.csv", index=False)
    data = ("--data", "a.csv", *SHORT[:2])
    podring("data", "inspect", *data, "--write-schema", "s.yaml")
    types = [column["type"] for column in yaml.safe_load(Path("s.yaml").read_text())["columns"]]
    assert types == ["category", "number", "number", "number", "date", "category"]
    podring("train", "--data", "a.csv", "--schema", "s.yaml", *SHORT[2:], "--output", "m")
    assert weights_hash(Path("m")) == weights_hash(trained)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"name": "town"}, "'town'"),
        ({"name": "city", "typ": "number"}, "'typ'"),
        ({"name": "city", "type": "number"}, "'city'"),
        ({"name": "city", "min_count": 0}, "whole number"),
        ({"name": "price", "type": "number", "hash_buckets": 8}, "category"),
    ],
)
def test_a_wrong_schema_is_refused(podring, column, cause):
    orders().to_csv("a.csv", index=False)
    result = podring("train", "--data", "a.csv", *SHORT, *schema(column), succeeds=False)
    assert_refused(result, cause)


def test_dates_that_could_be_read_two_ways_need_a_format(podring):
    days = [f"{1 + i % 12:02}/{1 + i // 12 % 12:02}/2024" for i in range(1200)]
    orders().assign(day=days).to_csv("a.csv", index=False)
    command = ("train", "--data", "a.csv", *SHORT)
    assert_refused(podring(*command, succeeds=False), "'day'", "date_format")
    podring(*command, *schema({"name": "day", "date_format": "%d/%m/%Y"}))


def test_hive_partitions_are_columns(podring):
    frame = orders().sort_values("member", kind="stable").astype({"member": int})
    for member, part in frame.groupby("member"):
        Path(f"parts/member={member}").mkdir(parents=True)
        part.drop(columns="member").to_parquet(f"parts/member={member}/0.parquet", index=False)
    frame[[*frame.columns.drop("member"), "member"]].to_parquet("flat.parquet", index=False)
    for name in ("parts", "flat.parquet"):
        podring("train", "--data", name, *SHORT, "--output", f"{name}-model")
    assert weights_hash(Path("parts-model")) == weights_hash(Path("flat.parquet-model"))


def test_a_large_table_gives_the_same_bytes_on_any_executors_held_or_streamed(podring, dice):
    rows = 1_000_000
    user = dice.integers(0, 5000, rows)
    vectors = pa.FixedSizeListArray.from_arrays(
        np.resize(dice.random(997, np.float32), rows * 120), 120
    )
    table = pa.table({"user": user, "taste": vectors, "label": user % 2})
    pq.write_table(table, "big.parquet", row_group_size=70_001)
    flags = ("train", "--data", "big.parquet", "--categorical", "user", "--max-steps", 300)
    flags += ("--replicas", 3)
    podring(*flags, "--num-executors", 1, "--output", "held")
    podring(*flags, "--num-executors", 3, "--executor-memory", "500m", "--output", "streamed")
    assert [summary(Path(name))["streamed"] for name in ("held", "streamed")] == [False, True]
    assert weights_hash(Path("held")) == weights_hash(Path("streamed"))


@pytest.mark.parametrize("format_name", ["parquet", "csv"])
def test_a_prepared_table_gives_the_same_model(podring, trained, format_name):
    orders().to_csv("a.csv", index=False)
    source = ("--input", "a.csv", *SHORT[:2])
    podring("data", "prepare", *source, "--format", format_name, "--output", "prepared")
    podring("train", "--data", "prepared", *SHORT, "--output", "m")
    assert weights_hash(Path("m")) == weights_hash(trained)


def test_regression_works_untuned_in_the_labels_own_units(podring, dice):
    frame = orders(3000).drop(columns="bought")
    frame["cost"] = 1e6 + 4e4 * np.log1p(frame.price) + 9e4 * (frame.city == "Oslo")
    frame["cost"] += dice.normal(0, 1e3, len(frame))
    frame[:2500].to_csv("a.csv", index=False)
    frame[2500:].to_csv("b.csv", index=False)
    podring("train", "--data", "a.csv", "--label-column", "cost", "--output", "m")
    assert summary(Path("m"))["spec"]["model"] == "tabular"
    assert r2_score(frame.cost[2500:], predictions(podring, "m", "b.csv")) > 0.98


def test_predict_keeps_columns_and_gives_probabilities(podring, trained):
    frame = orders(300, seed=1).assign(order=np.arange(300) + 2**60)
    frame.to_parquet("a.parquet")
    flags = ("--keep-columns", "order,city", "--probabilities", "--output", "p.parquet")
    podring("predict", "--model", trained, "--data", "a.parquet", *flags, "--num-executors", 2)
    result = pd.read_parquet("p.parquet")
    assert result[["order", "city"]].to_dict("list") == frame[["order", "city"]].to_dict("list")
    expected = torch.from_numpy(predictions(podring, trained, "a.parquet")).softmax(1)
    np.testing.assert_allclose(result[["probability_0", "probability_1"]], expected, atol=1e-6)
    assert list(result.name) == [["no", "yes"][number] for number in expected.argmax(1)]


def test_onnx_runtime_gives_the_same_from_raw_rows(podring, dice):
    def table(rows, seed):
        return orders(rows, seed).assign(
            shop=[f"shop {number}" for number in dice.integers(0, 300, rows)],
            user=dice.integers(0, 40 + 10 * seed, rows) * 10**12,
            seen=[list(dice.integers(0, 30, dice.integers(0, 7))) for _ in range(rows)],
        )

    table(1200, 0).to_parquet("a.parquet")
    frame = table(100, 1)
    frame.loc[:9, "city"] = "Atlantis"
    frame.to_parquet("b.parquet")
    rules = schema({"name": "shop", "hash_buckets": 64}, {"name": "user", "type": "category"})
    podring("train", "--data", "a.parquet", *SHORT, *rules, "--output", "m")
    podring("export", "--model", "m", "--raw-input", "--output", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    raw = {name: frame[[name]].to_numpy() for name in frame}
    raw["day"] = (frame[["day"]] - datetime.datetime(1970, 1, 1)).to_numpy() / np.timedelta64(
        1, "D"
    )
    raw["seen"] = np.array([ids + [-1] * (6 - len(ids)) for ids in frame.seen])
    types = {"float": np.float32, "double": np.float64, "int64": np.int64, "string": object}
    feed = {i.name: raw[i.name].astype(types[i.type[7:-1]]) for i in session.get_inputs()}
    assert feed.keys() == set(frame) - {"bought"}
    expected = predictions(podring, "m", "b.parquet")
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-4)


def test_model_creator_finds_the_sizes_of_the_vocabularies(podring):
    orders().to_csv("a.csv", index=False)
    rules = schema({"name": "city", "max_size": 4})
    podring(
        "train", "--model", city_model.__file__, "--data", "a.csv", *SHORT, *rules, "--output", "m"
    )
    assert load_file("m/model.safetensors")["cities.weight"].shape == (5, 4)


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table.from_pandas])
def test_python_takes_a_table_and_returns_one(podring, kind):
    estimator = Estimator.from_torch(
        model=city_model.Net(cities=7),
        optimizer=lambda model, config: torch.optim.Adam(model.parameters(), 0.05),
        loss=nn.CrossEntropyLoss(),
        metrics=["auc"],
    )
    data = kind(orders())
    estimator.fit(data, epochs=2, feature_cols=["city", "price"], label_cols=["bought"])
    columns = {"feature_cols": ["city", "price"]}
    assert estimator.evaluate(data, label_cols=["bought"], **columns)["auc"] > 0.8
    result = estimator.predict(data, keep_cols=["day"], probabilities=True, **columns)
    assert type(result) is type(data)
    assert list(np.array(result["day"])) == list(np.array(data["day"]))
    assert np.mean(np.array(result["name"]) == np.array(data["bought"])) > 0.7
    with pytest.raises(PodringError, match=r"feature_cols names 'City'.* columns are 'city'"):
        estimator.fit(data, feature_cols=["City", "price"], label_cols=["bought"])


def test_python_finds_trained_columns_in_any_order(podring, dice):
    data = pd.DataFrame(dice.normal(size=(64, 4)), columns=list("abyz"))
    estimator = Estimator.from_torch(
        model=nn.Linear(2, 2),
        optimizer=lambda model, config: torch.optim.SGD(model.parameters(), 0.1),
        loss=nn.MSELoss(),
    )
    estimator.fit(data, feature_cols=["b", "a"], label_cols=["z", "y"])
    inputs, labels = (torch.tensor(data[list(names)].values.tolist()) for names in ("ba", "zy"))
    loss = nn.functional.mse_loss(estimator.get_model()(inputs), labels).item()
    figures = estimator.evaluate(data, feature_cols=["a", "b"], label_cols=["y", "z"])
    assert figures["val_loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.usefixtures("podring")
def test_a_second_fit_keeps_the_vocabulary():
    class Lookup(torch.nn.Embedding):
        def forward(self, city):
            return super().forward(city).view(-1, 2)

    model = Lookup(3, 2)
    estimator = Estimator.from_torch(model=model, loss=torch.nn.CrossEntropyLoss())
    for cities in ("aab", "bba"):
        estimator.fit(pd.DataFrame({"city": list(cities), "label": [0, 0, 1]}))
    predictions = estimator.predict(pd.DataFrame({"city": ["a", "b"]}))
    np.testing.assert_allclose(predictions, model.weight.detach()[1:])
