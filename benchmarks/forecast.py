"""The test error of one `podring train` on a table of the ETT kind, as papers report it.

    python -m benchmarks.forecast ETTh1.csv [flags for podring train]

The file has a header, the time in its first column, and a row for each hour.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("table", type=Path)
    parser.add_argument("--bin-dir", type=Path, default=ROOT / "build/bin")
    parser.add_argument("--window", type=int, default=96)
    parser.add_argument("--horizon", type=int, default=24)
    parser.add_argument(
        "--rows",
        type=int,
        nargs=3,
        default=(8640, 2880, 2880),
        metavar=("TRAINING", "VALIDATION", "TEST"),
    )
    options, flags = parser.parse_known_args()
    if not options.table.is_file():
        parser.error(f"{options.table} is no file")
    header, *rows = options.table.read_text().splitlines()
    if len(rows) < sum(options.rows):
        parser.error(f"{options.table} has {len(rows)} rows, and --rows needs {sum(options.rows)}")
    time, *columns = header.split(",")
    values = np.loadtxt(rows[: options.rows[0]], delimiter=",", usecols=range(1, len(columns) + 1))
    deviations = dict(zip(columns, np.atleast_1d(values.std(axis=0)), strict=True))

    program = options.bin_dir / "podring"
    with tempfile.TemporaryDirectory() as scratch:
        training, validation, test, output, scores = (
            Path(scratch, name) for name in ("a.csv", "b.csv", "c.csv", "output", "scores.json")
        )
        # A later split is led by the rows that its first window needs.
        begin = 0
        for file, count in zip((training, validation, test), options.rows, strict=True):
            part = rows[max(begin - options.window, 0) : begin + count]
            file.write_text("\n".join([header, *part, ""]))
            begin += count
        command = [program, "train", "--data", training, "--output", output, *flags]
        command += ["--validation-data", validation, "--test-data", test, "--time-column", time]
        command += ["--window", str(options.window), "--horizon", str(options.horizon)]
        scoring = [program, "evaluate", "--model", output, "--data", test, "--output", scores]
        for words in (command, scoring):
            if code := subprocess.run(list(map(str, words)), stdout=subprocess.DEVNULL).returncode:
                raise SystemExit(code)
        evaluation = json.loads(scores.read_text())

    errors = {
        name: (column["mse"] / deviations[name] ** 2, column["mae"] / deviations[name])
        for name, column in evaluation["columns"].items()
    }
    print(f"Standardized errors of {evaluation['samples']} test windows\n")
    print("| column | MSE | MAE |\n|---|---|---|")
    for name, (mse, mae) in [*errors.items(), ("all", np.mean(list(errors.values()), axis=0))]:
        print(f"| {name} | {mse:.4f} | {mae:.4f} |")


if __name__ == "__main__":
    main()
