"""Metrics equal scikit-learn's, on any number of executors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tests.e2e.results import assert_refused
from tests.e2e.results import metrics as logged
from tests.tables.shop import SHORT, orders


def scores(podring, label, names, *flags):
    """podring's figures, the labels, and its predictions."""
    orders().to_csv("a.csv", index=False)
    orders(701, seed=1).to_csv("b.csv", index=False)
    podring("train", "--data", "a.csv", "--label-column", label, "--epochs", 2, "--output", "m")
    use = ("--model", "m", "--data", "b.csv")
    reports = []
    for executors in (1, 3):
        report = Path(f"{executors}.json")
        launch = ("--num-executors", executors, "--output", report)
        podring("evaluate", *use, "--metrics", ",".join(names), *launch)
        reports.append(json.loads(report.read_text()))
    assert reports[0] == reports[1]
    podring("predict", *use, "--output", "p.npy", *flags)
    return reports[0], orders(701, seed=1)[label], np.load("p.npy")


def test_two_classes(podring):
    kinds = {
        "accuracy": metrics.accuracy_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "f1": metrics.f1_score,
    }
    report, labels, chances = scores(
        podring, "bought", [*kinds, "auc", "logloss"], "--probabilities"
    )
    truth, chance = labels == "yes", chances[:, 1]
    expected = {name: kind(truth, chance > 0.5) for name, kind in kinds.items()}
    expected["auc"] = metrics.roc_auc_score(truth, chance)
    expected["logloss"] = metrics.log_loss(truth, chance)
    assert report["metrics"] == pytest.approx(expected, abs=1e-6)
    assert expected["auc"] > 0.9
    curve = set(zip(*metrics.roc_curve(truth, chance, drop_intermediate=False)[:2], strict=True))
    points = [(p["false_positive_rate"], p["true_positive_rate"]) for p in report["roc"]]
    assert len(points) > 50
    assert set(points) <= curve
    assert sum(tenth["samples"] for tenth in report["calibration"]) == len(truth)


def test_several_classes(podring):
    names = ["f1", "iou", "auc", "top5"]
    report, labels, chances = scores(podring, "city", names, "--probabilities")
    truth = pd.Categorical(labels, sorted(set(labels), key=str.encode)).codes
    expected = {
        "f1": metrics.f1_score(truth, chances.argmax(1), average="macro"),
        "iou": metrics.jaccard_score(truth, chances.argmax(1), average="macro"),
        "auc": metrics.roc_auc_score(truth, chances, multi_class="ovr"),
        "top5": metrics.top_k_accuracy_score(truth, chances, k=5),
    }
    assert report["metrics"] == pytest.approx(expected, abs=1e-5)


def test_numbers(podring):
    kinds = {
        "mae": metrics.mean_absolute_error,
        "mse": metrics.mean_squared_error,
        "rmse": metrics.root_mean_squared_error,
    }
    report, labels, outputs = scores(podring, "price", kinds)
    expected = {name: kind(labels, outputs) for name, kind in kinds.items()}
    assert report["metrics"] == pytest.approx(expected, rel=1e-5)


def test_validation_watches_a_metric(podring):
    orders().to_csv("a.csv", index=False)
    flags = ("--data", "a.csv", *SHORT, "--validation-split", 0.2, "--keep-best", "--output", "m")
    assert_refused(podring("train", *flags, "--monitor", "aucc", succeeds=False), "auc")
    podring("train", *flags, "--monitor", "auc")
    epochs = [line for line in logged(Path("m")) if line["type"] == "epoch"]
    assert [line["validation_metrics"]["auc"] > 0.8 for line in epochs] == [True, True]
