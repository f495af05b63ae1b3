"""version3/ holds a `tabular` model, with its encodings, in format version 3.

Every later release must open it, so never rewrite it.
"""

from pathlib import Path

import numpy as np

STORED = Path(__file__).with_name("version3")


def test_it_predicts_as_it_did(podring):
    podring("predict", "--model", STORED, "--data", STORED / "rows.csv", "--output", "p.npy")
    np.testing.assert_allclose(np.load("p.npy"), np.load(STORED / "predictions.npy"), atol=1e-5)
