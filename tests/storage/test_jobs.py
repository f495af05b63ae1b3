"""Real jobs whose data, weights and output are on servers."""

import contextlib
import itertools
import json
import shutil
import subprocess

import pytest

from tests.e2e.results import assert_refused
from tests.storage.servers import Minio
from tests.support import write_idx_dataset

JOB = ["--model", "mlp", "--num-executors", "2", "--batch-size", "128"]
# Too little to hold the dataset, so that every epoch reads it again.
STREAMED = ["--epochs", "3", "--executor-memory", "24m"]
OUTPUT = [
    "events.out.tfevents.podring",
    "metrics.jsonl",
    "model.podring",
    "model.safetensors",
    "optimizer.safetensors",
    "report.html",
    "summary.json",
]


class Folder:
    """A folder on either server, handled without podring."""

    def __init__(self, server, uri):
        self.server = server
        self.uri = uri
        self._path = uri.removeprefix("s3a://" if isinstance(server, Minio) else f"{server.uri}/")

    def put_folder(self, name, folder):
        if isinstance(self.server, Minio):
            self.server.put_folder(f"{self._path}/{name}", folder)
        else:
            shutil.copytree(folder, self.server.folder / self._path / name)
        return f"{self.uri}/{name}"

    def files(self, name):
        """The contents of all under the name."""
        path = f"{self._path}/{name}"
        if isinstance(self.server, Minio):
            return {key: self.server.get(f"{path}/{key}") for key in self.server.objects(path)}
        return {file.name: file.read_bytes() for file in (self.server.folder / path).glob("*")}


@pytest.fixture
def folder(remote):
    return Folder(*remote)


@pytest.fixture
def start(bin_dir, environment):
    """start(*flags) starts `podring train`."""
    with contextlib.ExitStack() as stack:

        def run(*flags, **variables):
            command = [bin_dir / "podring", "train", *JOB, *flags]
            pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
            job = subprocess.Popen(command, env=environment | variables, text=True, **pipes)
            stack.enter_context(job)
            stack.callback(job.kill)
            return job

        yield run


def finish(job):
    stdout, stderr = job.communicate(timeout=300)
    return subprocess.CompletedProcess(job.args, job.returncode, stdout, stderr)


def succeed(job):
    result = finish(job)
    assert result.returncode == 0, result.stderr


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_idx_dataset(tmp_path_factory.mktemp("data"), train=20_000)


@pytest.fixture(scope="module")
def local_run(train, data):
    return train(*JOB, "--data", data, "--epochs", 3)


@pytest.fixture(scope="module")
def local_second_run(train, data, local_run):
    weights = local_run / "model.safetensors"
    return train(*JOB, "--data", data, "--max-steps", 3, "--init-weights", weights)


def test_data_weights_and_output(start, folder, data, local_run, local_second_run):
    flags = ["--data", folder.put_folder("data", data), "--max-steps", "3"]
    flags += ["--output", folder.put_folder("run", local_run)]
    flags += ["--init-weights", f"{folder.uri}/run/model.safetensors"]
    before = folder.files("run")
    assert_refused(finish(start(*flags)), f"{folder.uri}/run", "--overwrite")
    assert folder.files("run") == before

    succeed(start(*flags, "--overwrite"))
    files = folder.files("run")
    assert sorted(files) == OUTPUT
    assert files["model.safetensors"] == (local_second_run / "model.safetensors").read_bytes()


def test_a_restart_during_a_streamed_job_changes_nothing(start, folder, data, local_run):
    output = f"{folder.uri}/run"
    job = start("--data", folder.put_folder("data", data), *STREAMED, "--output", output)
    assert any("step 1/" in line for line in job.stderr)
    folder.server.stop()
    try:
        assert any("is away" in line for line in job.stderr)
    finally:
        folder.server.start()
    succeed(job)
    files = folder.files("run")
    assert json.loads(files["summary.json"])["streamed"]
    assert files["model.safetensors"] == (local_run / "model.safetensors").read_bytes()


def test_checkpoints(start, folder, data, local_run):
    flags = ["--data", data, "--epochs", "3", "--checkpoint-dir", f"{folder.uri}/kept"]
    flags += ["--checkpoint-every", "20", "--checkpoint-keep", "2", "--output", f"{folder.uri}/run"]
    succeed(start(*flags, "--max-steps", "50"))
    succeed(start(*flags))
    files = folder.files("run")
    assert json.loads(files["summary.json"])["resumed_step"] == 50
    assert files["model.safetensors"] == (local_run / "model.safetensors").read_bytes()
    assert len(folder.files("kept")) == 2


def test_a_refused_job_leaves_no_output(start, folder):
    job = start("--data", f"{folder.uri}/absent", "--output", f"{folder.uri}/run")
    assert_refused(finish(job), f"{folder.uri}/absent")
    assert not folder.files("run")


@pytest.mark.parametrize("flag", ["--data", "--output", "--init-weights"])
def test_wrong_keys_and_a_missing_bucket(start, data, flag):
    def refusal(uri, **variables):
        flags = {"--data": data, flag: uri}
        return finish(start(*itertools.chain(*flags.items()), **variables))

    result = refusal("s3://common/a", AWS_SECRET_ACCESS_KEY="made-up-other")
    assert_refused(result, "s3://common/a", "secret key")
    assert "made-up" not in result.stderr
    assert_refused(refusal("s3://absent/a"), "no bucket 'absent'")
