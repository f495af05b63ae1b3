"""--dry-run, and command lines that are refused before any cluster is contacted."""

import datetime
import json
import os
import subprocess

import pytest
import yaml

from tests.e2e.results import assert_refused
from tests.k8s.workspace import BRIEF, conf, wait_for

ON_K8S = ("--master", "k8s", "--image", "registry.example/podring:1")


@pytest.fixture
def podring(bin_dir, tmp_path):
    """Runs without a kubeconfig."""

    def run(*arguments, **variables):
        environment = {"HOME": str(tmp_path), "PATH": os.environ["PATH"], **variables}
        command = [bin_dir / "podring", *map(str, arguments)]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=20
        )

    return run


def objects_of(result):
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def test_every_pod_flag_reaches_the_executors(podring, tmp_path):
    sidecar = {"name": "sidecar", "image": "registry.example/sidecar"}
    containers = [{"name": "main"}, {**sidecar, "env": [{"name": "PASSWORD", "value": "hunter2"}]}]
    template = {"spec": {"priorityClassName": "batch", "containers": containers}}
    (tmp_path / "pod.yaml").write_text(yaml.safe_dump(template))
    flags = {
        "namespace": "team",
        "num-executors": 3,
        "executor-cores": 4,
        "executor-memory": "2g",
        "service-account": "robot",
        "volume": "claim:data:/data:ro,subPath=a",
        "label": "on=true",
        "annotation": "note=1e3",
        "node-selector": "disk=ssd",
        "toleration": "spot=yes:NoSchedule",
        "env": "MY_TOKEN=hunter2",
        "secret-env": "A=keys:a",
        "image-pull-policy": "always",
        "image-pull-secret": "login",
        "pod-template": "pod.yaml",
        "queue": "batch",
        "driver-host": "10.1.2.3",
        "driver-port": 7078,
    }
    result = podring(
        "train",
        *ON_K8S,
        *BRIEF,
        "--dry-run",
        *(f"--{flag}={value}" for flag, value in flags.items()),
    )
    anchor, secret, *pods = objects_of(result)
    assert [item["kind"] for item in (anchor, secret, *pods)] == [
        "Job",
        "Secret",
        "Pod",
        "Pod",
        "Pod",
    ]
    assert set(secret["stringData"].values()) == {"REDACTED"}
    assert "hunter2" not in result.stdout + result.stderr

    metadata, spec = pods[2]["metadata"], pods[2]["spec"]
    job = anchor["metadata"]["name"]
    assert anchor["metadata"]["labels"]["on"] == "true"
    assert (metadata["name"], metadata["namespace"]) == (f"{job}-exec-2", "team")
    assert metadata["labels"] == {
        "on": "true",
        "podring/attempt": job,
        "podring/job": job,
        "podring/role": "executor",
        "sidecar.istio.io/inject": "false",
        "kueue.x-k8s.io/queue-name": "batch",
        "kueue.x-k8s.io/pod-group-name": job,
    }
    assert metadata["annotations"]["note"] == "1e3"
    assert metadata["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "3"
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("robot", False)
    assert (spec["nodeSelector"], spec["priorityClassName"]) == ({"disk": "ssd"}, "batch")
    assert (
        spec["tolerations"][0].items()
        >= {"key": "spot", "value": "yes", "effect": "NoSchedule"}.items()
    )
    assert spec["imagePullSecrets"] == [{"name": "login"}]
    main, other = spec["containers"]
    assert other.items() >= sidecar.items()
    size = {"cpu": "4", "memory": "2048Mi"}
    assert (main["resources"], main["imagePullPolicy"]) == (
        {"requests": size, "limits": size},
        "Always",
    )
    assert main["args"][:2] == ["--driver=10.1.2.3:7078", "--id=2"]
    assert (
        main["volumeMounts"][0].items()
        >= {"mountPath": "/data", "readOnly": True, "subPath": "a"}.items()
    )
    assert {"name": "A", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a"}}} in main["env"]


def test_a_templates_resources_are_kept(podring):
    resources = {"requests": {"cpu": "500m"}, "limits": {"memory": "3Gi"}}
    template = json.dumps({"spec": {"containers": [{"name": "main", "resources": resources}]}})
    *_, pod = objects_of(podring("doctor", *ON_K8S, "--dry-run", "--pod-template", template))
    assert pod["spec"]["containers"][0]["resources"] == resources


@pytest.mark.parametrize("on_host", [False, True])
def test_executors_on_a_nodes_own_network_take_free_ports(podring, on_host):
    template = json.dumps({"spec": {"hostNetwork": on_host}})
    *_, pod = objects_of(podring("doctor", *ON_K8S, "--dry-run", "--pod-template", template))
    (main,) = pod["spec"]["containers"]
    assert ("--port=0" in main["args"]) == on_host
    assert [port["containerPort"] for port in main.get("ports", [])] == ([] if on_host else [7079])


@pytest.mark.parametrize("flags", [(), ("--timeout=soon",)])
def test_waits_own_failures_have_a_code_that_no_job_has(podring, flags):
    assert podring("wait", "nightly", *flags).returncode == 125


def test_only_a_read_only_root_needs_the_empty_dirs_that_stop_a_drain(podring):
    def mounts(*flags):
        *_, pod = objects_of(podring("doctor", *ON_K8S, "--dry-run", *flags))
        (container,) = pod["spec"]["containers"]
        return [mount["mountPath"] for mount in container.get("volumeMounts", [])]

    container = {"name": "main", "securityContext": {"readOnlyRootFilesystem": True}}
    assert mounts() == []
    assert mounts("--pod-template", json.dumps({"spec": {"containers": [container]}})) == [
        "/work",
        "/tmp",
    ]


def test_each_role_can_have_its_own_template(podring, tmp_path):
    for name in ("both", "spot"):
        (tmp_path / f"{name}.yaml").write_text(f"spec: {{priorityClassName: {name}}}")
    settings = {
        "executor-pod-template": "spot.yaml",
        "pod-template": "both.yaml",
        "driver-node-selector": {"pool": "steady"},
        "node-selector": {"pool": "any", "arch": "amd64"},
        "executor-toleration": ["spot"],
        "namespace": "overridden",
    }
    (tmp_path / "job.yaml").write_text(json.dumps(settings))
    train = ("train", *ON_K8S, *BRIEF, "--job", tmp_path / "job.yaml", "-n", "team", "--dry-run")
    (job,) = objects_of(podring(*train, "--deploy-mode", "cluster"))
    driver = job["spec"]["template"]["spec"]
    executor = json.loads(driver["containers"][0]["args"][-1].removeprefix("--pod-template="))
    assert [
        (spec["priorityClassName"], spec["nodeSelector"], len(spec.get("tolerations", [])))
        for spec in (driver, executor["spec"])
    ] == [
        ("both", {"pool": "steady", "arch": "amd64"}, 0),
        ("spot", {"pool": "any", "arch": "amd64"}, 1),
    ]
    assert job["metadata"]["namespace"] == "team"
    assert "--driver-node-selector needs --deploy-mode cluster" in podring(*train).stderr


def test_bad_paths_are_only_warnings(podring):
    job = (
        "train",
        *ON_K8S,
        *BRIEF,
        "--deploy-mode",
        "cluster",
        "--output",
        "out",
        "--init-weights",
        "absent",
    )
    result = podring(*job, "--dry-run")
    assert [item["kind"] for item in objects_of(result)] == ["Job"]
    assert [line.split()[1] for line in result.stderr.splitlines()] == ["warning", "warning"]
    assert_refused(podring(*job), "--output out is on no volume")


def test_events_that_would_vanish_with_the_driver_are_refused(podring):
    job = ("train", *ON_K8S, *BRIEF, "--deploy-mode", "cluster", "--tensorboard", "events")
    assert_refused(podring(*job), "--tensorboard events is on no volume")


def variables_of(result):
    """Of the executors: each one's value, or "secret" or the name of the user's own Secret."""
    objects = objects_of(result)
    if objects[-1]["kind"] == "Pod":
        pod = objects[-1]
    else:
        template = objects[0]["spec"]["template"]["spec"]["containers"][0]["args"][-1]
        pod = json.loads(template.removeprefix("--pod-template="))
    own_secrets = [item["metadata"]["name"] for item in objects if item["kind"] == "Secret"]

    def value(variable):
        if "value" in variable:
            return variable["value"]
        secret = variable["valueFrom"]["secretKeyRef"]["name"]
        return "secret" if secret in own_secrets else secret

    variables = pod["spec"]["containers"][0].get("env", [])
    return {each["name"]: value(each) for each in variables if each["name"].startswith("AWS_")}


ENDPOINT = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
SHELL = {**ENDPOINT, **dict.fromkeys(KEYS, "hunter2"), "AWS_EC2_METADATA_DISABLED": "true"}
ENV_FROM = json.dumps({"spec": {"containers": [{"envFrom": [{"secretRef": {"name": "mine"}}]}]}})


@pytest.mark.parametrize("mode", ["client", "cluster"])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--data", "/data"], {}),
        (["--data", "s3://b/d"], {**ENDPOINT, **dict.fromkeys(KEYS, "secret")}),
        (
            ["--data", "/data", "--files", "s3a://b/f"],
            {**ENDPOINT, **dict.fromkeys(KEYS, "secret")},
        ),
        (
            ["--data", "s3://b/d", "--env", "AWS_ENDPOINT_URL=inside"],
            {"AWS_ENDPOINT_URL": "inside", **dict.fromkeys(KEYS, "secret")},
        ),
        (
            ["--data", "s3://b/d", "--secret-env", f"{KEYS[0]}=mine:a"],
            {**ENDPOINT, KEYS[0]: "mine"},
        ),
        (["--data", "s3://b/d", "--pod-template", ENV_FROM], {}),
    ],
)
def test_the_shells_s3_variables_fill_in_for_the_pods(podring, mode, flags, expected):
    result = podring("train", *ON_K8S, "--deploy-mode", mode, "--dry-run", *flags, **SHELL)
    assert variables_of(result) == expected
    has_token = KEYS[2] in expected
    assert ("cannot renew AWS_SESSION_TOKEN" in result.stderr) == has_token
    lines = any("s3" in flag for flag in flags) + has_token
    assert len(result.stderr.splitlines()) == lines, result.stderr
    assert "hunter2" not in result.stdout + result.stderr


PROFILE = """
[default]
region = eu-north-1
endpoint_url = http://127.0.0.1:7
[profile lab]
region = eu-west-3
services = lab
[services lab]
s3 =
  endpoint_url = http://127.0.0.1:8
[profile aws]
region = eu-west-1
"""
LASTING_KEYS = {**dict.fromkeys(KEYS[:2], "hunter2"), "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.mark.parametrize(
    ("shell", "flags", "endpoint", "region"),
    [
        ({}, [], "http://127.0.0.1:7", "eu-north-1"),
        ({"AWS_PROFILE": "lab"}, [], "http://127.0.0.1:8", "eu-west-3"),
        ({"AWS_PROFILE": "aws"}, [], None, "eu-west-1"),
        (
            {**ENDPOINT, "AWS_ENDPOINT_URL_S3": "s3-only", "AWS_DEFAULT_REGION": "r"},
            [],
            "s3-only",
            "r",
        ),
        # Pods that have a role, a profile or an endpoint of their own.
        ({"AWS_PROFILE": "aws", **dict.fromkeys(KEYS, "")}, [], None, None),
        ({}, ["--env", "AWS_PROFILE=theirs"], None, None),
        ({}, ["--env", "AWS_ENDPOINT_URL_S3=inside"], None, "eu-north-1"),
    ],
)
def test_the_endpoint_and_the_region_go_with_the_keys(
    podring, tmp_path, shell, flags, endpoint, region
):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(PROFILE)
    job = ("train", *ON_K8S, "--dry-run", "--data", "s3://b/d", *flags)
    variables = variables_of(podring(*job, **LASTING_KEYS | shell))
    assert (variables.get("AWS_ENDPOINT_URL"), variables.get("AWS_REGION")) == (endpoint, region)


def test_sparks_endpoint_goes_over_the_one_for_s3_alone(podring):
    options = conf(hadoop_fs_s3a_endpoint="http://spark")
    options += ["--conf=spark.executorEnv.AWS_ENDPOINT_URL_S3=http://pod"]
    job = ("train", "--image", "podring", "--data", "s3a://b/d")
    shell = {"AWS_ENDPOINT_URL_S3": "http://shell", "AWS_EC2_METADATA_DISABLED": "true"}
    result = podring("submit", "--master", "k8s", "--dry-run", *options, *job, **shell)
    assert variables_of(result) == {"AWS_ENDPOINT_URL": "http://spark"}


def test_a_session_tokens_end_is_said_at_submission(podring):
    job = ("train", "--data", "s3://b/d")
    expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=2, minutes=30)
    result = podring(
        *job, *ON_K8S, "--dry-run", **SHELL, AWS_CREDENTIAL_EXPIRATION=expiry.isoformat()
    )
    assert result.returncode == 0
    assert (
        "cannot renew AWS_SESSION_TOKEN, and loses its access to S3 when that expires in 2h"
        in result.stderr
    )
    expired = podring(*job, **SHELL, AWS_CREDENTIAL_EXPIRATION="2020-01-01T00:00:00Z")
    assert_refused(expired, "AWS_SESSION_TOKEN has expired")


S3A_KEYS = [f"--conf=spark.hadoop.fs.s3a.{key}.key=hunter3" for key in ("access", "secret")]


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_sparks_keys_replace_the_shells_and_their_token(podring, mode):
    options = ("--master", "k8s", "--deploy-mode", mode, "--dry-run", "--verbose", *S3A_KEYS)
    job = ("train", "--image", "podring", "--data", "s3a://b/d", "--output", "s3a://b/out")
    result = podring("submit", *options, *job, "--init-weights", "nfs://127.0.0.1/w", **SHELL)
    assert variables_of(result) == {**ENDPOINT, **dict.fromkeys(KEYS[:2], "secret")}
    assert "secret.key = (redacted)" in result.stderr
    assert "--output" not in result.stderr
    assert "--init-weights" not in result.stderr
    assert "hunter" not in result.stdout + result.stderr


def test_a_login_plugin_gets_the_shells_keys_and_not_sparks(podring, tmp_path):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh"}
    plugin["args"] = ["-c", "env > seen; exit 1"]
    kubeconfig = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:9"}}],
        "users": [{"name": "a", "user": {"exec": plugin}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    options = ("--master", "k8s", *S3A_KEYS, "doctor", "--image", "podring")
    result = podring("submit", *options, KUBECONFIG="config", **SHELL)
    assert "exec plugin sh exited" in result.stderr
    seen = (tmp_path / "seen").read_text()
    assert (seen.count("hunter2"), seen.count("hunter3")) == (len(KEYS), 0)


def test_the_printed_job_can_be_applied(space):
    printed = space.succeed(
        "train",
        *space.flags("cluster"),
        *BRIEF,
        "--no-shuffle",
        "--output",
        "/data/out",
        "--dry-run",
    )
    assert space.cluster.count_requests("podring", space.namespace) == {}
    space.cluster.kubectl("apply", "-f", "-", input=printed.stdout)
    summary = space.export / "out/summary.json"
    wait_for(summary.exists, "the output")
    assert json.loads(summary.read_text())["spec"]["training"]["shuffle"] is False


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--image", "podring"], "--image needs --master k8s"),
        (["--deploy-mode", "cluster"], "needs --master k8s"),
        (["--master", "k8s", "--dry-run"], "needs --image"),
        (["--master", "k8s://user:hunter2@host:1"], "without a password"),
        ([*ON_K8S], "set KUBECONFIG"),
        ([*ON_K8S, "--detach"], "--detach needs --deploy-mode cluster"),
        ([*ON_K8S, "--volume", "data:/data"], "claim:NAME"),
        ([*ON_K8S, "--env", "hunter2"], "--env needs NAME=VALUE"),
        ([*ON_K8S, "--label", "podring/job=mine"], "podring/"),
        ([*ON_K8S, "--driver-port", "70000"], "up to 65535"),
        ([*ON_K8S, "--startup-timeout", "10"], "such as 90s"),
        ([*ON_K8S, "--pod-template", "absent.yaml"], "absent.yaml"),
        ([*ON_K8S, "--deploy-mode", "cluster", "--model", "vgg"], "vgg"),
    ],
)
def test_refusals(podring, flags, cause):
    result = podring("train", *BRIEF, *flags)
    assert_refused(result, cause)
    assert "hunter2" not in result.stderr
