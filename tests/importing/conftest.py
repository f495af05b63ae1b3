import subprocess

import pytest


@pytest.fixture(scope="session")
def run_import(bin_dir):
    """run_import(file, *flags) writes file.podring, and returns the finished process."""

    def run(file, *flags):
        output = file.with_suffix(".podring")
        command = [bin_dir / "podring", "import", "--model", file, *flags, "--output", output]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture(scope="session")
def imported(run_import):
    """imported(file, *flags) expects success, and returns the .podring file."""

    def run(file, *flags):
        result = run_import(file, *flags)
        assert result.returncode == 0, result.stderr
        return file.with_suffix(".podring")

    return run


@pytest.fixture(scope="session")
def refusal(run_import):
    """refusal(file, *flags) expects exit code 2 and one line, which it returns."""

    def run(file, *flags):
        result = run_import(file, *flags)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
        assert not file.with_suffix(".podring").exists()
        return result.stderr

    return run
