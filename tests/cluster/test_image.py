"""The image without LibTorch, and pushing it. test_pods.py runs pods from the whole one."""

import json
import subprocess
import sys

import pytest

from tests.cluster.images import build_image, unpack
from tests.cluster.tools import ROOT, call, wait_until


@pytest.fixture(scope="module")
def small_image(bin_dir, tmp_path_factory):
    output = tmp_path_factory.mktemp("image")
    build_image(bin_dir.parent, output, "--without-torch")
    unpack(output / "oci", output / "unpacked")
    return output


def test_image_holds_the_root_that_docker_would_copy(small_image):
    call("diff", "--recursive", "--no-dereference", "root", "unpacked/root", cwd=small_image)
    assert not list(small_image.glob("root/**/*torch*"))
    assert "BEGIN CERT" in (small_image / "root/etc/ssl/certs/ca-certificates.crt").read_text()


def test_programs_need_nothing_from_this_machine(small_image, bin_dir):
    inside = ["bwrap", "--unshare-all", "--proc", "/proc", "--dev", "/dev"]
    for folder in (small_image / "root").iterdir():
        inside += ["--ro-bind", folder, f"/{folder.name}"]
    version = call(*inside, "/opt/podring/bin/podring", "--version")
    assert version == call(bin_dir / "podring", "--version")


def test_push(cluster, bin_dir, small_image, tmp_path):
    # The user's machine has a loopback of its own, where every port is free.
    machine, registry = cluster.machine, "127.0.0.1:5000"
    reference = f"{registry}/podring:1"
    push = [sys.executable, "-m", "k8s.image", "--build", bin_dir.parent, "--output", tmp_path]
    push += ["--without-torch", reference]
    serve = ["crane", "registry", "serve", "--address", registry]
    with machine.popen(*serve, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: not machine.run("crane", "catalog", registry).returncode, "crane")
            refused = machine.run(*push, cwd=ROOT)
            pushed = machine.run(*push, "--insecure", cwd=ROOT)
            stored = machine.run("crane", "config", reference)
        finally:
            server.kill()
    assert refused.returncode == 1
    assert f"could not push {reference}" in refused.stderr
    assert pushed.returncode == 0, pushed.stderr
    config = json.loads(stored.stdout)["config"]
    assert config.items() >= {"User": "65532:65532", "Entrypoint": ["podring"]}.items()
    # The same build gives the same image.
    assert (tmp_path / "oci/index.json").read_text() == (small_image / "oci/index.json").read_text()
