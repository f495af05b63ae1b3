"""DataFrames of a real, local Spark in fit, evaluate and predict."""

import datetime
import decimal

import numpy as np
import pytest
import torch
from pyspark.ml.linalg import DenseVector, Vectors
from pyspark.sql import functions
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from podring import InputError
from podring.orca import OrcaContext, init_orca_context, stop_orca_context
from podring.orca.learn.metrics import Accuracy, Precision, Recall
from podring.orca.learn.pytorch import Estimator
from podring.orca.learn.pytorch.callbacks.tensorboard import TensorBoardCallback

ROWS, USERS, ITEMS, GENRES = 400, 12, 9, 3
FEATURES = ["user", "item", "genre", "profile"]
COLUMNS = {"feature_cols": FEATURES, "label_cols": ["label"]}


class Recommender(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(rows, 4) for rows in (USERS, ITEMS, GENRES))
        self.head = nn.Sequential(nn.Linear(14, 16), nn.ReLU(), nn.Linear(16, outputs))

    def forward(self, user, item, *args):
        found = [table(ids) for table, ids in zip(self.tables, (user, item, args[0]), strict=True)]
        return self.head(torch.cat([*found, args[1]], -1)).squeeze(-1)


@pytest.fixture(scope="module", autouse=True)
def _context(bin_dir):
    """Spark takes seconds to start, so the tests share it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PODRING_BIN_DIR", str(bin_dir))
        init_orca_context("local", cores=1, num_nodes=2, ui=False)
        yield
        stop_orca_context()


@pytest.fixture(scope="module")
def tensors():
    generator = torch.Generator().manual_seed(0)
    ids = [torch.randint(count, (ROWS,), generator=generator) for count in (USERS, ITEMS, GENRES)]
    profile = torch.randn(ROWS, 2, generator=generator).relu()
    return *ids, profile, (ids[1] % 2 + profile[:, 0] > 0.7).float()


@pytest.fixture(scope="module")
def frame(_context, tensors):
    """As VectorAssembler leaves them, some of its vectors are sparse."""

    def vector(values):
        found = {place: value for place, value in enumerate(values) if value}
        return Vectors.dense(values) if len(found) == 2 else Vectors.sparse(2, found)

    rows = [
        (number, *ids, vector(profile), label)
        for number, (*ids, profile, label) in enumerate(
            zip(*(tensor.tolist() for tensor in tensors), strict=True)
        )
    ]
    spark = OrcaContext.get_spark_session()
    parts = spark.sparkContext.parallelize(rows, 3)
    return spark.createDataFrame(parts, ["row", *FEATURES, "label"]).cache()


def new_estimator(outputs=1):
    torch.manual_seed(0)
    return Estimator.from_torch(
        model=lambda config: Recommender(outputs),
        optimizer=lambda model, config: torch.optim.Adam(model.parameters(), lr=0.02),
        loss=nn.BCEWithLogitsLoss(),
        metrics=[Accuracy(), Precision(), Recall()],
    )


def outputs_of(estimator, tensors):
    return estimator.get_model()(*tensors[:-1]).detach()


def test_a_dataframe_trains_as_its_rows_do_in_pytorch(frame, tensors):
    estimator, model = new_estimator(), new_estimator().get_model()
    estimator.fit(frame, epochs=1, batch_size=50, shuffle=False, **COLUMNS)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for *inputs, labels in zip(*(tensor.split(50) for tensor in tensors), strict=True):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(*inputs), labels).backward()
        optimizer.step()
    trained = estimator.get_model().state_dict()
    torch.testing.assert_close(trained, model.state_dict(), atol=1e-4, rtol=1e-3)


def test_a_recommender_trains_validates_and_writes_for_tensorboard(frame, tensors, tmp_path):
    estimator, board = new_estimator(), TensorBoardCallback(str(tmp_path), freq=10)
    train, test = frame.where("row < 300"), frame.where("row >= 300")
    figures = estimator.fit(
        train, epochs=8, batch_size=30, validation_data=test, callbacks=[board], **COLUMNS
    )
    scores = estimator.evaluate(test, batch_size=64, **COLUMNS)

    guesses, labels = outputs_of(estimator, tensors)[300:] > 0, tensors[-1][300:] > 0
    hits = (guesses & labels).sum()
    assert scores == pytest.approx(
        {
            "num_samples": 100,
            "val_loss": figures[-1]["val_loss"],
            "Accuracy": (guesses == labels).float().mean().item(),
            "Precision": (hits / guesses.sum()).item(),
            "Recall": (hits / labels.sum()).item(),
        },
        rel=1e-4,
    )
    assert scores["Accuracy"] > 0.85
    events = EventAccumulator(str(tmp_path)).Reload()
    losses = [event.value for event in events.Scalars("val_loss")]
    assert losses == pytest.approx([epoch["val_loss"] for epoch in figures])
    assert [event.step for event in events.Scalars("step/train_loss")] == list(range(10, 81, 10))


@pytest.mark.parametrize("outputs", [1, 3])
def test_predictions_stay_with_their_rows(frame, tensors, outputs):
    estimator = new_estimator(outputs)
    # Each use of this one has another order, and one of its parts is empty.
    draw = functions.expr("java_method('java.lang.Math', 'random')")
    shuffled = frame.where("row >= 140").drop("label").sortWithinPartitions(draw)
    predicted = estimator.predict(shuffled, feature_cols=FEATURES)
    assert predicted.columns == ["row", *FEATURES, "prediction"]
    rows = predicted.orderBy("row").collect()
    assert isinstance(rows[0].prediction, float if outputs == 1 else DenseVector)
    np.testing.assert_allclose(
        [row.prediction for row in rows], outputs_of(estimator, tensors)[140:], atol=1e-5
    )
    np.testing.assert_array_equal([row.profile.toArray() for row in rows], tensors[3][140:])


def test_other_columns_come_back_as_they_were(frame):
    others = {
        "when": functions.lit(datetime.datetime(2024, 5, 6, 7, 8, 9, 123456)),
        "never": functions.lit(datetime.datetime(9999, 1, 1)),
        "price": functions.lit(decimal.Decimal("12.34")),
        "tags": functions.create_map(functions.lit("a"), functions.col("user")),
        "no.vector": functions.when(functions.col("row") > 2, functions.col("profile")),
    }
    wide = frame.limit(5).withColumns(others)
    estimator = new_estimator()
    predicted = estimator.predict(wide, feature_cols=FEATURES)
    assert predicted.drop("prediction").collect() == wide.collect()
    kept = estimator.predict(wide, feature_cols=FEATURES, keep_cols=["when", "row"])
    assert kept.collect() == predicted.select("when", "row", "prediction").collect()


def test_mistakes_are_named(frame):
    estimator = new_estimator()
    with pytest.raises(InputError, match="'usr', which the table lacks"):
        estimator.fit(frame, feature_cols=["usr", *FEATURES[1:]], label_cols=["label"])
    with pytest.raises(InputError, match="has a column 'prediction' already"):
        estimator.predict(frame.withColumnRenamed("label", "prediction"), feature_cols=FEATURES)
    with pytest.raises(InputError, match="no rows"):
        estimator.fit(frame.limit(0), **COLUMNS)
