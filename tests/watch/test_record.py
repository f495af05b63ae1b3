"""report.html as the record of a run, in a real browser."""

import shlex

import numpy as np
import pandas as pd
import pytest

from tests.e2e.results import metrics, summary
from tests.watch.browser import Page

COLUMN = "<h6>shop</script>"


def report(folder):
    return Page((folder / "report.html").as_uri())


def facts(page, card):
    texts = page.texts[card]
    return dict(zip(texts[::2], texts[1::2], strict=True))


def legend(page, plot):
    """The value of each line. The last text names the axis."""
    texts = page.texts[plot][:-1]
    return dict(zip(texts[::2], map(float, texts[1::2]), strict=True))


@pytest.fixture
def table(tmp_path):
    dice = np.random.default_rng(0)
    shop = dice.choice(["oslo", "bergen", "bodø"], 400)
    frame = pd.DataFrame({COLUMN: shop, "price": dice.normal(size=400), "sold": shop == "oslo"})
    frame.to_csv(tmp_path / "it's.csv", index=False)
    return ["--data", "it's.csv", "--label-column", "sold", "--output", "out"]


def test_the_command_recipe_schema_versions_and_latest_values(podring, table, tmp_path):
    command = ["train", *table, "--validation-split", "0.25", "--optimizer", "adam", "--lr", "0.02"]
    command += ["--schedule", "step", "--step-epochs", "2", "--gamma", "0.5", "--epochs", "5"]
    command += ["--clip-norm", "3"]
    assert podring(*command).returncode == 0
    page = report(tmp_path / "out")

    assert shlex.split("".join(page.texts["command"])) == ["podring", *command]
    recipe = facts(page, "recipe")
    assert recipe["optimizer"] == "adam, lr 0.02, schedule step"
    assert recipe.items() > {"epochs": "5", "gamma": "0.5", "clip norm": "3"}.items()
    assert "flip" not in recipe
    data = facts(page, "data")
    assert (data["training samples"], data["validation samples"]) == ("300", "100")
    assert f"{COLUMN}|category|vocabulary of 3 values" in "|".join(page.texts["columns"])
    assert "h6" not in page.tags["html"]
    assert "oslo" not in (tmp_path / "out/report.html").read_text()

    installed = podring("--version").stdout.splitlines()
    versions = facts(page, "versions")
    shown = [f"{name} {versions[name]}" for name in ("podring", "gRPC")]
    assert {*shown, *versions["libraries"].split(", ")} < set(installed)
    assert versions["instruction set"] == summary(tmp_path / "out")["isa"]

    last_step, last_epoch = metrics(tmp_path / "out")[-2:]
    assert legend(page, "learning_rate") == {"rate": pytest.approx(0.02 / 4)}
    latest = {"training": last_step["train_loss"], "validation": last_epoch["validation_loss"]}
    assert legend(page, "loss") == pytest.approx(latest, rel=1e-3)


def test_a_report_repeats_no_secret(podring, table, tmp_path):
    keys = [f"--conf=spark.hadoop.fs.s3a.{kind}.key=hunter2" for kind in ("access", "secret")]
    assert podring("submit", *keys, "podring", "train", *table, "--epochs", 1).returncode == 0
    assert "hunter2" not in (tmp_path / "out/report.html").read_text()
    assert "secret.key=(redacted)" in "".join(report(tmp_path / "out").texts["command"])


def test_every_executor_of_a_finished_job_is_listed_as_finished(train, recipe_data):
    page = report(train("--data", recipe_data, "--model", "mlp", "--num-executors", 13))
    assert page.texts["census"] == ["13 executors of 1 core", "13 finished"]
    names = [text for text in page.texts["executors"] if text.startswith("executor ")]
    assert names == [f"executor {i}" for i in range(13)]
    assert page.tags["executors"].count("table") == 2
    assert "training" not in page.texts["executors"]


def test_a_failed_job_shows_its_cause(podring, recipe_data, tmp_path):
    result = podring("train", "--data", recipe_data, "--lr", 1e30, "--output", "out")
    page = report(tmp_path / "out/unfinished")
    assert page.texts["phase"] == ["failed"]
    (cause,) = page.texts["error"]
    assert "--lr" in cause
    assert cause in result.stderr
    assert page.texts["census"][1:] == ["2 stopped"]
    assert "lr 1e+30" in facts(page, "recipe")["optimizer"]
