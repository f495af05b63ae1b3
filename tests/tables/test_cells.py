"""Rows and values that are easily lost or misread."""

import decimal
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.e2e.results import summary
from tests.tables.test_tables import predictions, schema

ROWS = 300
LABELS = ["no", "yes"] * (ROWS // 2)


def fit(podring, columns, *flags, **saving):
    """Trains `m` for an epoch, and returns how many rows that took."""
    pd.DataFrame(columns).to_csv("a.csv", index=False, **saving)
    podring("train", "--data", "a.csv", "--epochs", 1, "--output", "m", "--overwrite", *flags)
    return summary(Path("m"))["train_samples"]


def kept(podring, data, *names):
    flags = ("--keep-columns", ",".join(names), "--output", "p.parquet", "--overwrite")
    podring("predict", "--model", "m", "--data", data, *flags)
    return pq.read_table("p.parquet").select(names).to_pydict()


def test_total_is_a_category_unless_it_sums_up_the_table(podring, dice):
    columns = {"kind": ["Total", "Part", "Rest"] * 100, "note": ["", "a"] * 150, "label": LABELS}
    assert fit(podring, columns) == ROWS
    columns["kind"] = ["Part"] * 299 + ["Total"]
    assert fit(podring, columns | {"note": ["a", "b"] * 149 + ["", ""]}) == ROWS - 1


def test_a_sparse_first_row_is_a_row(podring, dice):
    numbers = {name: dice.random(ROWS) for name in "abc"}
    fit(podring, {"city": ["Oslo", "Rome"] * 150, **numbers, "label": LABELS})
    Path("b.csv").write_text("a,city,b,c\n,Lima,,\n1,Rome,2,3\n4,Oslo,5,6\n")
    assert kept(podring, "b.csv", "city") == {"city": ["Lima", "Rome", "Oslo"]}


def test_a_header_may_name_columns_by_numbers(podring, dice):
    assert (
        fit(podring, {n: dice.integers(0, 4, ROWS) for n in range(3)} | {"label": LABELS}) == ROWS
    )


def test_one_column_of_text_is_a_table(podring):
    fit(podring, {"word": ["aa", "bb"] * 150, "label": LABELS}, "--lr", 0.05)
    Path("b.csv").write_text("word\nbb\naa\n")
    assert list(predictions(podring, "m", "b.csv").argmax(1)) == [1, 0]


def test_long_ids_keep_their_digits(podring):
    ids = [10**20 + row % 2 for row in range(ROWS)]
    fit(podring, {"item_id": ids, "label": LABELS}, "--lr", 0.05)
    table = {
        "item_id": pa.array(map(decimal.Decimal, ids[:2]), pa.decimal128(38, 0)),
        "hash": pa.array([2**64 - 1, 5], pa.uint64()),
    }
    pq.write_table(pa.table(table), "b.parquet")
    assert list(predictions(podring, "m", "b.parquet").argmax(1)) == [0, 1]
    assert kept(podring, "b.parquet", *table) == {
        "item_id": list(map(str, ids[:2])),
        "hash": [str(2**64 - 1), "5"],
    }
    Path("b.csv").write_text("item_id,code\n" + "1,123\n" * 2000 + "1,00123\n")
    assert kept(podring, "b.csv", "code")["code"][-2:] == ["123", "00123"]


def test_the_decimal_mark_is_that_of_the_other_columns_or_else_in_doubt(podring):
    columns = {"price": ["380", "4.799"] * 150, "rate": ["0,96"] * 299 + ["1,5"], "label": LABELS}
    fit(podring, columns, sep="\t")
    assert kept(podring, "a.csv", "price")["price"][:2] == [380, 4799]
    Path("b.csv").write_text('price,rate,note\n380,"1,250",new\n')
    result = podring(
        "predict", "--model", "m", "--data", "b.csv", "--output", "q.npy", succeeds=False
    )
    assert "for decimals or for thousands" in result.stderr


def test_a_date_whose_day_is_its_month_needs_no_format(podring):
    years = [f"01/01/{2000 + row % 20}" for row in range(ROWS)]
    assert fit(podring, {"year": years, "label": LABELS}) == ROWS


def test_a_rare_class_may_be_held_out(podring, dice):
    labels = LABELS[:280] + [f"rare {number}" for number in range(20)]
    columns = {"x": dice.random(ROWS), "label": labels}
    assert fit(podring, columns, "--validation-split", 0.5) == ROWS / 2


@pytest.mark.parametrize("name", ["id", "T"])
def test_onnx_has_each_column_and_its_map(podring, dice, name):
    columns = {name: dice.integers(0, 10, ROWS), "t": dice.choice([-999, 1, 2, 3.5], ROWS)}
    fit(podring, columns | {"label": LABELS}, *schema({"name": "t", "map": {"-999": ""}}))
    podring("export", "--model", "m", "--raw-input", "--output", "m.onnx")
    feed = {key: values[:, None].astype(np.float32) for key, values in columns.items()}
    served = onnxruntime.InferenceSession("m.onnx").run(None, feed)[0]
    np.testing.assert_allclose(served, predictions(podring, "m", "a.csv"), atol=1e-5)


def test_a_row_group_that_is_too_large_to_keep_streams(podring, dice):
    vectors = dice.integers(0, 9, (1000, 200)).astype(np.float32)
    label = dice.integers(0, 2, 1000)

    def write(path, copies):
        values = pa.FixedSizeListArray.from_arrays(np.tile(vectors, (copies, 1)).ravel(), 200)
        pq.write_table(pa.table({"v": values, "label": np.tile(label, copies)}), path)

    write("a.parquet", 1)
    write("b.parquet", 520)
    podring("train", "--data", "a.parquet", "--epochs", 1, "--output", "m")
    streamed = predictions(podring, "m", "b.parquet", "--executor-memory", "400m").reshape(
        520, -1, 2
    )
    assert np.abs(streamed - predictions(podring, "m", "a.parquet")).max() < 1e-5
