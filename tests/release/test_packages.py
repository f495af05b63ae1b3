"""podring as it is installed, away from the repository and its environment."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT
from tests.e2e.results import summary
from tests.k8s.chart import rendered
from tests.k8s.workspace import MANIFESTS

ENVIRONMENT = ROOT / ".env"
CMAKE = ENVIRONMENT / "bin/cmake"
BARE = {"PATH": "/usr/bin:/bin"}
SCRIPT = """
import json, sys, podring, torch
from podring.metrics import Accuracy

podring.init_context("local", num_nodes=2, cores=1)
estimator = podring.Estimator.from_torch(
    model=torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)),
    optimizer=lambda model, config: torch.optim.AdamW(model.parameters()),
    loss=torch.nn.CrossEntropyLoss(),
    metrics=[Accuracy()],
)
estimator.fit(sys.argv[1], epochs=1, batch_size=32)
print(json.dumps([podring.__file__, estimator.evaluate(sys.argv[1])["Accuracy"]]))
"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def on_bare_system(*command, folder):
    """With glibc, the dataset and `folder`, but no other library."""
    names = ("c.so.6", "dl.so.2", "m.so.6", "pthread.so.0", "resolv.so.2", "rt.so.1")
    glibc = ["/lib64/ld-linux-x86-64.so.2", *(f"/lib/x86_64-linux-gnu/lib{name}" for name in names)]
    binds = [word for path in glibc for word in ("--ro-bind", os.path.realpath(path), path)]
    sandbox = [ROOT / ".env-cluster/bin/bwrap", "--unshare-net", "--unshare-pid", "--clearenv"]
    sandbox += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", *binds]
    return run(*sandbox, "--bind", folder, folder, "--chdir", folder, *command)


def build_example(folder, *settings, env=BARE):
    run(CMAKE, "-S", ROOT / "examples/installed", "-B", folder, *settings, env=env)
    run(CMAKE, "--build", folder, "--parallel", 2, env=env)
    return folder / "trainer"


def accuracy(printed):
    return float(printed.split("accuracy ")[1])


@pytest.fixture(scope="module")
def dist(bin_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "release", "--build", bin_dir.parent, "--output", folder, cwd=ROOT)
    return folder


@pytest.fixture(scope="module")
def home(dist, fashion_mnist, tmp_path_factory):
    """A folder with the dataset, and the tarball unpacked as `podring`."""
    folder = tmp_path_factory.mktemp("a home")
    (tarball,) = dist.glob("*.tar.gz")
    (folder / "podring").mkdir()
    run("tar", "-xf", tarball, "-C", folder / "podring", "--strip-components=1")
    run("cp", "-rL", fashion_mnist, folder / "data")
    yield folder
    run("rm", "-r", folder, tarball)


def test_the_tarball_needs_only_glibc(home):
    def podring(*arguments):
        return on_bare_system("podring/bin/podring", *arguments, folder=home)

    podring("train", "--data", "data", "--output", "out", "--transport", "grpc")
    assert summary(home / "out")["test_accuracy"] > 0.8
    # These two load the modules.
    podring("data", "prepare", "--input", "data", "--output", "ready", "--format", "parquet")
    podring("train", "--data", "ready/parquet", "--engine", "torch", "--max-steps", 3)
    assert "libtorch" in (home / "podring/share/licenses/packages.txt").read_text()


def test_the_tarball_carries_the_chart_and_the_manifests(home):
    shipped = home / "podring/share/podring"
    values = {"nightly": {"enabled": True}}
    assert rendered(values, chart=shipped / "chart") == rendered(values)
    kustomize = (ROOT / ".env-cluster/bin/kubectl", "kustomize")
    assert run(*kustomize, shipped / "manifests") == run(*kustomize, MANIFESTS)


def test_the_systems_compiler_builds_a_program_against_the_tarball(home):
    program = build_example(home / "example", f"-DCMAKE_PREFIX_PATH={home / 'podring'}")
    assert accuracy(on_bare_system(program, "data", folder=home)) > 0.8


def test_the_wheel_finds_the_programs_or_says_how_to_get_them(dist, home, tmp_path):
    (wheel,) = dist.glob("*.whl")
    install = ["install", "--no-deps", "--no-index", "--disable-pip-version-check"]
    run(sys.executable, "-m", "pip", *install, "--target", tmp_path / "site", wheel)
    command = [sys.executable, "-c", SCRIPT, home / "data"]
    env = BARE | {"PYTHONPATH": str(tmp_path / "site")}
    lost = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert "unpack podring's tarball" in lost.stderr

    env["PATH"] += f":{home / 'podring/bin'}"
    file, score = json.loads(run(*command, env=env, cwd=tmp_path))
    assert file.startswith(str(tmp_path))
    assert score > 0.75


def test_cmake_installs_the_programs_and_a_package(bin_dir, fashion_mnist, tmp_path):
    run(CMAKE, "--install", bin_dir.parent, "--prefix", tmp_path / "prefix")
    train = ["train", "--data", fashion_mnist, "--engine", "torch", "--max-steps", 3]
    run(tmp_path / "prefix/bin/podring", *train, env=BARE)
    program = build_example(tmp_path / "example", f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    assert accuracy(run(program, fashion_mnist, env=BARE)) > 0.8


@pytest.mark.long
def test_fetch_content_builds_the_last_commit(fashion_mnist, tmp_path):
    """File by file, as users build it: the presets' unity builds hide a missing include."""
    env = os.environ | {"PATH": f"{ENVIRONMENT / 'bin'}:{os.environ['PATH']}"}
    settings = [f"-DPODRING_GIT={ROOT.as_uri()}", f"-DCMAKE_PREFIX_PATH={ENVIRONMENT}", "-GNinja"]
    program = build_example(tmp_path / "example", *settings, env=env)
    assert accuracy(run(program, fashion_mnist, env=BARE)) > 0.8
    run(CMAKE, "--install", tmp_path / "example", "--prefix", tmp_path / "prefix")
    output = tmp_path / "out"
    run(tmp_path / "prefix/bin/podring", "train", "--data", fashion_mnist, "--output", output)
    assert summary(output)["test_accuracy"] > 0.8
