"""The data benchmark runs and does its arithmetic right. Nothing here depends on speed."""

import json
import subprocess
import sys

from benchmarks.data.comparison import Measurement, Run
from benchmarks.data.report import SAME_WEIGHTS, figure, markdown_table, ratio
from tests.support import write_idx_dataset


def test_every_part_is_measured(bin_dir, pytestconfig, tmp_path):
    data = write_idx_dataset(tmp_path / "data", train=64, gzipped=True)
    flags = ["--bin-dir", bin_dir, "--data", data, "--scratch", tmp_path, "--rounds", 1]
    flags += ["--steps", 3, "--memory", 8, "--json", tmp_path / "results.json"]
    command = [sys.executable, "-m", "benchmarks.data", *map(str, flags)]
    result = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr

    results = json.loads((tmp_path / "results.json").read_text())
    assert results["cpu"] in result.stdout
    counts = {name: len(runs) for name, runs in results["parts"].items()}
    assert counts == {"csv": 6, "streaming": 2, "scaling": 12, "storage": 6}
    for runs in results["parts"].values():
        for run in runs:
            assert run["measurement"]["figures"]["load_seconds"] > 0
            assert f"| {run['data']} | {run['contender']} | " in result.stdout
    assert result.stdout.count("| yes |") == counts["streaming"] + counts["storage"]


def test_ratios_are_taken_within_a_round_and_other_weights_show():
    runs = []
    for first, second, weights in [(1, 2, "a"), (3, 90, "b"), (9, 81, "a")]:
        runs.append(Run("set", "first", Measurement({"time": first}, "a")))
        runs.append(Run("set", "second", Measurement({"time": second}, weights)))

    columns = [figure("time", "time", ".0f"), ratio("time"), SAME_WEIGHTS]
    assert markdown_table(runs, columns).splitlines()[2:] == [
        "| set | first | 3 (1 to 9) |  | yes |",
        "| set | second | 81 (2 to 90) | 9.00x (2.00 to 30.00) | NO |",
    ]
