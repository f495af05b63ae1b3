"""Cluster mode takes files that no Secret can hold, with or without storage that both sides see."""

import contextlib
import json
import os
import select
import shutil
import socket
import socketserver
import sys
import threading
from urllib.parse import urlsplit

import pytest
import yaml

from tests.e2e.results import summary, weights_hash
from tests.k8s.workspace import BRIEF, ENDLESS, manifest, only_error

MODEL = """
from torch import nn


def model_creator(config):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(1024), nn.ReLU(), nn.Linear(1024, 1024),
                         nn.ReLU(), nn.Linear(1024, 10))
"""


@pytest.fixture
def large_file(space):
    (space.folder / "large").write_bytes(os.urandom(2 << 20))
    return ("--files", "large")


def test_a_detached_job_keeps_its_model_through_the_loss_of_its_driver(space, train, small_dataset):
    (space.folder / "model.py").write_text(MODEL)
    start = train("--data", small_dataset, "--model", space.folder / "model.py", "--max-steps", 1)
    assert (start / "model.safetensors").stat().st_size > 4 << 20
    # The data travels too, so that several files share the stream.
    shutil.make_archive(space.folder / "set", "tar", small_dataset)
    with (space.folder / "set.tar").open("ab") as padded:
        padded.write(bytes(1 << 20))
    training = ("--model", start, "--max-steps", 20)
    submit = ("train", *space.flags("cluster"), *training, "--output", "/data/out", "--detach")
    # The executors cannot start until the first driver has gone.
    held = ("--executor-node-selector", "turn=second")
    job = space.succeed(*submit, *held, "--archives", "set.tar#set", "--data", "set").stdout.strip()
    assert len(json.dumps(space.objects("secrets") + space.objects("jobs"))) < 100_000

    (driver,) = space.names("pods", "driver")
    space.cluster.kubectl("delete", "pod", "-n", space.namespace, driver)
    space.cluster.kubectl("label", "node", "node-1", "turn=second")
    try:
        space.succeed("wait", job)
    finally:
        space.cluster.kubectl("label", "node", "node-1", "turn-")
    output = space.export / "out"
    assert weights_hash(output) == weights_hash(train("--data", small_dataset, *training))
    assert summary(output)["job"] == job
    assert not list(output.glob(".*"))


def test_a_large_model_gives_the_scores_of_a_local_run(space, small_dataset):
    (space.folder / "model.py").write_text(MODEL)
    train = ("train", "--data", small_dataset, "--model", "model.py", "--output", "trained")
    space.succeed(*train, env={"PODRING_PYTHON": sys.executable})
    evaluate = ("evaluate", "--model", "trained", "--output")
    space.succeed(*evaluate, "local.json", "--data", small_dataset)
    remote = space.succeed(
        *evaluate, "/data/pod.json", "--data=/data/small", *space.flags("cluster")
    )
    assert "sending" in remote.stderr
    assert (space.export / "pod.json").read_text() == (space.folder / "local.json").read_text()


def test_a_refused_job_leaves_no_copy_in_the_output(space, large_file):
    output = space.export / "out"
    output.mkdir()
    output.chmod(0o777)
    (output / "notes").touch()
    job = ("train", *space.flags("cluster"), *BRIEF, *large_file, "--output", "/data/out")
    assert "already exists" in only_error(space.run(*job), 2)
    assert [path.name for path in output.iterdir()] == ["notes"]


@pytest.fixture
def lossy_kubeconfig(space):
    """Leads through a relay that drops a connection at its first answer to over 2 MiB."""
    server = urlsplit(space.cluster.server)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with space.cluster.machine.entered():
                api = socket.create_connection((server.hostname, server.port))
            sent = 0
            with api, contextlib.suppress(ConnectionError):
                while True:
                    source = select.select([self.request, api], [], [])[0][0]
                    data = source.recv(1 << 16)
                    if not data or (source is api and sent > 2 << 20):
                        return
                    sent += 0 if source is api else len(data)
                    (self.request if source is api else api).sendall(data)

    with space.cluster.machine.entered():
        relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    config = yaml.safe_load(space.kubeconfig.read_text())
    address = "https://{}:{}".format(*relay.server_address)
    config["clusters"][0]["cluster"] |= {"server": address, "tls-server-name": server.hostname}
    file = space.folder / "lossy.kubeconfig"
    file.write_text(yaml.safe_dump(config))
    with relay:
        threading.Thread(target=relay.serve_forever).start()
        yield file
        relay.shutdown()


def test_a_job_detaches_though_the_receipt_for_its_files_is_lost(
    space, large_file, lossy_kubeconfig
):
    job = ("train", *space.flags("cluster"), *ENDLESS, *large_file, "--detach")
    result = space.succeed(*job, env={"KUBECONFIG": lossy_kubeconfig})
    assert "the connection broke off" in result.stderr
    assert f"{result.stdout.strip()}  Running" in space.succeed("status").stdout


def test_a_driver_that_gets_no_files_says_so(space, large_file):
    job = ("train", *space.flags("cluster"), *BRIEF, *large_file, "--startup-timeout", "1s")
    preview = space.succeed(*job, "--dry-run")
    assert "cannot be applied as it is" in preview.stderr
    space.cluster.kubectl("apply", "-f", "-", input=preview.stdout)
    assert "files have not arrived" in only_error(space.run("wait", "podring"), 1)


def test_the_upload_path_serves_a_user_who_may_not_attach(space, large_file):
    _, role, _ = manifest("rbac.yaml", space.namespace)
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["pods/attach"]]
    space.cluster.apply(space.namespace, role)
    job = ("train", *space.flags("cluster"), *BRIEF, *large_file)
    assert "pods/attach" in only_error(space.run(*job), 2)
    assert space.names("jobs") == []
    space.succeed(*job, "--volume", f"claim:data:{space.export}", "--upload-path", space.export)
    assert [path.name for path in space.export.iterdir()] == ["small"]
