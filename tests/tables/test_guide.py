"""The guide in docs/tables.md runs as it is written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd

from tests.e2e.results import assert_refused, summary


def test_from_a_raw_table_to_a_served_recommender(podring, dice, pytestconfig):
    rows = 4000
    user, item = dice.integers(180, 200, rows), dice.integers(290, 310, rows)
    clicks = pd.DataFrame({"user_id": user, "item_id": item}).assign(
        genres=dice.choice(["Comedy|Drama", "Crime"], rows),
        shown=pd.Timestamp("2024-03-01") + pd.to_timedelta(dice.integers(0, 10**5, rows), "min"),
        price=dice.choice([3.99, 5.5, np.nan], rows),
        clicked=np.where(user % 2 == item % 2, "yes", "no"),
    )
    clicks.to_csv("clicks.csv", index=False)
    clicks.drop(columns="clicked").to_parquet("candidates.parquet")
    guide = (pytestconfig.rootpath / "docs/tables.md").read_text()
    served = {}
    for language, text in re.findall(r"```(\w*)\n(.*?)```", guide, re.DOTALL):
        if language == "sh":
            podring(*shlex.split(text.replace("\\\n", ""))[1:])
        elif language == "yaml":
            Path("schema.yaml").write_text(text)
        elif language == "python":
            exec(text, served)
    assert served["logits"].argmax() == 1
    assert list(pd.read_parquet("scores.parquet").name) == list(clicks.clicked)

    model = ("--model", pytestconfig.rootpath / "examples/recommender/ncf.py", "--epochs", 3)
    data = ("--data", "clicks.csv", "--schema", "schema.yaml", "--validation-split", 0.1)
    podring("train", *model, *data, "--output", "ncf")
    assert summary(Path("ncf"))["validation_metrics"]["auc"] > 0.99
    scoring = ("--data", "candidates.parquet", "--probabilities", "--output", "ncf.csv")
    podring("predict", "--model", "ncf", *scoring)
    assert (pd.read_csv("ncf.csv").name == clicks.clicked).mean() > 0.95
    unprepared = ("--data", "clicks.csv", "--label-column", "clicked", "--output", "none")
    refused = podring("train", *model, *unprepared, succeeds=False)
    assert_refused(refused, "'user_id' has no vocabulary; name it in --categorical")
