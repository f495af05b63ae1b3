"""`podring bench` on this machine. No test here asks for any speed."""

import json
import re
import shutil
from html.parser import HTMLParser

import pytest

from tests.e2e.results import assert_refused, summary
from tests.support import write_idx_dataset

QUICK = ("--rounds", 1, "--seconds", 0.02, "--models", "mlp", "--batch-size", 32)
PHASES = ["data", "compute", "communication", "waiting"]


@pytest.fixture
def bench(podring, tmp_path):
    """bench(*flags) expects success, and returns bench.json and the process."""

    def run(*flags):
        result = podring("bench", *flags, "--output", "out")
        assert result.returncode == 0, result.stderr
        return json.loads((tmp_path / "out/bench.json").read_text()), result

    return run


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.texts.append(data)


def is_spread(figure):
    return 0 < figure["min"] <= figure["median"] <= figure["max"]


def test_the_whole_suite(bench, small_data, tmp_path):
    data = shutil.copytree(small_data, tmp_path / "<img src=x>&amp;")
    results, run = bench("--data", data, "--rounds", 1, "--seconds", 0.05, "--batch-size", "8,16")
    assert (results["format_version"], results["notes"]) == (1, [])
    assert results["setting"].items() >= {"executors": 2, "transport": "shm"}.items()

    # Each byte counts once. Files this small are read whole even for their headers.
    warm = results["read"]["warm"]
    sample_bytes = warm["bytes_per_second"]["median"] / warm["samples_per_second"]["median"]
    assert 256 * sample_bytes == pytest.approx(sum(file.stat().st_size for file in data.iterdir()))

    rows = results["training"]
    operations = {"lenet": 1.5e6, "mlp": 1.0e6, "cnn": 25e6, "resnet20": 186e6}
    assert [(row["model"], row["batch_size"], row["executors"]) for row in rows] == [
        (model, batch, executors)
        for model in operations
        for batch in (8, 16)
        for executors in (1, 2)
    ]
    for row in rows:
        assert row["operations_per_sample"] == pytest.approx(operations[row["model"]], rel=0.02)
        rate = row["samples_per_second"]["median"]
        peak = row["executors"] * results["peak_flops"]["median"]
        assert row["share_of_peak"] == pytest.approx(rate * row["operations_per_sample"] / peak)
        step = row["step_seconds"]
        assert list(step) == PHASES
        assert min(step["data"], step["compute"]) > 0
        assert sum(step.values()) < 1.5 * row["batch_size"] / rate
        assert step["communication"] > 0 if row["executors"] == 2 else step["waiting"] == 0
    assert results["verdict"].startswith(f"lenet at batch 8 is bound by {rows[1]['bound']}")

    *short, reached = results["accuracy"]["curve"]
    assert max([0, *(epoch["accuracy"] for epoch in short)]) < 0.85 <= reached["accuracy"]
    assert results["accuracy"]["seconds"]["median"] == reached["seconds"]

    assert run.stderr.count("was killed") == 1
    recovery = results["recovery"]
    assert 0 < recovery["pause_seconds"]["median"] < recovery["replacement_seconds"]["median"]

    assert run.stdout.endswith(results["verdict"] + "\n")
    assert re.search(r"^resnet20 +16 +2 ", run.stdout, re.MULTILINE)
    page = Page(tmp_path / "out/bench.html")
    assert {str(data), results["verdict"]} <= set(page.texts)
    assert page.tags.count("figure") == 6
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes


def test_all_reduce_and_the_peak_need_no_data(bench):
    results, _ = bench("--parts", "all-reduce,peak", "--transport", "grpc", "--rounds", 1)
    assert not {"read", "training", "accuracy", "recovery", "verdict"} & set(results)
    assert results["setting"]["transport"] == "grpc"
    sizes = [4, *(kib << 10 for kib in (1, 16, 64, 256)), *(mib << 20 for mib in (1, 4, 16, 64))]
    assert [entry["bytes"] for entry in results["all_reduce"]] == sizes
    assert all(is_spread(entry["seconds"]) for entry in results["all_reduce"])
    assert is_spread(results["peak_flops"])


def test_the_accuracy_is_that_of_train(bench, train, tmp_path):
    data = write_idx_dataset(tmp_path / "data", train=64, test=200)
    flags = ("--data", data, "--lr", 0.001)
    results, _ = bench(*flags, "--models", "mlp", "--parts", "accuracy", "--rounds", 2)
    assert is_spread(results["accuracy"]["seconds"])
    last = results["accuracy"]["curve"][-1]
    trained = summary(train(*flags, "--model", "mlp", "--epochs", last["epoch"]))
    assert last["accuracy"] == trained["test_accuracy"] < 1
    assert list(trained["step_seconds"]) == PHASES


def test_a_target_out_of_reach_is_reported(bench, small_data):
    results, run = bench("--data", small_data, *QUICK, "--parts", "accuracy", "--lr", 1e-9)
    assert results["accuracy"]["seconds"] is None
    assert 0 < len(results["accuracy"]["curve"]) <= 100
    assert "not reached" in run.stdout


def test_scaling_doubles_up_to_all_executors(bench, small_data):
    results, _ = bench("--data", small_data, *QUICK, "--parts", "scaling", "--num-executors", 3)
    rows = results["training"]
    assert [row["executors"] for row in rows] == [1, 2, 3]
    rates = [row["samples_per_second"]["median"] for row in rows]
    assert [row["speed_up"] for row in rows] == [rate / rates[0] for rate in rates]


def test_what_cannot_be_measured_is_named(bench, small_data):
    results, run = bench("--data", small_data, *QUICK, "--num-executors", 1, "--test-data", "none")
    assert not {"all_reduce", "accuracy", "recovery"} & set(results)
    assert [note.split()[0] for note in results["notes"]] == ["Time", "Recovery", "All-reduce"]
    assert all(note in run.stdout for note in results["notes"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--parts", "read,speed"), "--parts needs read|all-reduce|"),
        (("--models", "lenet,,mlp"), "--models needs a value"),
        (("--models", "lenet,alexnet"), "no model 'alexnet'"),
        (("--models", "mlp,lenet", "--shape", "784"), "lenet does not fit"),
        (("--batch-size", "32,0"), "--batch-size must be from 1"),
        (("--rounds", 0), "--rounds must be from 1"),
        (("--seconds", "nan"), "--seconds must be from"),
        (("--target-accuracy", 90), "--target-accuracy must be from 0 to 1"),
        (("--output", "."), "--overwrite"),
    ],
)
def test_bad_flags(podring, small_data, tmp_path, flags, cause):
    (tmp_path / "earlier").touch()
    assert_refused(podring("bench", "--data", small_data, *flags), cause)


def test_missing_data(podring):
    assert_refused(podring("bench"), "--data is missing")
    assert_refused(podring("bench", "--parts", "read", "--data", "nowhere"), "nowhere")
