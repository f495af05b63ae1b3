"""What it costs the API server to bring up many executors. `-s` shows the figures."""

import signal
import time

from tests.k8s.workspace import BRIEF, wait_for


def bring_up(space, pods):
    """Returns the seconds until all run, and podring's requests over the whole job."""
    before = space.cluster.count_requests("podring", space.namespace)
    flags = space.flags(image=space.cluster.placeholder_image, volume=None)
    start = time.monotonic()
    job = space.start("train", *flags, *BRIEF, "--num-executors", pods, "--executor-memory", "64m")
    running = f"/api/v1/namespaces/{space.namespace}/pods?fieldSelector=status.phase%3DRunning"
    job.wait_for_log(f"has asked for {pods}")
    wait_for(lambda: len(space.cluster.api.request("GET", running)["items"]) == pods, "the pods")
    seconds = time.monotonic() - start
    job.process.send_signal(signal.SIGINT)
    job.result()
    space.assert_clean()
    return seconds, space.cluster.count_requests("podring", space.namespace) - before


def test_one_watch_and_requests_linear_in_the_pods(space):
    for pods in (20, 200):
        seconds, requests = bring_up(space, pods)
        print(
            f"\n{pods} pods ran after {seconds:.1f} s; "
            f"{requests.total()} requests: {dict(requests)}"
        )
        assert requests["watch", "pods"] == requests["list", "pods"] == 1
        assert requests["create", "pods"] == pods
        assert requests.total() <= 3 * pods + 12
