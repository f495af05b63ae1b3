"""The benchmark runs and does its arithmetic right. Nothing here depends on speed."""

import json
import subprocess
import sys

import pytest

from benchmarks.report import markdown_table
from benchmarks.workload import Measurement, Run, Workload
from tests.support import write_idx_dataset


def benchmark(root, *flags):
    command = [sys.executable, "-m", "benchmarks", *map(str, flags)]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=300)


def test_every_contender_is_measured(bin_dir, pytestconfig, tmp_path):
    data = write_idx_dataset(tmp_path / "data", train=64)
    result = benchmark(
        pytestconfig.rootpath,
        *("--bin-dir", bin_dir, "--data", data, "--json", tmp_path / "results.json"),
        *("--models", "lenet", "--steps", 3, "--rounds", 1),
    )
    assert result.returncode == 0, result.stderr

    results = json.loads((tmp_path / "results.json").read_text())
    contenders = [run["contender"] for run in results["runs"]]
    assert contenders == ["podring", "podring-grpc", "ddp-tuned", "ddp-tutorial"]
    assert results["cpu"] in result.stdout
    for run in results["runs"]:
        assert all(figure > 0 for figure in run["measurement"].values())
        rate = run["measurement"]["samples_per_second"]
        assert f"| `lenet` | {run['contender']} | 3 | {rate:,.0f} (" in result.stdout


def test_a_failed_contender_stops_the_benchmark(bin_dir, pytestconfig, tmp_path):
    result = benchmark(pytestconfig.rootpath, "--bin-dir", bin_dir, "--data", tmp_path / "absent")
    assert result.returncode == 1
    assert "exited with 2" in result.stderr
    assert result.stdout == ""


@pytest.mark.long
def test_recovery_is_measured(bin_dir, pytestconfig, tmp_path):
    flags = ["--bin-dir", bin_dir, "--data", write_idx_dataset(tmp_path), "--models", "cnn"]
    command = [sys.executable, "-m", "benchmarks.recovery", *flags, "--rounds=1", "--seconds=2"]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    model, *figures = result.stdout.splitlines()[-1].strip("| ").split(" | ")
    assert model == "`cnn`"
    assert [figure[0].isdigit() for figure in figures[:5]] == [True] * 5


def test_ratios_are_taken_within_a_round():
    workload = Workload(data="", model="mlp", batch_size=32, steps=5, processes=2)
    runs = []
    for ours, theirs in [(1000, 500), (3000, 100), (9000, 1000)]:
        runs.append(Run(workload, "ours", Measurement(ours, 0.5, ours / 100)))
        runs.append(Run(workload, "theirs", Measurement(theirs, 2, 300)))

    assert markdown_table(runs, ["theirs"]).splitlines()[2:] == [
        "| `mlp` | ours | 5 | 3,000 (1,000 to 9,000) | 9.00x (2.00 to 30.00) "
        "| 0.50 (0.50 to 0.50) | 90 |",
        "| `mlp` | theirs | 5 | 500 (100 to 1,000) |  | 2.00 (2.00 to 2.00) | 300 |",
    ]
