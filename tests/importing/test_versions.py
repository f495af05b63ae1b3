"""The oldest PyTorch that the docs name works, and other versions are refused as such."""

import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
import torch

from tests.e2e.results import assert_refused

SAVE = """
import sys, torch
torch.export.save(torch.export.export(torch.nn.Linear(2, 2), (torch.zeros(3, 2),)), sys.argv[1])
"""


@pytest.fixture
def oldest_python(pytestconfig):
    return pytestconfig.rootpath / ".env-oldest/bin/python"


def test_an_older_pytorch_is_refused_by_its_version(bin_dir, tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.5.1+cpu'")
    (tmp_path / "model.py").touch()
    env = os.environ | {"PODRING_PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
    command = [bin_dir / "podring", "import", "--model=model.py", "--shape=2", "--output=m.podring"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert_refused(result, "needs PyTorch 2.6 or later, and this is 2.5.1+cpu", "PODRING_PYTHON")


def test_a_later_format_of_pt2_is_refused_by_its_version(refusal, tmp_path):
    program = torch.export.export(torch.nn.Linear(2, 2), (torch.zeros(3, 2),))
    torch.export.save(program, saved := io.BytesIO())
    later = {"schema_version": {"major": 9, "minor": 0}, "torch_version": "3.0.0"}
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "m.pt2", "w") as target:
        for name in source.namelist():
            contents = source.read(name)
            if name.endswith("models/model.json"):
                contents = json.dumps(json.loads(contents) | later)
            target.writestr(name, contents)
    assert "PyTorch '3.0.0' in version 9" in refusal(tmp_path / "m.pt2")


@pytest.mark.long
def test_a_pt2_of_the_oldest_pytorch_is_refused_by_its_version(oldest_python, refusal, tmp_path):
    subprocess.run([oldest_python, "-c", SAVE, tmp_path / "m.pt2"], check=True)
    assert "PyTorch '2.6.0'; save it with PyTorch 2.9" in refusal(tmp_path / "m.pt2")


@pytest.mark.long
def test_the_oldest_pytorch_passes_the_tests_that_trace(oldest_python, pytestconfig, tmp_path):
    suites = ["tests/importing", "tests/python", "tests/generator", "tests/e2e/test_schedulers.py"]
    without_pt2 = "not (importing and test_files) and not test_versions and not exported_program"
    options = ["-q", "-k", without_pt2, "--basetemp", tmp_path]
    command = [oldest_python, "-m", "pytest", *options, *suites]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)
