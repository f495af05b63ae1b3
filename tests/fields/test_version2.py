"""version2/ holds a model, an estimator's file and packed columns in format version 2.

Every later release must open them, so never rewrite one.
"""

from pathlib import Path

import numpy as np

from podring import Estimator
from tests.fields.pair_model import Pair

STORED = Path(__file__).with_name("version2")


def test_they_predict_as_they_did(podring):
    expected = np.load(STORED / "predictions.npy")
    podring("predict", "--model", STORED, "--data", STORED / "packed", "--output", "p.npy")
    np.testing.assert_allclose(np.load("p.npy"), expected, atol=1e-5)
    estimator = Estimator.from_torch(model=Pair())
    estimator.load(STORED / "estimator.pt")
    arrays = {"dense": np.arange(18).reshape(6, 3) / 4, "history": np.arange(12).reshape(6, 2)}
    np.testing.assert_allclose(estimator.predict(arrays), expected, atol=1e-5)
