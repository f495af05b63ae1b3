"""What goes wrong on a cluster ends in one message with the pod, the cause and the fix."""

import json
import re

import pytest

from tests.k8s.workspace import BRIEF, ENDLESS, only_error

SOON = ("--startup-timeout", "3s")
EXECUTOR = r"pod podring-\w{8}-exec-\d"
DRIVER = r"pod podring-\w{8}-driver-\w{5}"
BOTH_MODES = pytest.mark.parametrize(
    ("mode", "pod"), [("client", EXECUTOR), ("cluster", DRIVER)], ids=["client", "cluster"]
)


def assert_diagnosis(space, arguments, code, *patterns):
    error = only_error(space.run(*arguments), code)
    assert re.search(".*".join(patterns), error), error
    space.assert_clean()


def test_unschedulable(space):
    job = ("train", *space.flags(), *BRIEF, *SOON, "--executor-memory", "100t")
    assert_diagnosis(
        space,
        job,
        1,
        EXECUTOR,
        "cannot be scheduled",
        "Insufficient memory",
        "lower",
        "--executor-memory",
    )


@BOTH_MODES
def test_missing_image(space, mode, pod):
    job = ("train", *space.flags(mode, image="registry.example/absent:1"), *BRIEF)
    assert_diagnosis(
        space,
        job,
        2,
        pod,
        "cannot get image registry.example/absent:1",
        "not found",
        "check --image",
    )


def test_an_invalid_image_name_does_not_wait_for_the_timeout(space):
    job = ("train", *space.flags(image="Not/An::Image"), *BRIEF, "--startup-timeout", "1h")
    assert_diagnosis(space, job, 2, EXECUTOR, "InvalidImageName", "check --image")


def test_missing_claim(space):
    job = ("train", *space.flags(volume="claim:absent:/data"), *BRIEF, "--startup-timeout", "1h")
    assert_diagnosis(space, job, 2, EXECUTOR, '"absent" not found', "create the claim")


def test_unbound_claim(space):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Ti"}}}
    claim = {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "orphan"},
        "spec": spec,
    }
    space.cluster.apply(space.namespace, claim)
    job = ("train", *space.flags(volume="claim:orphan:/data"), *BRIEF, *SOON)
    assert_diagnosis(
        space, job, 1, EXECUTOR, "unbound claim: orphan", "give the claim a PersistentVolume"
    )


def test_a_volume_that_cannot_be_mounted(space):
    job = ("train", *space.flags(), *BRIEF, *SOON, "--volume", "secret:absent:/keys")
    assert_diagnosis(space, job, 1, EXECUTOR, "cannot mount a volume", "absent", "check --volume")


def test_denied_permission(space):
    without_pods = '[{"op": "remove", "path": "/rules/0/verbs/0"}]'
    space.cluster.kubectl(
        "patch", "-n", space.namespace, "role", "podring", "--type=json", "-p", without_pods
    )
    assert_diagnosis(
        space,
        ("train", *space.flags(), *BRIEF),
        2,
        "cannot create " + EXECUTOR,
        "serviceaccount:test-.*:podring",
        "rbac.yaml",
    )
    assert_diagnosis(space, ("doctor", *space.flags()), 2, "may not create pods;", "rbac.yaml")


def test_a_driver_without_the_role(space):
    flags = ("--master", "k8s", "--deploy-mode", "cluster", "--image", space.cluster.image)
    error = only_error(space.run("train", *flags, *BRIEF), 2)
    assert re.search(
        r"cannot create Job .*serviceaccount:test-.*:default.*--service-account", error
    )


@pytest.mark.parametrize(
    ("mode", "action"),
    [("client", EXECUTOR), ("cluster", "the pod of Job")],
    ids=["client", "cluster"],
)
def test_exhausted_quota(space, mode, action):
    limit = "requests.cpu=" + ("1500m" if mode == "client" else "500m")
    space.cluster.kubectl("create", "-n", space.namespace, "quota", "tight", "--hard", limit)
    space.cluster.kubectl(
        "wait", "-n", space.namespace, "--for=jsonpath={.status.used}", "quota/tight"
    )
    job = ("train", *space.flags(mode), *BRIEF)
    assert_diagnosis(
        space, job, 1, "cannot create " + action, "exceeded quota: tight", "raise .* ResourceQuota"
    )


def test_a_volume_that_pod_security_forbids(space):
    job = ("train", *space.flags(volume="nfs:nfs.example:/exports:/data"), *BRIEF)
    assert_diagnosis(space, job, 2, EXECUTOR, "violates PodSecurity", "through a claim")


def test_out_of_memory(space):
    """LibTorch's own memory is beyond what the executor can work out beforehand."""
    job = ("train", *space.flags(), *ENDLESS, "--engine", "torch", "--executor-memory", "64m")
    # The last of several would be asked to take over replicas, and refuse them for want of memory.
    job += ("--num-executors", 1, "--batch-size", 4)
    assert_diagnosis(
        space, job, 1, EXECUTOR, "OOMKilled at its limit of 64Mi", "raise --executor-memory"
    )


def test_a_job_that_exceeds_the_templates_memory(space):
    container = {"name": "main", "resources": {"limits": {"memory": "160Mi"}}}
    template = json.dumps({"spec": {"containers": [container]}})
    job = ("train", *space.flags(), *BRIEF, "--model", "resnet20", "--pod-template", template)
    job += ("--num-executors", 1, "--batch-size", 256)
    assert_diagnosis(space, job, 2, "has 9[56] MiB left", r"--batch-size \d+ would fit")


def test_data_missing_on_the_mount(space):
    job = ("train", *space.flags(), "--data", "/data/absent")
    assert_diagnosis(space, job, 2, EXECUTOR, "/data/absent", "volumes are at /data")


def test_cluster_mode_exits_with_the_drivers_code(space):
    result = space.run("train", *space.flags("cluster"), "--data", "/data/absent")
    assert "/data/absent" in only_error(result, 2)
    assert result.stderr.endswith("failed, exit code: 2\n")
    space.assert_clean(finished_driver=True)


def test_a_driver_that_pods_cannot_reach(space):
    host = space.cluster.machine.hidden_address
    job = ("train", *space.flags(), *BRIEF, *SOON, "--driver-host", host, "--driver-port", 7078)
    assert_diagnosis(
        space, job, 1, EXECUTOR, f"cannot reach the driver at {host}:7078", "--driver-host"
    )


def test_doctor_on_a_healthy_cluster(space):
    log = space.succeed("doctor", *space.flags(), "--volume", "claim:data:/read-only:ro").stderr
    for line in (
        "ok: permissions",
        "formed a group of 2",
        "/data can be read and written",
        "/read-only can be read, but cannot hold",
        "ok: all-reduce gives the right sums",
    ):
        assert line in log
    assert [path.name for path in space.export.iterdir()] == ["small"]
    space.assert_clean()


def test_doctor_finds_a_mount_that_the_pods_user_cannot_read(space):
    space.export.chmod(0o700)
    assert_diagnosis(
        space, ("doctor", *space.flags()), 2, "volume at /data as user 65532", "runAsUser"
    )
