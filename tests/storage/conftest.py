import contextlib
import os
import subprocess

import pytest

from tests.storage.probe import Probe
from tests.storage.servers import Minio, NfsServer


@pytest.fixture(scope="session")
def plain_environment(tmp_path_factory):
    """This process's, without any way to the user's cloud."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "PODRING_S3_")) and not name.lower().endswith("_proxy")
    }
    home = tmp_path_factory.mktemp("home")
    return {**kept, "HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture(scope="session")
def memory_disk(tmp_path_factory):
    """memory_disk(size) mounts a new folder, which has no disk to wait for and can be filled."""
    with contextlib.ExitStack() as stack:

        def mount(size):
            folder = tmp_path_factory.mktemp("disk")
            subprocess.run(["mount", "-t", "tmpfs", f"-osize={size}", "tmpfs", folder], check=True)
            stack.callback(subprocess.run, ["umount", folder], check=True)
            return folder

        yield mount


@pytest.fixture(scope="session")
def minio(memory_disk):
    """It has the bucket `common`."""
    with Minio(memory_disk("2g")) as server:
        server.make_bucket("common")
        yield server


@pytest.fixture(scope="session")
def nfs(memory_disk):
    with NfsServer(memory_disk("1g")) as server:
        yield server


@pytest.fixture(params=["s3", "nfs"])
def remote(request, minio, nfs, tmp_path):
    """Each server in turn, with the URI of a folder on it that does not exist yet."""
    if request.param == "s3":
        return minio, f"s3a://common/{tmp_path.name}"
    return nfs, f"{nfs.uri}/{tmp_path.name}"


@pytest.fixture(scope="session")
def environment(plain_environment, minio):
    return {**plain_environment, **minio.environment}


@pytest.fixture
def start_probe(bin_dir, environment):
    with contextlib.ExitStack() as stack:

        def start(*prefix, **variables):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            command = [*prefix, bin_dir / "storage_probe"]
            process = subprocess.Popen(command, env=environment | variables, text=True, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return Probe(process)

        yield start


@pytest.fixture
def probe(start_probe):
    return start_probe()


@pytest.fixture
def assert_conforms(bin_dir, environment):
    def run(root, enter=(), **variables):
        result = subprocess.run(
            [*enter, bin_dir / "storage_test", "--gtest_filter=ConformanceTest.*"],
            env=environment | variables | {"PODRING_STORAGE_ROOT": root},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    return run
