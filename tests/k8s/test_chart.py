"""The chart's jobs, installed by helm on the test cluster."""

import datetime
import json
import random
from pathlib import Path

import pytest

from tests.e2e.results import summary, weights_hash
from tests.k8s.chart import upgrade
from tests.k8s.workspace import only_error, wait_for
from tests.support import mirror_of

# A shell, YAML, Helm and the kubelet would each make something else of it.
ODD = "a $(HOSTNAME) $$ `x` 'b\" \\c; {{ d }}: #* <no value>"
LABEL = "clicked " + ODD


def write_day(file, seed):
    draw = random.Random(seed)
    rows = [(draw.random(), draw.choice("abc")) for _ in range(64)]
    lines = [f"{price},{city},{int(price > 0.5)}\n" for price, city in rows]
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(['price,city,"{}"\n'.format(LABEL.replace('"', '""')), *lines]))
    return file


class Nightly:
    """The release `clicks`, whose data has a folder with an odd name."""

    def __init__(self, space):
        self.space = space
        self.runs = space.export / ODD / "runs"
        (space.export / ODD).mkdir()
        (space.export / ODD).chmod(0o777)
        self.change(
            enabled=True,
            suspend=True,
            data=f"/data/{ODD}/{{day}}.csv",
            runs=f"/data/{ODD}/runs/",
            waitSeconds=0,
            flags={"label-column": LABEL, "epochs": 2},
            firstFlags={"seed": 7},
        )

    def change(self, **values):
        upgrade(self.space, "clicks", {"nightly": values})

    def deliver(self, day):
        return write_day(self.space.export / ODD / f"{day}.csv", seed=str(day))

    def run_on_schedule(self, night):
        """Has the CronJob's controller find that it missed a run on that date."""
        self.change(schedule=f"0 2 {night.day} {night.month} *", suspend=False)
        before = self.space.names("jobs", "driver")
        patch = json.dumps({"status": {"lastScheduleTime": f"{night}T00:00:00Z"}})
        self._kubectl("patch", "cronjob/clicks-nightly", "--subresource=status", "-p", patch)
        wait_for(lambda: self.space.names("jobs", "driver") != before, "a scheduled run")
        return self.space.run("wait", "clicks-nightly")

    def run_by_hand(self, name):
        self._kubectl("create", "job", "--from=cronjob/clicks-nightly", name)
        return self.space.run("wait", name)

    def status(self):
        return json.loads(self.space.succeed("status", "--json", "clicks-nightly").stdout)["jobs"]

    def _kubectl(self, *arguments):
        self.space.cluster.kubectl("--namespace", self.space.namespace, *arguments)


@pytest.fixture
def nightly(space):
    return Nightly(space)


def test_each_night_goes_on_from_the_last_good_run(space, nightly, train):
    today = datetime.datetime.now(datetime.UTC).date()
    days = [today - datetime.timedelta(ago) for ago in (9, 8, 7, 6)]
    files = [nightly.deliver(day) for day in days[:3]]

    def assert_trained(night, *flags):
        assert nightly.run_on_schedule(days[night + 1]).returncode == 0
        local = train("--data", files[night], "--label-column", LABEL, "--epochs", 2, *flags)
        assert weights_hash(nightly.runs / str(days[night])) == weights_hash(local)
        return local

    first = assert_trained(0, "--seed", 7)
    assert_trained(1, "--continue-from", first)

    nightly.change(flags={"lr": 1e30})
    cause = only_error(nightly.run_on_schedule(days[3]), 1)
    assert "loss" in cause
    jobs = nightly.status()
    assert [job["state"] for job in jobs] == ["Succeeded", "Succeeded", "Failed"]
    unfinished = nightly.runs / str(days[2]) / "unfinished"
    error = summary(unfinished)["error"]
    assert error in cause
    assert error in jobs[-1]["error"]
    assert error in (unfinished / "report.html").read_text()

    # The next day passes over the failed one.
    nightly.change(flags={"lr": 0.001})
    file = nightly.deliver(days[3])
    assert nightly.run_by_hand(f"clicks-nightly-{days[3]}").returncode == 0
    flags = ("--data", file, "--lr", 0.001, "--continue-from", nightly.runs / str(days[1]))
    assert weights_hash(nightly.runs / str(days[3])) == weights_hash(train(*flags))

    # The failed day can be made up for, and goes on from no later one.
    assert nightly.run_by_hand(f"clicks-nightly-{days[2]}").returncode == 0
    log = space.succeed("logs", f"clicks-nightly-{days[2]}").stdout
    assert f"goes on from /data/{ODD}/runs/{days[1]}\n" in log
    assert not unfinished.exists()

    assert nightly.run_by_hand(f"again-{days[2]}").returncode == 0
    assert "is already trained" in space.succeed("logs", f"again-{days[2]}").stdout


def test_a_run_without_its_data_leaves_the_cause(space, nightly):
    nightly.deliver("2024-02-29")
    nightly.change(waitFor="/data/{day}.done")
    missing = "/data/2024-02-29.done: no such file"
    assert missing in only_error(nightly.run_by_hand("clicks-nightly-2024-02-29"), 2)
    assert "has not arrived after 0 s" in space.succeed("logs", "clicks-nightly").stdout
    assert missing in nightly.status()[-1]["error"]
    assert missing in (nightly.runs / "2024-02-29/unfinished/report.html").read_text()
    assert "no real day" in only_error(nightly.run_by_hand("clicks-nightly-2023-02-29"), 2)

    (nightly.runs / "2024-02-28").mkdir(mode=0)
    unreadable = f"cannot read /data/{ODD}/runs/2024-02-28"
    assert unreadable in only_error(nightly.run_by_hand("clicks-2024-02-29-retry"), 2)


def connected_ports(process):
    """The local ports of the established TCP connections in the process's pod."""
    tables = (Path(f"/proc/{process.pid}/net/{name}").read_text() for name in ("tcp", "tcp6"))
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {int(row[1].split(":")[1], 16) for row in rows if row[3] == "01"}


@pytest.fixture
def spot_nodes(cluster):
    """Two nodes with the label and the taint `spot`."""
    nodes = cluster.nodes[1:]
    cluster.kubectl("label", "nodes", *nodes, "spot=true")
    cluster.kubectl("taint", "nodes", *nodes, "spot:NoSchedule")
    yield nodes
    cluster.kubectl("uncordon", *nodes)
    cluster.kubectl("taint", "nodes", *nodes, "spot-")
    cluster.kubectl("label", "nodes", *nodes, "spot-")


def test_a_job_waits_for_data_and_trains_on_spot_nodes_through_a_drain(cluster, space, spot_nodes):
    placement = {
        "nodeSelector": {"spot": "true"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "annotations": {"note": ODD + "\n---\nkind: Pod"},
    }
    job = {"enabled": True, "data": "/data/late", "flags": {"epochs": 10**6}}
    # Both executors start on one node, whose drain must then wait for a replacement.
    cluster.kubectl("cordon", spot_nodes[1])
    upgrade(space, "once", {"train": job, "executors": placement, "env": {"NOTE": ODD}})

    def log():
        return space.run("logs", "once-train").stdout

    wait_for(lambda: "waiting up to 600 s for /data/late" in log(), "word of the wait")
    (space.export / "small").rename(space.export / "late")
    wait_for(lambda: "epoch 1/" in log(), "training")

    (driver,), executors = space.objects("pods", "driver"), space.objects("pods", "executor")
    nodes = [pod["spec"]["nodeName"] for pod in (driver, *executors)]
    assert nodes == [cluster.nodes[0], spot_nodes[0], spot_nodes[0]]
    assert executors[0]["metadata"]["annotations"]["note"] == placement["annotations"]["note"]
    for role, pods in {"drivers": [driver], "executors": executors}.items():
        processes = [cluster.pod_process(space.namespace, pod["metadata"]["name"]) for pod in pods]
        assert processes[0].environ()["NOTE"] == ODD
        policy = cluster.get(space.namespace, f"networkpolicy/once-{role}")["spec"]
        assert policy["podSelector"]["matchLabels"].items() <= pods[0]["metadata"]["labels"].items()
        allowed = policy["ingress"][0]["ports"][0]
        assert any(allowed["port"] in connected_ports(process) for process in processes)

    # Other tests' pods may still be ending on that node.
    drain = ("drain", spot_nodes[0], "--pod-selector=app.kubernetes.io/instance=once")
    # Without room for a replacement, the budget keeps the last executor.
    refused = cluster.machine.run("kubectl", *drain, "--timeout=3s")
    assert "would violate the pod's disruption budget" in refused.stderr
    cluster.kubectl("uncordon", spot_nodes[1])
    cluster.kubectl(*drain, "--timeout=60s")
    epochs = log().count(" epoch ")
    wait_for(lambda: log().count(" epoch ") > epochs + 1, "training to go on")

    # Only a change of the job itself replaces it.
    jobs = space.names("jobs", "driver")
    upgrade(space, "once", {"nightly": {"keepJobs": 3}})
    assert space.names("jobs", "driver") == jobs
    upgrade(space, "once", {"train": {"output": "/data/brief", "flags": {"epochs": 1}}})
    space.succeed("wait", "once-train")
    assert summary(space.export / "brief")["error"] is None

    cluster.machine.run("helm", "uninstall", "once", "--namespace", space.namespace, check=True)
    wait_for(lambda: not space.names("jobs") + space.names("pods"), "the release to go")


def test_the_benchmark_waits_for_the_download(cluster, space, fashion_mnist):
    flags = {"parts": "read,all-reduce", "rounds": 1, "models": "lenet"}
    with cluster.machine.entered(), mirror_of(fashion_mnist, cluster.machine.address) as url:
        dataset = {"enabled": True, "mirror": url}
        upgrade(space, "try", {"dataset": dataset, "bench": {"enabled": True, "flags": flags}})
        space.succeed("wait", "try-bench")
    results = json.loads((space.export / "runs/bench/bench.json").read_text())
    assert {"read", "all_reduce"} <= set(results)
