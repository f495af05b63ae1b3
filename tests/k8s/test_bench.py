"""`podring bench` on pods."""

import json

import yaml

from tests.k8s.workspace import manifest, only_error


def test_the_shipped_job(cluster, space):
    """As it is, but for the test's claim, less data and less time."""
    (space.export / "small").rename(space.export / "fashion-mnist")
    (job,) = manifest("bench.yaml", space.namespace)
    pod = job["spec"]["template"]["spec"]
    pod["volumes"][0]["persistentVolumeClaim"]["claimName"] = "data"
    args = pod["containers"][0]["args"]
    args[args.index("--volume=claim:podring-data:/data")] = "--volume=claim:data:/data"
    args += ["--rounds=1", "--seconds=0.1", "--models=lenet", "--batch-size=8"]
    cluster.apply(space.namespace, job)

    log = space.succeed("logs", "--follow", "podring-bench").stdout
    assert "saved bench.json and bench.html to /data/runs/bench" in log, log
    results = json.loads((space.export / "runs/bench/bench.json").read_text())
    assert (results["setting"]["transport"], results["notes"]) == ("grpc", [])
    assert {"read", "all_reduce", "peak_flops", "accuracy", "recovery"} <= set(results)
    assert [row["executors"] for row in results["training"]] == [1, 2]
    assert "asking for a replacement" in log
    assert results["verdict"] in log
    assert results["verdict"] in (space.export / "runs/bench/bench.html").read_text()


def test_an_executor_writes_to_its_volume_for_a_client(space):
    space.succeed("bench", *space.flags(), "--parts", "peak", "--output", "/data/out")
    assert json.loads((space.export / "out/bench.json").read_text())["peak_flops"]["min"] > 0


def test_cluster_mode_passes_the_flags_on(space):
    command = ("bench", *space.flags("cluster"), "--data", "/data/small", "--dry-run")
    job = yaml.safe_load(space.succeed(*command, "--models", "mlp,/data/net.pt2").stdout)
    args = job["spec"]["template"]["spec"]["containers"][0]["args"]
    assert args[:3] == ["bench", "--data=/data/small", "--models=mlp,/data/net.pt2"]
    assert "on a --volume" in only_error(space.run(*command, "--models", "net.pt2"), 2)
    assert "--rounds" in only_error(space.run(*command, "--rounds", 0), 2)
