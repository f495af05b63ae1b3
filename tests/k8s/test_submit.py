"""The lines that Spark's users have, with podring commands as the application."""

import json

import pytest

from tests.k8s.spark_lines import MOUNT, orca_line
from tests.k8s.workspace import conf, manifest, only_error, wait_for

APPLICATION = [
    "train",
    "--data_dir",
    f"{MOUNT}/small",
    "--max_steps",
    "3",
    "--export_dir",
    f"{MOUNT}/out",
]


@pytest.fixture
def properties(space):
    path = space.export / "spark.conf"
    path.write_text(
        "spark.shuffle.reduceLocality.enabled  false\n"
        "spark.kubernetes.executor.label.team\tvision\n"
    )
    return path


def assert_trained(space):
    spec = json.loads((space.export / "out/summary.json").read_text())["spec"]
    assert (spec["name"], spec["cluster"]["executor_cores"]) == ("orca-k8s", 4)


def test_the_smoke_test(space):
    settings = conf(
        executor_instances=3,
        kubernetes_namespace=space.namespace,
        kubernetes_authenticate_driver_serviceAccountName="podring",
        kubernetes_container_image=space.cluster.image,
        kubernetes_pyspark_pythonVersion=3,
    )
    master = ("--master", f"k8s://{space.cluster.server}")
    log = space.succeed("submit", *master, "--deploy-mode", "cluster", *settings, "doctor").stderr
    assert "formed a group of 3" in log
    (pod,) = space.names("pods", "driver")
    assert f"pod name: {pod}" in log

    assert pod in space.succeed("submit", *master, "--status", f"{space.namespace}:{pod}").stdout
    for _ in range(2):
        space.succeed("submit", *master, "--kill", f"{space.namespace}:{pod}")
        space.assert_clean()


def test_the_client_line(space, properties):
    line = orca_line(space, "client", properties)
    line += conf(
        driver_host=space.cluster.machine.address, kubernetes_executor_deleteOnTermination="false"
    )
    result = space.succeed(*line, *APPLICATION)
    assert_trained(space)
    assert result.stderr.count("spark.driver.extraClassPath") == 1
    pod = space.objects("pods")[0]
    assert pod["metadata"]["labels"]["team"] == "vision"
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "4", "memory": "2432Mi"},
        "limits": {"memory": "2432Mi"},
    }


def test_the_cluster_line(space, properties):
    space.succeed(*orca_line(space, "cluster", properties), *APPLICATION)
    assert_trained(space)
    line = orca_line(space, "cluster", properties)
    assert "--overwrite" in only_error(space.run(*line, *APPLICATION), 2)
    space.succeed(*line, *conf(hadoop_validateOutputSpecs="false"), *APPLICATION)


@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_either_line_from_a_job(space, properties, mode):
    line = orca_line(space, mode, f"/data/{properties.name}", mount=f"{MOUNT}/")
    line += conf(kubernetes_executor_deleteOnTermination="True")
    (job,) = manifest("train.yaml", space.namespace)
    del job["metadata"]["labels"]
    pod = job["spec"]["template"]["spec"]
    pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = "data"
    pod["containers"][0].update(
        image=space.cluster.image, command=["podring"], args=[*line, *APPLICATION]
    )
    space.cluster.apply(space.namespace, job)

    def ended():
        return [
            c["type"]
            for c in space.cluster.get(space.namespace, "job/podring-train")["status"].get(
                "conditions", []
            )
        ]

    outcome = wait_for(ended, "the Job's end")
    assert "FailureTarget" not in outcome, space.cluster.kubectl(
        "logs", "-n", space.namespace, "job/podring-train"
    )
    assert_trained(space)
    wait_for(lambda: not space.names("pods", "executor") and not space.names("secrets"), "clean-up")


def test_the_runtime_variables(space):
    variables = {
        "RUNTIME_SPARK_MASTER": f"k8s://{space.cluster.server}",
        "RUNTIME_K8S_SPARK_IMAGE": space.cluster.image,
        "RUNTIME_K8S_SERVICE_ACCOUNT": "podring",
        "RUNTIME_PERSISTENT_VOLUME_CLAIM": "data",
        "RUNTIME_DRIVER_HOST": space.cluster.machine.address,
    }
    space.succeed("submit", *APPLICATION, env=variables)
    assert (space.export / "out/model.safetensors").exists()
