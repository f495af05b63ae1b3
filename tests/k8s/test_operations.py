"""What a platform team does to jobs that nobody watches: drain, wait, list and collect logs."""

import json
import re
import signal
from pathlib import Path

import pytest

from tests.e2e.results import summary, weights_hash
from tests.k8s.workspace import BRIEF, ENDLESS, conf, only_error, wait_for
from tests.recovery.jobs import send
from tests.watch.browser import Page

MISSING = ("--data", "/data/absent", "--output", "/data/out")
# Its executors have their last word after the traceback.
FAILING_SCRIPT = """
import podring, torch

podring.init_context()
pairs = torch.utils.data.TensorDataset(torch.randn(64, 4), torch.arange(64) % 2)
estimator = podring.Estimator.from_torch(model=torch.nn.Linear(4, 2))
estimator.fit(torch.utils.data.DataLoader(pairs, 32))
raise ValueError("too few clicks")
"""


def job_spec(space, *flags, **fields):
    """That of a user's own Job, which runs `podring train`."""
    container = {
        "name": "main",
        "image": space.cluster.image,
        "args": ["train", "--master=k8s", "--volume=claim:data:/data", *map(str, flags)],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "serviceAccountName": "podring",
        "restartPolicy": "Never",
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        "containers": [container],
    }
    template = {"metadata": {"labels": {"podring/role": "driver"}}, "spec": pod}
    return {"backoffLimit": 0, "template": template, **fields}


def create(space, kind, name, spec):
    batch = {"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    space.cluster.apply(space.namespace, batch)


def status(space, *name):
    return json.loads(space.succeed("status", "--json", *name).stdout)["jobs"]


def listening_ports(space, pod):
    process = space.cluster.pod_process(space.namespace, pod["metadata"]["name"])
    tables = "".join(path.read_text() for path in Path(f"/proc/{process.pid}/net").glob("tcp*"))
    return {int(port, 16) for port in re.findall(r":(\w{4}) 0+:0000 0A", tables)}


@pytest.fixture
def spot(space):
    """Flags for the executors alone to run on node-1 and node-2, which only they tolerate."""
    kubectl, nodes = space.cluster.kubectl, ("node-1", "node-2")
    kubectl("label", "node", *nodes, "capacity=spot")
    kubectl("taint", "node", *nodes, "spot:NoSchedule")
    yield ("--executor-node-selector", "capacity=spot", "--executor-toleration", "spot")
    kubectl("label", "node", *nodes, "capacity-")
    kubectl("taint", "node", *nodes, "spot-")
    kubectl("uncordon", *space.cluster.nodes)


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_training_goes_on_through_a_plain_drain(space, spot, train, small_dataset, mode):
    training = ("--model", "cnn", "--epochs", 30, "--replicas", 2)
    places = ("--data", "/data/small", "--output", "/data/out")
    job = space.start("train", *space.flags(mode), *spot, *places, *training).training()
    pod = space.objects("pods", "executor")[0]
    name = pod["metadata"]["name"]
    # Holding it still makes the drain fall within training, however fast that is.
    process = space.cluster.pod_process(space.namespace, name)
    process.suspend()
    drain = space.cluster.machine.popen("kubectl", "drain", pod["spec"]["nodeName"])
    path = f"/api/v1/namespaces/{space.namespace}/pods/{name}"
    evicted = lambda: "deletionTimestamp" in space.cluster.api.find(path)["metadata"]  # noqa: E731
    wait_for(lambda: evicted() or drain.poll() is not None, "the eviction")
    send(process, signal.SIGCONT)
    assert drain.wait(60) == 0

    result = job.result()
    assert result.returncode == 0, result.stderr
    assert f"pod {name} was asked to end" in result.stderr
    local = train("--data", small_dataset, *training)
    assert weights_hash(space.export / "out") == weights_hash(local)
    space.assert_clean(finished_driver=mode == "cluster")


def test_a_running_job_of_the_users_own(space):
    create(space, "Job", "mine", job_spec(space, *ENDLESS, "--log-format=json"))
    lines = wait_for(
        lambda: '"progress"' in (log := space.run("logs", "mine").stdout) and log.splitlines(),
        "training",
    )
    lines = [json.loads(line) for line in lines]
    assert {(line["source"].split()[0], line["job"]) for line in lines} == {
        ("podring", "mine"),
        ("executor", "mine"),
    }
    progress = next(line for line in lines if line.get("event") == "progress")
    assert f"step {progress['step']}/{progress['total_steps']}  " in progress["message"]
    assert f"loss {progress['train_loss']:.4f}" in progress["message"]

    (driver,), executors = space.objects("pods", "driver"), space.objects("pods", "executor")
    (secret,), (anchor,) = space.objects("secrets"), space.objects("jobs", "anchor")
    for made in (*executors, secret, anchor):
        assert made["metadata"]["labels"]["podring/job"] == "mine"
        assert made["metadata"]["name"].startswith("mine-")
    assert 7078 in listening_ports(space, driver)
    for pod in executors:
        (owner,) = pod["metadata"]["ownerReferences"]
        assert (owner["uid"], owner["controller"]) == (secret["metadata"]["uid"], True)
        assert pod["spec"]["containers"][0]["ports"][0]["containerPort"] == 7079

    (job,) = status(space)
    assert (job["id"], job["state"], job["exit_code"]) == ("mine", "Running", None)
    assert [(pod["role"], pod["state"]) for pod in job["pods"]] == [
        ("driver", "Running"),
        *[("executor", "Running")] * 2,
    ]
    assert "goes on" in only_error(space.run("wait", "mine", "--timeout", "1s"), 124)
    space.succeed("kill", "mine")
    space.assert_clean()


def test_a_cronjobs_failed_run_leaves_its_cause_and_no_obstacle(space):
    def run(name):
        space.cluster.kubectl("create", "job", "-n", space.namespace, name, "--from=cronjob/night")
        return space.run("wait", "-n", space.namespace, "night")

    template = {"spec": job_spec(space, *MISSING, "--max-steps=3")}
    template["metadata"] = {"labels": {"podring/role": "driver"}}
    create(
        space, "CronJob", "night", {"schedule": "@daily", "suspend": True, "jobTemplate": template}
    )
    cause = only_error(run("night-1"), 2)
    assert "/data/absent" in cause
    assert f"exit code 2: {cause}" in space.succeed("status").stdout
    unfinished = space.export / "out/unfinished"
    assert (summary(unfinished)["job"], summary(unfinished)["error"]) == ("night-1", cause)
    page = Page((unfinished / "report.html").as_uri())
    assert (page.texts["phase"], page.texts["error"]) == (["failed"], [cause])
    assert "/data/absent" in "".join(page.texts["command"])

    # As a drain does with pods that have finished.
    space.cluster.kubectl("delete", "pods", "-n", space.namespace, "--all")
    assert only_error(space.run("wait", "night-1"), 2) == cause

    (space.export / "small").rename(space.export / "absent")
    assert run("night-2").returncode == 0
    assert summary(space.export / "out")["job"] == "night-2"
    assert not unfinished.exists()
    assert [(job["id"], job["name"], job["exit_code"], job["error"]) for job in status(space)] == [
        ("night-1", "night", 2, cause),
        ("night-2", "night", 0, None),
    ]


def test_a_job_that_loses_its_executors_for_good_still_writes_its_report(space):
    create(space, "Job", "mine", job_spec(space, *ENDLESS, "--output=/data/out"))
    wait_for(lambda: "podring: training " in space.run("logs", "mine").stdout, "training")
    space.cluster.kubectl("delete", "-n", space.namespace, "jobs", "-l", "podring/role=anchor")
    cause = only_error(space.run("wait", "mine"), 1)
    assert cause.startswith(summary(space.export / "out/unfinished")["error"])


def test_a_scripts_exception_is_its_cause(space):
    (space.folder / "script.py").write_text(FAILING_SCRIPT)
    submit = ("submit", "--master", f"k8s://{space.cluster.server}", "--deploy-mode", "cluster")
    properties = conf(
        kubernetes_container_image=space.cluster.image,
        kubernetes_authenticate_driver_serviceAccountName="podring",
        kubernetes_submission_waitAppCompletion="false",
    )
    job = space.succeed(*submit, *properties, "script.py").stdout.strip()
    assert only_error(space.run("wait", job), 1) == "ValueError: too few clicks"


def test_wait_tells_of_jobs_that_never_train(space):
    assert status(space) == []
    assert "no job in namespace" in only_error(space.run("wait", "absent*"), 125)

    create(space, "Job", "misspelt", job_spec(space, "--epoks=2"))
    unplaced = job_spec(space, activeDeadlineSeconds=1)
    unplaced["template"]["spec"]["nodeSelector"] = {"absent": "label"}
    create(space, "Job", "late", unplaced)
    submit = ("train", *space.flags("cluster", image="registry.example/absent:1"), *BRIEF)
    imageless = space.succeed(*submit, "--detach").stdout.strip()

    assert "did you mean --epochs" in only_error(space.run("wait", "misspelt"), 2)
    assert "raise its activeDeadlineSeconds" in only_error(space.run("wait", "late"), 1)
    cause = only_error(space.run("wait", imageless), 2)
    assert "cannot get image registry.example/absent:1" in cause
    (job,) = status(space, imageless)
    assert job["state"] == "Pending"
    assert "cannot get image" in job["error"]


def test_a_driver_that_never_ends_on_its_dead_node_is_named(space):
    rule = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    spec = job_spec(space, podFailurePolicy={"rules": [rule]})
    spec["template"]["spec"]["nodeName"] = "dead"
    create(space, "Job", "mine", spec)
    (pod,) = wait_for(lambda: space.names("pods"), "the pod")
    space.cluster.kubectl("delete", "pod", "-n", space.namespace, pod, "--wait=false")
    stuck = f"pod {pod} is still terminating on node dead"
    (job,) = status(space)
    assert job["state"] == "Pending"
    assert stuck in job["error"]

    patch = json.dumps({"spec": {"activeDeadlineSeconds": 1}})
    space.cluster.kubectl("patch", "job", "-n", space.namespace, "mine", "-p", patch)
    assert stuck in only_error(space.run("wait", "mine"), 1)
    assert status(space)[0]["state"] == "Failed"


@pytest.mark.parametrize("policy", [False, True])
def test_an_earlier_driver_does_not_give_the_cause(space, policy):
    spec = job_spec(space, *MISSING, backoffLimit=1)
    if policy:
        rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}}
        spec["podFailurePolicy"] = {"rules": [rule]}
    first_is_killed = '[ -e /data/ran ] && exec podring "$@"; : > /data/ran; exit 137'
    spec["template"]["spec"]["containers"][0]["command"] = ["sh", "-c", first_is_killed, "sh"]
    create(space, "Job", "mine", spec)
    cause = only_error(space.run("wait", "mine"), 2)
    *_, last = (pod["name"] for pod in status(space)[0]["pods"] if pod["role"] == "driver")
    space.cluster.kubectl("delete", "pod", "-n", space.namespace, last)
    assert len(space.names("pods", "driver")) == 1
    assert only_error(space.run("wait", "mine"), 2) == cause


def test_wait_refuses_a_driver_outside_the_cluster(space):
    space.start("train", *space.flags(), *ENDLESS, "--num-executors", 1).training()
    assert "--deploy-mode cluster" in only_error(space.run("wait", "podring"), 125)
