"""Python on the driver and none on the executors: examples/orca, and a model.py."""

import json
import shutil
import signal
import sys
import zipfile

import numpy as np
import pytest
import torch
import yaml

from tests.cluster.tools import call
from tests.k8s.spark_lines import MOUNT, orca_line
from tests.k8s.workspace import conf, wait_for
from tests.python.example import EXAMPLE, TRAINING, evaluated, script_variables


@pytest.fixture
def example(space, fashion_slice):
    """The scripts in the user's folder, and the dataset on the claim."""
    for name in ("train.py", "model.py"):
        shutil.copy(EXAMPLE / name, space.folder)
    shutil.copytree(fashion_slice, space.export, dirs_exist_ok=True)
    space.export.chmod(0o777)


def spark_line(space, mode):
    """Spark's own, but with the one core of the local run."""
    with zipfile.ZipFile(space.folder / "a.zip", "w") as archive:
        archive.writestr("unused.py", "")
    (space.folder / "spark.conf").write_text("spark.shuffle.reduceLocality.enabled  false\n")
    keep = conf(kubernetes_executor_deleteOnTermination="false")
    return [*orca_line(space, mode, "spark.conf"), "--executor-cores", "1", *keep]


def assert_as_on_this_machine(local_example, log, saved):
    assert evaluated(log) == evaluated(local_example.log)
    weights = [torch.load(file)["models"] for file in (saved, local_example.saved)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def images(space, role):
    return [pod["spec"]["containers"][0]["image"] for pod in space.objects("pods", role)]


def test_the_example_in_client_mode(space, example, local_example, bin_dir):
    """The volume is not at its path here, so the stored data is sent."""
    script = ["train.py", "--cluster_mode", "spark-submit", "--data_dir", space.export, *TRAINING]
    result = space.succeed(*spark_line(space, "client"), *script, env=script_variables(bin_dir))
    assert_as_on_this_machine(local_example, result.stdout, space.folder / "lenet.pt")
    # Those of fit evaluate too.
    assert images(space, "executor") == [space.cluster.image] * 2


def test_the_example_in_cluster_mode(space, example, local_example):
    """The stored data goes through the upload path."""
    script = ["train.py", "--data_dir", MOUNT, "--model_path", f"{MOUNT}/lenet.pt", *TRAINING]
    before = {path.name for path in space.export.iterdir()}
    log = space.succeed(*spark_line(space, "cluster"), *script).stderr
    assert_as_on_this_machine(local_example, log, space.export / "lenet.pt")
    assert f"{MOUNT}/podring-upload-" in log
    assert {path.name for path in space.export.iterdir()} == before | {"lenet.pt"}
    assert images(space, "driver") == [f"{space.cluster.image}-python"]
    assert images(space, "executor") == [space.cluster.image] * 2


def test_the_example_from_its_job(space, example, local_example):
    for name in ("train.py", "model.py"):
        shutil.copy(EXAMPLE / name, space.export)
    job = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    job["metadata"]["namespace"] = space.namespace
    pod = job["spec"]["template"]["spec"]
    pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = "data"
    pod["containers"][0]["args"] += TRAINING
    space.cluster.apply(space.namespace, job)

    def conditions():
        return space.cluster.get(space.namespace, "job/podring-orca")["status"].get("conditions")

    outcome = wait_for(conditions, "the Job's end", seconds=180)
    log = space.cluster.kubectl("logs", "-n", space.namespace, "job/podring-orca")
    assert "FailureTarget" not in [condition["type"] for condition in outcome], log
    assert_as_on_this_machine(local_example, log, space.export / "lenet.pt")
    wait_for(lambda: not space.names("pods", "executor") and not space.names("secrets"), "clean-up")


SELF_SUBMITTING = """
import sys, torch, podring

podring.init_context(
    "k8s-cluster", container_image=sys.argv[1], cores=1, extra_python_lib="model.py",
    conf={"spark.kubernetes.authenticate.driver.serviceAccountName": "podring"},
)
from model import model_creator

pairs = torch.utils.data.TensorDataset(torch.randn(64, 1, 28, 28), torch.arange(64) % 10)
estimator = podring.Estimator.from_torch(model=model_creator)
estimator.save("early.pt")
estimator.fit(torch.utils.data.DataLoader(pairs, 32, num_workers=1), epochs=1_000_000)
"""


def test_a_script_submits_itself_and_an_interrupt_ends_all(space, example, bin_dir):
    (space.folder / "script.py").write_text(SELF_SUBMITTING)
    job = space.start(
        "script.py", space.cluster.image, program=sys.executable, env=script_variables(bin_dir)
    ).wait_for_log("podring: epoch ")
    assert "model_path is in /work, which ends with the driver's pod" in job.log

    (executor,) = space.names("pods", "executor")
    root = f"/proc/{space.cluster.pod_process(space.namespace, executor).pid}/root/"
    files = call("find", *(root + folder for folder in ("bin", "lib", "opt", "usr", "work")))
    assert "podring-executor" in files
    assert "python" not in files.lower()
    assert ".py" not in files

    job.process.send_signal(signal.SIGINT)
    assert job.result().returncode == -signal.SIGINT
    space.assert_clean()


SHORT_SCRIPT = """
import sys, numpy, podring  # NumPy comes before PyTorch, as in most scripts.

podring.init_context("k8s-cluster", container_image=sys.argv[1], conf={
    "spark.kubernetes.authenticate.driver.serviceAccountName": "podring"})
print("ran to its end")
"""


def test_a_script_that_submits_itself_outlives_its_terminal(space, bin_dir):
    (space.folder / "script.py").write_text(SHORT_SCRIPT)
    job = space.start(
        "script.py", space.cluster.image, program=sys.executable, env=script_variables(bin_dir)
    )
    job.wait_for_log("submitted Job").process.send_signal(signal.SIGHUP)
    assert job.result().returncode == -signal.SIGHUP
    assert "ran to its end" in space.succeed("logs", "--follow", "script*").stdout


def test_a_model_file_trains_in_cluster_mode_and_is_used_on_the_cluster(space, example, bin_dir):
    variables = script_variables(bin_dir)
    data = ("--data", "/data/small")
    training = ("--model", "model.py", "--config", "lr=0.03", "--shape", "1x28x28", "--epochs", 8)
    output = ("--output", "/data/out")
    space.succeed("train", *space.flags("cluster"), *data, *training, *output, env=variables)
    assert images(space, "driver") == [space.cluster.image]
    summary = json.loads((space.export / "out/summary.json").read_text())
    assert summary["test_accuracy"] > 0.5

    scoring = ("--model", "/data/out", "--output", "/data/scores.json")
    space.succeed("evaluate", *space.flags("cluster"), *data, *scoring)
    scores = json.loads((space.export / "scores.json").read_text())
    assert (scores["samples"], scores["accuracy"]) == (64, summary["test_accuracy"])

    model = ("--model", space.export / "out")
    space.succeed("predict", *space.flags(), *data, *model, "--output", "pods.npy")
    space.succeed("predict", "--data", space.export / "small", *model, "--output", "here.npy")
    predictions = np.load(space.folder / "pods.npy")
    assert predictions.shape == (64, 10)
    np.testing.assert_array_equal(predictions, np.load(space.folder / "here.npy"))
