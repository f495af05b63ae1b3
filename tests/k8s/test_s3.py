"""Jobs whose data is on a real MinIO or NFS server, which pods reach over the network."""

import base64
import contextlib
import json
import shutil
import tarfile

import psutil
import pytest

from tests.k8s.workspace import BRIEF, conf, manifest, only_error, wait_for
from tests.storage.servers import Minio, NfsServer

ENDPOINT = "http://minio.minio:9000"
S3A = {
    "spark.hadoop.fs.s3a.endpoint": ENDPOINT,
    "spark.hadoop.fs.s3a.access.key": Minio.access_key,
    "spark.hadoop.fs.s3a.secret.key": Minio.secret_key,
    "spark.hadoop.fs.s3a.path.style.access": "true",
    "spark.hadoop.fs.s3a.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
    "spark.hadoop.fs.s3a.fast.upload": "true",
}
NO_METADATA = ("--env", "AWS_EC2_METADATA_DISABLED=true")


def on_the_machine(cluster):
    return {
        "host": cluster.machine.address,
        "enter": ["nsenter", f"--net={cluster.machine.namespace}"],
    }


@pytest.fixture(scope="module")
def minio(cluster, small_dataset, tmp_path_factory):
    """Its bucket `common` holds a synthetic dataset in `small`."""
    with Minio(tmp_path_factory.mktemp("minio"), port=9000, **on_the_machine(cluster)) as server:
        with cluster.machine.entered():
            server.make_bucket("common")
            server.put_folder("common/small", small_dataset)
        yield server


@pytest.fixture(scope="module")
def small_model(train, small_dataset):
    return (train("--data", small_dataset, "--max-steps", 3) / "model.safetensors").read_bytes()


def as_options(properties):
    return [word for key, value in properties.items() for word in ("--conf", f"{key}={value}")]


def assert_no_keys(text):
    for key in (Minio.access_key, Minio.secret_key):
        assert key not in text
        assert base64.b64encode(key.encode()).decode() not in text


def run_watched(space, *arguments):
    """Expects success and six pods, and that nothing in sight meanwhile holds a key."""
    before = set(space.names("pods"))
    job = space.start(*arguments)
    objects, command_lines = {}, {}

    def look():
        ended = job.process.poll() is not None
        for plural in ("pods", "jobs", "events", "configmaps"):
            objects.update({(plural, o["metadata"]["name"]): o for o in space.objects(plural)})
        for process in space.cluster.pod_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                command_lines[process.pid] = process.cmdline() or command_lines.get(process.pid)
        return ended

    wait_for(look, "the job's end", seconds=180)
    assert job.process.returncode == 0, job.log
    assert len({name for plural, name in objects if plural == "pods"} - before) == 6
    assert command_lines
    assert_no_keys(json.dumps([*objects.values(), *command_lines.values(), job.log]))


def test_sparks_two_lines(space, minio, fashion_mnist, train, capfd):
    with space.cluster.machine.entered():
        minio.put_folder("common/idx", fashion_mnist)
    line = ["submit", "--master", f"k8s://{space.cluster.server}", "--deploy-mode", "cluster"]
    line += as_options(S3A) + conf(
        executor_instances=5,
        kubernetes_namespace=space.namespace,
        kubernetes_authenticate_driver_serviceAccountName="podring",
        kubernetes_container_image=space.cluster.image,
        hadoop_validateOutputSpecs="false",
    )

    prepare = ["data", "prepare", "--input", "s3a://common/idx", "--output", "s3a://common/mnist"]
    run_watched(space, *line, *prepare, "--num_partitions", 5, *NO_METADATA)
    with space.cluster.machine.entered():
        for folder, stem in (("csv", "part-"), ("tfr", "part-r-")):
            for split in ("train", "test"):
                names = minio.objects(f"common/mnist/{folder}/{split}")
                assert "_SUCCESS" in names
                parts = [name for name in names if not name.startswith(("_", "."))]
                assert parts == [f"{stem}{number:05}" for number in range(5)]

    volume = "spark.kubernetes.executor.volumes.persistentVolumeClaim.volume"
    for setting in ("mount.path=/pvc", "mount.readOnly=false", "options.claimName=data"):
        line += ["--conf", f"{volume}.{setting}"]
    line += ["train", "--images_labels", "s3a://common/mnist/csv/train", "--max_steps", 100]
    run_watched(space, *line, "--export_dir", "/pvc/mnist_export", *NO_METADATA)

    export = space.export / "mnist_export"
    local = train("--data", fashion_mnist, "--replicas", 5, "--max-steps", 100)
    assert (export / "model.safetensors").read_bytes() == (local / "model.safetensors").read_bytes()
    assert json.loads((export / "summary.json").read_text())["test_samples"] == 10_000
    for file in export.iterdir():
        assert_no_keys(file.read_text("latin-1"))
    assert_no_keys(capfd.readouterr().out)

    # The finished drivers own the only Secrets that are left.
    for driver in space.names("jobs", "driver"):
        space.succeed("kill", driver)
    space.assert_clean()


def test_the_shells_keys_for_a_server_that_only_pods_know(space, minio, small_model):
    shell = {**minio.environment, "AWS_ENDPOINT_URL": ENDPOINT}
    job = ("train", *space.flags(volume=None), *NO_METADATA, "--max-steps", 3)
    log = space.succeed(
        *job, "--data", "s3://common/small", "--output", "s3://common/out", env=shell
    ).stderr
    assert log.count("AWS_SECRET_ACCESS_KEY") == 1
    assert_no_keys(log)
    with space.cluster.machine.entered():
        assert minio.get("common/out/model.safetensors") == small_model

    error = only_error(space.run(*job, "--data", "s3://absent/small", env=shell), 2)
    assert "s3://absent" in error
    assert "volume" not in error
    space.assert_clean()


def test_streamed_files_are_kept_in_the_bucket_until_the_job_ends(space, minio):
    (space.folder / "large").write_bytes(bytes(2 << 20))
    shell = {**minio.environment, "AWS_ENDPOINT_URL": ENDPOINT}
    job = ("train", *space.flags("cluster", volume=None), *NO_METADATA, "--max-steps", 3)
    job += ("--data", "s3://common/small", "--output", "s3://common/streamed", "--files", "large")
    # The executors wait for this label.
    name = space.succeed(*job, "--executor-node-selector=go=on", "--detach", env=shell).stdout
    (copy,) = minio.objects("common/streamed")
    space.cluster.kubectl("label", "node", "node-1", "go=on")
    try:
        space.succeed("wait", name.strip())
    finally:
        space.cluster.kubectl("label", "node", "node-1", "go-")
    assert copy not in minio.objects("common/streamed")


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_the_shells_endpoint_region_and_authority(space, mode):
    credentials = space.cluster.credentials
    credentials.add_server("minio", space.cluster.machine.address)
    certificates = space.folder / "minio/certs"
    certificates.mkdir(parents=True)
    shutil.copy(credentials.certificate("minio"), certificates / "public.crt")
    shutil.copy(credentials.key("minio"), certificates / "private.key")
    # As large as a system's own bundle, which no argument or variable could hold.
    (space.folder / "ca.pem").write_text(credentials.authority.read_text() * 400)
    (space.folder / "config").write_text("[default]\nregion = eu-north-1\n")
    state = space.folder / "minio"
    (state / "objects/private").mkdir(parents=True)
    with Minio(state, port=9443, region="eu-north-1", **on_the_machine(space.cluster)) as server:
        shell = {
            **server.environment,
            "AWS_ENDPOINT_URL": None,
            "AWS_ENDPOINT_URL_S3": server.endpoint,
            "AWS_CA_BUNDLE": "ca.pem",
            "AWS_CONFIG_FILE": "config",
        }
        job = ("train", *space.flags(mode), *NO_METADATA, *BRIEF, "--output", "s3://private/out")
        # A pod that missed the endpoint gets no further than its own loopback.
        job += ("--env", "https_proxy=http://127.0.0.1:9", "--env", f"no_proxy={server.host}")
        space.succeed(*job, env=shell)
        assert "model.safetensors" in server.objects("private/out")


def test_sparks_keys_with_a_local_master(space, minio, small_model):
    line = as_options({**S3A, "spark.hadoop.fs.s3a.endpoint": minio.endpoint})
    job = ("train", "--data", "s3a://common/small", "--max_steps", 3)
    shell = {"AWS_SESSION_TOKEN": "of-other-keys", "AWS_EC2_METADATA_DISABLED": "true"}
    report = space.succeed("submit", *line, "data", "inspect", "s3a://common/small", env=shell)
    assert "1x28x28" in report.stdout
    space.succeed("submit", *line, *job, "--output", "s3a://common/local", env=shell)
    with space.cluster.machine.entered():
        assert minio.get("common/local/model.safetensors") == small_model


def test_a_job_with_its_keys_in_a_secret_fetches_an_archive(
    space, minio, small_dataset, small_model
):
    with tarfile.open(space.folder / "set.tar.gz", "w:gz") as archive:
        archive.add(small_dataset, arcname=".")
    with space.cluster.machine.entered():
        minio.put("common/set.tar.gz", (space.folder / "set.tar.gz").read_bytes())
    properties = "".join(f"{key} {value}\n" for key, value in S3A.items())
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "spark"}}
    secret["stringData"] = {"job.conf": properties}

    line = ["submit", "--master", "k8s", "--properties-file", "/data/job.conf"]
    line += ["--archives", "s3a://common/set.tar.gz#set", "train", "--data", "set", *NO_METADATA]
    line += ["--max_steps", "3", "--output", "s3a://common/job"]
    (job,) = manifest("train.yaml", space.namespace)
    pod = job["spec"]["template"]["spec"]
    pod["volumes"][0] = {"name": "data", "secret": {"secretName": "spark"}}
    pod["containers"][0].update(
        image=space.cluster.image,
        command=["podring"],
        args=line,
        env=[{"name": "AWS_EC2_METADATA_DISABLED", "value": "true"}],
    )
    space.cluster.apply(space.namespace, secret, job)

    wait_for(lambda: space.objects("jobs", "driver")[0]["status"].get("conditions"), "its end")
    log = space.succeed("logs", "podring-train").stdout
    assert "saved to s3a://common/job" in log, log
    assert_no_keys(log)
    with space.cluster.machine.entered():
        assert minio.get("common/job/model.safetensors") == small_model
    wait_for(lambda: space.names("secrets") == ["spark"], "the executors' Secret to go")


def test_pods_without_privileges_use_nfs_without_a_mount(space, small_dataset, small_model):
    with NfsServer(space.folder / "nfs", port=2049, **on_the_machine(space.cluster)) as server:
        server.folder.chmod(0o777)
        shutil.copytree(small_dataset, server.folder / "small").chmod(0o755)
        job = ("--data", f"{server.uri}/small", "--max-steps", 3, "--output", f"{server.uri}/out")
        space.succeed("train", *space.flags("cluster", volume=None), *job)
    model = server.folder / "out/model.safetensors"
    assert model.read_bytes() == small_model
    assert model.stat().st_uid == 65532
