"""What the chart renders and refuses, and that the plain manifests agree with it."""

import json

import pytest
import yaml

from tests.cluster.tools import call
from tests.k8s.chart import CHART, rendered, template
from tests.k8s.workspace import manifest

JOBS = ("dataset", "train", "bench")
EVERYTHING = {name: {"enabled": True} for name in (*JOBS, "nightly")}


def only(objects, kind, name=""):
    (found,) = [o for o in objects if o["kind"] == kind and o["metadata"]["name"].startswith(name)]
    return found


def container(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def without(value, *keys):
    """At any depth."""
    if isinstance(value, dict):
        return {key: without(item, *keys) for key, item in value.items() if key not in keys}
    return [without(item, *keys) for item in value] if isinstance(value, list) else value


def test_lint():
    call("helm", "lint", "--strict", CHART)
    values = json.dumps(EVERYTHING | {"image": "podring"})
    call("helm", "lint", "--strict", CHART, "--values=-", input=values)


def test_the_chart_has_the_programs_version(bin_dir):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = call(bin_dir / "podring", "--version").split()[1]
    assert (chart["version"], chart["appVersion"]) == (version, version)


@pytest.mark.parametrize("file", ["rbac.yaml", "network-policy.yaml", "disruption-budget.yaml"])
def test_the_plain_rules_are_the_charts(file):
    """But the chart's select only the pods of its release."""
    objects = rendered({})
    unlike = ("metadata", "app.kubernetes.io/name", "app.kubernetes.io/instance")
    for plain in manifest(file, "podring"):
        ours = only(objects, plain["kind"], plain["metadata"]["name"])
        assert without(plain, *unlike) == without(ours, *unlike)


@pytest.mark.parametrize("name", JOBS)
def test_the_plain_jobs_are_the_charts(name):
    """But for how each gives podring its flags, and that the plain ones expire."""
    (plain,) = manifest(f"{name}.yaml", "podring")
    ours = only(rendered(EVERYTHING), "Job", f"podring-{name}")
    unlike = ["command", "args", "env", "ttlSecondsAfterFinished", "annotations"]
    unlike += ["app.kubernetes.io/name", "app.kubernetes.io/instance"]
    unlike.append("serviceAccountName" if name == "dataset" else "automountServiceAccountToken")
    assert without(plain["spec"], *unlike) == without(ours["spec"], *unlike)
    if name == "train":
        assert container(plain)["command"] == container(ours)["command"]


def test_flags_of_every_type():
    flags = {"max-steps": 10**6, "momentum": 0, "lr": 1e-7, "flip": True, "nesterov": False}
    flags["param-group"] = ["a:lr=1", "b:lr=2"]
    args = container(only(rendered({"train": {"enabled": True, "flags": flags}}), "Job"))["args"]
    assert [word for word in args if word[2:].partition("=")[0] in flags] == [
        *("--flip", "--lr=1e-7", "--max-steps=1000000", "--momentum=0"),
        *("--param-group=a:lr=1", "--param-group=b:lr=2"),
    ]


def test_jobs_wait_for_a_pool_of_nodes_to_grow():
    def timeouts(values):
        objects = rendered(values)
        jobs = [only(objects, "Job", f"podring-{name}") for name in ("train", "bench")]
        jobs.append(only(objects, "CronJob")["spec"]["jobTemplate"])
        words = [word for job in jobs for word in container(job)["args"]]
        return [word.partition("=")[2] for word in words if word.startswith("--startup-timeout")]

    assert timeouts(EVERYTHING) == ["30m"] * 3
    own = {"nightly": {"enabled": True, "flags": {"startup-timeout": "5m"}}}
    own["train"] = {"enabled": True, "flags": {"epochs": 2}}
    assert timeouts(EVERYTHING | own) == ["30m", "30m", "5m"]


def test_executors_reach_any_port_of_a_driver_but_its_page():
    (rule,) = only(rendered({}), "NetworkPolicy", "podring-drivers")["spec"]["ingress"]
    ranges = [range(item["port"], item.get("endPort", item["port"]) + 1) for item in rule["ports"]]
    assert set(range(1, 1 << 16)).difference(*ranges) == {4040}


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        *((name, "x", True) for name in ("MY_SECRET", "PASSWD", "HF_TOKEN", "CREDENTIALS")),
        *((name, "x", True) for name in ("AWS_ACCESS_KEY_ID", "ApiKey")),
        ("HTTPS_PROXY", "http://me:hunter2@proxy.example:3128", True),
        ("CACHES", "redis://a.example/0,redis://:hunter2@b.example", True),
        ("HTTPS_PROXY", "http://proxy.example:3128/a@b", False),
        ("ORIGIN", "ssh://git@git.example:22", False),
        ("SORT_KEY", "x", False),
    ],
)
def test_the_chart_refuses_the_variables_that_podring_hides(bin_dir, name, value, secret):
    assert ("put it in a Secret" in template({"env": {name: value}}).stderr) == secret
    flags = ("--master=k8s", "--image=podring", "--dry-run", f"--env={name}={value}")
    *_, pod = yaml.safe_load_all(call(bin_dir / "podring", "doctor", *flags))
    assert ({"name": name, "value": value} not in pod["spec"]["containers"][0]["env"]) == secret


def test_a_nightly_checkpoint_folder_may_have_the_day():
    flags = {"checkpoint-dir": "/data/checkpoints/{day}"}
    job = only(rendered({"nightly": {"enabled": True, "flags": flags}}), "CronJob")
    assert (
        "--checkpoint-dir=/data/checkpoints/{day}" in container(job["spec"]["jobTemplate"])["args"]
    )


def test_no_budget_covers_all_executors():
    objects = rendered({"executors": {"count": 1}, "train": {"enabled": True}})
    assert "PodDisruptionBudget" not in [item["kind"] for item in objects]


def test_limits_on_egress_leave_the_job_its_own_connections():
    storage = {"ports": [{"port": 443}]}
    objects = rendered({"networkPolicy": {"egress": [storage]}})
    drivers, executors = (
        only(objects, "NetworkPolicy", f"podring-{role}")["spec"]
        for role in ("drivers", "executors")
    )
    own = [
        {"to": [{"podSelector": policy["podSelector"]}], "ports": policy["ingress"][0]["ports"]}
        for policy in (executors, drivers)
    ]
    assert (drivers["egress"], executors["egress"]) == ([storage], [*own, storage])
    assert drivers["policyTypes"] == executors["policyTypes"] == ["Ingress", "Egress"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": "", "train": {"enabled": True}}, "set `image`"),
        ({"image": "a\nkind: Pod"}, "/image"),
        ({"executor": {"count": 4}}, "'executor' not allowed"),
        ({"executors": {"count": 0}}, "/executors/count"),
        ({"executors": {"nodeSelector": {"spot": True}}}, "want string"),
        ({"train": {"flags": {"--epochs": 2}}}, "--epochs"),
        ({"train": {"flags": {"num-executors": 8}}}, "set executors.count instead"),
        ({"train": {"enabled": True, "output": "/data/../tmp/a"}}, "not on the claim"),
        ({"nightly": {"enabled": True}, "claim": ""}, "not on the claim"),
        ({"nightly": {"enabled": True, "data": "/data/all.csv"}}, "with {day}"),
        ({"nightly": {"enabled": True, "deadlineSeconds": 60}}, "more than nightly.waitSeconds"),
        ({"nightly": {"flags": {"continue-from": "/data/a"}}}, "which the chart decides"),
        ({"nightly": {"flags": {"lr": 1}, "firstFlags": {"lr": 2}}}, "keep one"),
        ({"nightly": {"flags": {"checkpoint-dir": "/data/a"}}}, "must have {day}"),
        ({"nightly": {"firstFlags": {"checkpoint-dir": "/data/a"}}}, "must have {day}"),
        ({"nightly": {"flags": {"dry-run": True}}}, "succeed and do nothing"),
        ({"bench": {"flags": {"help": True}}}, "succeed and do nothing"),
        ({"train": {"flags": {"driver-memory": "2g"}}}, "set driver.resources instead"),
        ({"train": {"flags": {"driver-cores": 2}}}, "set driver.resources instead"),
        ({"train": {"flags": {"driver-toleration": "spot"}}}, "set driver.tolerations instead"),
    ],
)
def test_bad_values_are_refused(values, cause):
    result = template(values)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_long_release_name_is_refused():
    assert "up to 24 characters" in template({}, release="a" * 25).stderr
