"""Both engines really run oneDNN primitives."""

import re
import subprocess

from tests.support import write_idx_dataset


def test_primitives_run(bin_dir, engine, tmp_path, monkeypatch):
    monkeypatch.setenv("ONEDNN_VERBOSE", "1")
    data = write_idx_dataset(tmp_path, train=32, test=16)
    command = [bin_dir / "podring", "train", "--data", data, "--model", "resnet20"]
    command += ["--engine", engine, "--num-executors", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

    executed = re.findall(r"primitive,exec,cpu,(\w+)", result.stdout)
    assert {"auto": "matmul", "torch": "convolution"}[engine] in executed
