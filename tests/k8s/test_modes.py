"""Each way onto the cluster trains on the real dataset, to the bytes of a local run."""

import json
import os
import re
import shutil
import tarfile

import pytest
import yaml

from tests.k8s.workspace import BRIEF, ENDLESS, MANIFESTS, only_error, wait_for
from tests.support import mirror_of

TRAINING = ("--replicas", "5", "--max-steps", "200")


@pytest.fixture(scope="module")
def local_model(train, fashion_mnist):
    return (
        train("--data", fashion_mnist, *TRAINING, "--num-executors", 1) / "model.safetensors"
    ).read_bytes()


@pytest.fixture
def real_data(space, fashion_mnist):
    shutil.copytree(fashion_mnist, space.export / "fashion-mnist")
    return ("--data", "/data/fashion-mnist", *TRAINING)


def test_client_mode_with_five_executors(space, real_data, local_model):
    flags = [*space.flags()[2:], "--master", f"k8s://{space.cluster.server}", "--num-executors", 5]
    # The first three pods then take a node each, so that the ranks cannot be in the order of ids.
    spread = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"podring/role": "executor"}},
    }
    template = {"apiVersion": "v1", "kind": "Pod", "spec": {"topologySpreadConstraints": [spread]}}
    (space.folder / "spread.yaml").write_text(yaml.safe_dump(template))
    flags += ["--pod-template", "spread.yaml"]
    result = space.succeed("train", *flags, *real_data, "--output", "out")
    assert (space.folder / "out/model.safetensors").read_bytes() == local_model
    summary = json.loads((space.folder / "out/summary.json").read_text())
    assert (summary["transport"], summary["test_samples"]) == ("grpc", 10_000)
    assert set(re.findall(r"info +executor (\d): ", result.stderr)) == set("01234")

    events = "\n".join(event["message"] for event in space.objects("events"))
    node_of = dict(re.findall(r"assigned \S+-(\d) to (\S+)", events))
    ranks = dict(re.findall(r"executor (\d): joined as rank (\d) of 5", result.stderr))
    route = [node_of[executor] for executor in sorted(ranks, key=ranks.get)]
    assert (len(route), len(set(route))) == (5, 3)
    assert route == sorted(route, key=route.index)
    space.assert_clean()


def test_cluster_mode(space, real_data, local_model):
    result = space.succeed(
        "train", *space.flags("cluster"), *real_data, "--name", "lenet", "--output", "/data/out"
    )
    assert (space.export / "out/model.safetensors").read_bytes() == local_model
    assert "test accuracy" in result.stderr
    assert re.search(r"job lenet-\w{8} succeeded, exit code: 0$", result.stderr)
    space.assert_clean(finished_driver=True)
    (job,) = space.names("jobs")
    assert re.fullmatch(r"lenet-\w{8}-driver", job)


def test_the_shipped_manifests(cluster, train, fashion_mnist, bin_dir, tmp_path):
    """As they are, but for the mirror."""
    export = cluster.export()
    shutil.copytree(MANIFESTS, tmp_path / "base")
    with cluster.machine.entered(), mirror_of(fashion_mnist, cluster.machine.address) as url:
        change = [
            {"op": "replace", "path": "/spec/template/spec/containers/0/env/0/value", "value": url}
        ]
        overlay = {
            "resources": ["base"],
            "patches": [{"target": {"name": "podring-dataset"}, "patch": json.dumps(change)}],
        }
        (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
        cluster.kubectl("apply", "-k", tmp_path)
        followed = cluster.machine.run(
            bin_dir / "podring", "logs", "--namespace", "podring", "--follow", "podring-train"
        )
    assert "saved to /data/runs/lenet" in followed.stdout, followed.stdout + followed.stderr
    cluster.kubectl("wait", "-n", "podring", "--for=condition=complete", "job", "--all")
    local = train("--data", fashion_mnist, "--epochs", 2)
    assert (export / "runs/lenet/model.safetensors").read_bytes() == (
        local / "model.safetensors"
    ).read_bytes()
    left = lambda: cluster.get("podring", "jobs,pods,secrets")["items"]  # noqa: E731
    wait_for(lambda: len(left()) == 4, "all but the two Jobs and their pods to go")


def test_an_executor_writes_an_output_that_only_it_can_see(space):
    job = ("train", *space.flags(), *BRIEF, "--output", "/data/runs/a")
    space.succeed(*job)
    assert json.loads((space.export / "runs/a/summary.json").read_text())["steps"] == 3
    assert "--overwrite" in only_error(space.run(*job), 2)
    space.succeed(*job, "--overwrite")


def test_the_torch_engine_runs_in_the_image(space, train, small_dataset):
    space.succeed("train", *space.flags(), *BRIEF, "--engine", "torch", "--output", "out")
    local = train("--data", small_dataset, "--max-steps", 3, "--engine", "torch")
    assert (space.folder / "out/model.safetensors").read_bytes() == (
        local / "model.safetensors"
    ).read_bytes()


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_files_and_initial_weights_travel_with_the_job(space, train, small_dataset, mode):
    start = train("--data", small_dataset, "--max-steps", 2) / "model.safetensors"
    with tarfile.open(space.folder / "set.tar.gz", "w:gz") as archive:
        archive.add(small_dataset, arcname=".")
    training = ("--max-steps", 3, "--init-weights", start)
    space.succeed(
        "train",
        *space.flags(mode),
        *training,
        "--archives",
        "set.tar.gz#set",
        "--data",
        "set",
        "--output",
        "/data/out",
    )
    local = train("--data", small_dataset, *training)
    assert (space.export / "out/model.safetensors").read_bytes() == (
        local / "model.safetensors"
    ).read_bytes()


AWKWARD = "$(HOME) $$ $(PODRING_POD_IP) \"double\" 'single' \\ #: {{x}}\nsecond line é"


@pytest.mark.parametrize(
    "name", ["My_Job", "N" * 200, AWKWARD], ids=["capitals", "long", "awkward"]
)
def test_names_and_arguments_arrive_intact(space, name):
    shutil.copytree(space.export / "small", space.export / AWKWARD)
    data, output = f"/data/{AWKWARD}", f"out {AWKWARD}"
    space.succeed(
        "train",
        *space.flags("cluster"),
        "--name",
        name,
        "--data",
        data,
        "--max-steps",
        1,
        "--output",
        f"/data/{output}",
    )
    spec = json.loads((space.export / output / "summary.json").read_text())["spec"]
    assert (spec["name"], spec["data"]["uri"]) == (name, data)
    assert json.loads(space.succeed("status", "--json", name).stdout)["jobs"][0]["name"] == name


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_variables_arrive_intact_and_secret_ones_stay_out_of_specs(space, mode):
    secret = "made-up-$(HOME)-hunter2"
    given = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "given"},
        "stringData": {"key": "from a Secret"},
    }
    space.cluster.apply(space.namespace, given)
    variables = (
        "--env",
        f"PLAIN={AWKWARD}",
        "--env",
        f"AWS_SECRET_ACCESS_KEY={secret}",
        "--secret-env",
        "GIVEN=given:key",
    )
    job = space.start("train", *space.flags(mode), *ENDLESS, *variables).training()
    process = space.cluster.pod_process(space.namespace, space.names("pods", "executor")[0])
    environment = process.environ()
    assert [environment[name] for name in ("PLAIN", "AWS_SECRET_ACCESS_KEY", "GIVEN")] == [
        AWKWARD,
        secret,
        "from a Secret",
    ]
    assert process.uids().real != 0
    assert not os.path.exists(f"/proc/{process.pid}/root/var/run/secrets/kubernetes.io")  # noqa: PTH110
    visible = json.dumps([space.objects("pods"), space.objects("jobs"), process.cmdline(), job.log])
    assert "hunter2" not in visible
    assert "PRIVATE KEY" not in visible


def test_the_queue_holds_the_start_up_timeout(space):
    """Kueue gates the pods of a group, as this template does, until it admits them."""
    gated = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
    job = space.start(
        "train",
        *space.flags(),
        *BRIEF,
        "--queue",
        "team",
        "--pod-template",
        json.dumps(gated),
        "--startup-timeout",
        "4s",
    )
    job.wait_for_log("waiting for the queue")
    with pytest.raises(AssertionError, match="in vain"):
        wait_for(lambda: job.process.poll() is not None, "the job to give up", seconds=5)
    for pod in space.names("pods"):
        space.cluster.kubectl(
            "patch", "-n", space.namespace, "pod", pod, "-p", '{"spec": {"schedulingGates": null}}'
        )
    assert job.result().returncode == 0, job.log
