"""The real helm on podring's chart."""

import json
import subprocess

import yaml

from tests.cluster.tools import ROOT, environment

CHART = ROOT / "k8s/chart"


def template(values, release="podring", chart=CHART):
    command = ["helm", "template", release, chart, "--namespace=podring", "--values=-"]
    values = json.dumps({"image": "podring"} | values)
    return subprocess.run(command, input=values, env=environment(), capture_output=True, text=True)


def rendered(values, chart=CHART):
    result = template(values, chart=chart)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def upgrade(space, release, values):
    """Installs the release, or changes some of its values."""
    values = json.dumps({"image": space.cluster.image, "claim": "data"} | values)
    command = ["helm", "upgrade", release, CHART, "--install", "--reuse-values", "--values=-"]
    result = space.cluster.machine.run(*command, "--namespace", space.namespace, input=values)
    assert result.returncode == 0, result.stderr
