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
        ({"env": {"AWS_SECRET_ACCESS_KEY": "x"}}, "put it in a Secret"),
    ],
)
def test_bad_values_are_refused(values, cause):
    result = template(values)
    assert result.returncode == 1
    assert cause in result.stderr


def test_a_long_release_name_is_refused():
    assert "up to 24 characters" in template({}, release="a" * 25).stderr
