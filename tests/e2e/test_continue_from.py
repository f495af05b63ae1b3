"""`podring train --continue-from`, and the plateau schedule."""

import itertools
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.e2e.results import assert_refused, metrics, summary, weights_hash


def rates(output):
    """At the end of each epoch."""
    return [list(rows)[-1]["learning_rate"] for _, rows in by_epoch(output)]


def by_epoch(output):
    return itertools.groupby(metrics(output), lambda row: row["epoch"])


def shapes(output):
    return {name: one.shape for name, one in load_file(output / "model.safetensors").items()}


def write_table(path, cities, header="city"):
    random = np.random.default_rng(0)
    rows = [(random.normal(), cities[i % len(cities)]) for i in range(300)]
    lines = (f"{age:.3f},{city},{int(age > 0)}\n" for age, city in rows)
    path.write_text(f"age,{header},label\n" + "".join(lines))
    return path


@pytest.fixture(scope="module")
def monday(train, small_data):
    return train("--data", small_data, "--model", "mlp", "--epochs", 3, "--seed", 9, "--flip")


@pytest.mark.parametrize(
    "recipe",
    [
        ("--model", "cnn", "--optimizer", "adam", "--crop", 2, "--num-executors", 2),
        ("--model", "mlp", "--schedule", "step", "--step-epochs", 1, "--warmup-epochs", 0.5),
        ("--model", "mlp", "--schedule", "plateau", "--plateau-patience", 0, "--lr", 0.3),
    ],
)
def test_jobs_add_up(train, small_data, recipe):
    flags = ("--data", small_data, "--seed", 9, *recipe)
    whole = train(*flags, "--epochs", 4)
    parts = train(*flags, "--epochs", 2)
    for _ in range(2):
        parts = train(*flags, "--epochs", 1, "--continue-from", parts)
    assert weights_hash(parts) == weights_hash(whole)
    assert summary(parts)["total_steps"] == summary(whole)["steps"]


def test_the_recipe_carries_over_and_the_log_names_what_does_not(
    podring, train, small_data, monday, tmp_path
):
    again = ("train", "--data", small_data, "--continue-from", monday)
    assert "unlike before" not in podring(*again, "--flip", "--output", "same").stderr
    whole = train("--data", small_data, "--model", "mlp", "--epochs", 6, "--seed", 9, "--flip")
    assert weights_hash(tmp_path / "same") == weights_hash(whole)
    log = podring(*again, "--seed", 0, "--output", "other").stderr
    assert "--seed is 0 and was 9" in log
    assert "--flip is no and was yes" in log


def test_a_new_schedule_counts_from_its_own_start(train, small_data, monday):
    halving = ("--schedule", "step", "--step-epochs", 1, "--gamma", 0.5, "--epochs", 2)
    tuesday = train("--data", small_data, "--continue-from", monday, *halving)
    wednesday = train("--data", small_data, "--continue-from", tuesday)
    assert rates(tuesday) + rates(wednesday) == pytest.approx([0.01, 0.005, 0.0025, 0.00125])


@pytest.mark.parametrize("header", ["city", "City"])
def test_new_categories_are_counted_and_keep_the_model_as_large(podring, train, tmp_path, header):
    monday = train("--data", write_table(tmp_path / "monday.csv", ["Oslo", "Lima"]), "--epochs", 1)
    data = write_table(tmp_path / "tuesday.csv", ["Oslo", "Pune", "Kyiv"], header)
    result = podring("train", "--data", data, "--continue-from", monday, "--output", "tuesday")
    assert "has 2 new categories in 200 cells" in result.stderr
    assert shapes(tmp_path / "tuesday") == shapes(monday)


def test_the_plateau_follows_pytorchs(train, small_data):
    output = train(
        *("--data", small_data, "--model", "mlp", "--epochs", 12, "--validation-split", 0.25),
        *(
            "--lr",
            0.2,
            "--momentum",
            0.99,
            "--schedule",
            "plateau",
            "--plateau-patience",
            1,
            "--gamma",
            0.5,
        ),
    )
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.2)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    expected = []
    for _, rows in by_epoch(output):
        expected.append(optimizer.param_groups[0]["lr"])
        scheduler.step(list(rows)[-1]["validation_loss"])
    assert rates(output) == pytest.approx(expected)
    assert expected[-1] < 0.1


def test_a_plateau_forgets_the_best_of_another_figure(train, small_data):
    plateau = ("--schedule", "plateau", "--plateau-patience", 0, "--epochs", 2)
    fitted = train("--data", small_data, "--model", "mlp", *plateau)
    validated = train("--data", small_data, "--continue-from", fitted, "--validation-split", 0.25)
    assert rates(validated) == [0.01, 0.01]


def test_mistakes_are_named(podring, small_data, monday, tmp_path):
    def go_on(folder, *flags):
        return podring(
            "train", "--data", small_data, "--continue-from", folder, "--output", "o", *flags
        )

    assert_refused(go_on("absent"), "absent", "give the --output")
    assert_refused(go_on(monday, "--model", "cnn"), "holds mlp, not cnn")
    file = shutil.copytree(monday, tmp_path / "cut") / "optimizer.safetensors"
    file.write_bytes(file.read_bytes()[:-5])
    assert_refused(go_on("cut"), "cut/optimizer.safetensors")
