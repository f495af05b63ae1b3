"""`podring bench` says what its cold pass was worth, wherever the data is."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import write_idx_dataset


@pytest.fixture
def bench(bin_dir, plain_environment):
    def run(data, output, parts):
        flags = ["--data", data, "--output", output, "--parts", parts, "--models", "mlp"]
        command = [bin_dir / "podring", "bench", *flags, "--rounds", "2", "--seconds", "0.05"]
        result = subprocess.run(
            command, env=plain_environment, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_data_and_output_on_nfs(bench, nfs, tmp_path):
    shutil.copytree(write_idx_dataset(tmp_path), nfs.folder / "bench-data")
    printed = bench(f"{nfs.uri}/bench-data", f"{nfs.uri}/bench", "read,scaling,accuracy,recovery")
    results = json.loads((nfs.folder / "bench/bench.json").read_text())
    assert results["read"]["cache"] == "on_server"
    assert "cannot empty" in printed
    assert results["read"]["cold"]["bytes_per_second"]["min"] > 0
    assert results["recovery"]["replacement_seconds"]["min"] > 0
    assert results["verdict"] in (nfs.folder / "bench/bench.html").read_text()


def test_a_disk_is_evicted_and_memory_is_not(bench, memory_disk, bin_dir, tmp_path):
    def cache(folder, name):
        bench(write_idx_dataset(folder, train=5000), tmp_path / name, "read")
        return json.loads((tmp_path / name / "bench.json").read_text())["read"]["cache"]

    assert cache(memory_disk("16m"), "memory") == "unconfirmed"
    # The temporary folder may itself be in memory.
    with tempfile.TemporaryDirectory(dir=bin_dir.parent) as folder:
        assert cache(Path(folder), "disk") == "evicted"
