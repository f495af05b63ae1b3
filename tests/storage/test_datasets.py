"""What guards a dataset on a disk guards it on a server."""

import subprocess

import pytest

from tests.e2e.datasets import random_samples, write_csv
from tests.e2e.results import assert_refused
from tests.formats.test_logged_tables import write_table
from tests.storage.test_jobs import Folder


@pytest.fixture
def podring(bin_dir, environment):
    def run(*arguments):
        command = [bin_dir / "podring", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return run


def test_an_input_is_not_overwritten_under_another_name(podring, remote, tmp_path):
    write_csv(tmp_path / "csv/train/part-00000", *random_samples(4))
    folder = Folder(*remote)
    uri = folder.put_folder("d", tmp_path)
    before = folder.files("d/csv/train")
    alias = uri.replace("s3a://", "s3://") if uri.startswith("s3a") else f"{uri}/csv/.."
    for command in (
        ("prepare", "--input", f"{uri}/csv", "--output", f"{alias}/"),
        ("inspect", uri, "--contact-sheet", f"{alias}/csv/train/part-00000"),
    ):
        assert_refused(podring("data", *command, "--overwrite"), "own input")
    assert folder.files("d/csv/train") == before


def test_a_partition_of_a_delta_table_is_refused(podring, remote, tmp_path):
    write_table(tmp_path, ["_delta_log/00000000000000000000.json"], "year=2024")
    uri = Folder(*remote).put_folder("table", tmp_path)
    assert_refused(podring("data", "inspect", f"{uri}/year=2024"), "Delta", uri)
    plain = Folder(*remote).put_folder("plain", tmp_path / "year=2024")
    assert podring("data", "inspect", plain).returncode == 0
