"""A live session's pods: taken once, replaced, given back when idle, and gone with Python."""

import json
import sys

import pytest

from tests.k8s.workspace import wait_for
from tests.python.example import script_variables

SECRET = "a =b\\n\n#é😀"

# It does one round of calls for each file that the test makes.
NOTEBOOK = f"""
import os, sys, time, torch, podring

podring.init_context(
    "k8s-client", container_image=sys.argv[1], num_nodes=2, cores=1,
    idle_timeout=float(sys.argv[2]),
    conf={{"spark.hadoop.fs.s3a.access.key": "me", "spark.hadoop.fs.s3a.secret.key": {SECRET!r}}},
)
torch.manual_seed(0)
x = torch.randn(64, 4)
data = x, (x[:, 0] > 0).long()
estimator = podring.Estimator.from_torch(model=torch.nn.Linear(4, 2))
for round in range(1, 100):
    estimator.fit(data)
    estimator.evaluate(data)
    fresh = torch.randn(5, 4)
    expected = estimator.get_model()(fresh).detach()
    torch.testing.assert_close(torch.from_numpy(estimator.predict(fresh)), expected)
    print("done with round", round, file=sys.stderr, flush=True)
    while not os.path.exists(f"round-{{round + 1}}"):
        time.sleep(0.05)
"""


@pytest.fixture
def notebook(space, bin_dir):
    def start(idle_seconds):
        (space.folder / "notebook.py").write_text(NOTEBOOK)
        arguments = "notebook.py", space.cluster.image, str(idle_seconds)
        job = space.start(*arguments, program=sys.executable, env=script_variables(bin_dir))
        return job.wait_for_log("done with round 1")

    return start


def run_round(space, job, number):
    (space.folder / f"round-{number}").touch()
    job.wait_for_log(f"done with round {number}")


def test_later_calls_create_no_pod_and_a_lost_one_is_replaced(space, notebook):
    job = notebook(idle_seconds=600)
    pods = space.objects("pods", "executor")
    assert len(pods) == 2
    assert pods[0]["spec"]["containers"][0]["resources"]["limits"]["memory"] == "2432Mi"
    assert json.dumps(SECRET) not in json.dumps(pods)
    first = space.names("pods", "executor")
    run_round(space, job, 2)
    assert space.names("pods", "executor") == first

    space.cluster.kubectl("delete", "pod", "-n", space.namespace, first[0], "--wait=false")
    wait_for(lambda: set(space.names("pods", "executor")) - set(first), "a replacement")
    run_round(space, job, 3)
    assert first[1] in space.names("pods", "executor")

    job.process.kill()
    space.assert_clean()


def test_an_idle_session_gives_its_pods_back_and_takes_new_ones(space, notebook):
    job = notebook(idle_seconds=1)
    space.assert_clean()
    run_round(space, job, 2)
    space.assert_clean()
