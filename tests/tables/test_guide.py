"""The guide in docs/tables.md runs as it is written."""

from pathlib import Path

import pandas as pd

from examples.playground import write_clicks
from tests.e2e.results import assert_refused, summary
from tests.manual.guide import follow, read


def test_from_a_raw_table_to_a_served_recommender(podring, dice):
    write_clicks(dice)
    clicks = pd.read_csv("clicks.csv")
    served = follow(read("docs/tables.md"), podring)
    assert served["logits"].argmax() == 1
    assert list(pd.read_parquet("scores.parquet").name) == list(clicks.clicked)

    model = ("--model", "examples/recommender/ncf.py", "--epochs", 3)
    data = ("--data", "clicks.csv", "--schema", "schema.yaml", "--validation-split", 0.1)
    podring("train", *model, *data, "--output", "ncf")
    assert summary(Path("ncf"))["validation_metrics"]["auc"] > 0.99
    scoring = ("--data", "candidates.parquet", "--probabilities", "--output", "ncf.csv")
    podring("predict", "--model", "ncf", *scoring)
    assert (pd.read_csv("ncf.csv").name == clicks.clicked).mean() > 0.95
    unprepared = ("--data", "clicks.csv", "--label-column", "clicked", "--output", "none")
    refused = podring("train", *model, *unprepared, succeeds=False)
    assert_refused(refused, "'user_id' has no vocabulary; name it in --categorical")
