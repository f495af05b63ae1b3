import subprocess
import sys

import pytest


@pytest.fixture
def benchmark(bin_dir, pytestconfig):
    """benchmark(module, *flags) runs `python -m module` on the programs under test."""

    def run(module, *flags):
        command = [sys.executable, "-m", module, "--bin-dir", bin_dir, *map(str, flags)]
        root = pytestconfig.rootpath
        return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)

    return run
