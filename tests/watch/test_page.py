"""The job's page, live and saved, in a real browser."""

import json
import signal
import socket
import subprocess

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.e2e.results import assert_refused, summary
from tests.recovery.jobs import send
from tests.watch.browser import Page

MARKUP = "<img src=x onerror=document.body.remove()>"
BREAKOUT = "</script><h6>{{script}}<!--"


def state(job):
    return json.loads(job.get("/state.json")[1])


def listeners(job):
    return {c.laddr for c in job.driver.net_connections() if c.status == psutil.CONN_LISTEN}


def test_live_page_shows_progress_the_executors_and_a_failure(watch):
    job = watch("--ui-port", 0)
    job.wait_until(lambda: state(job)["split"])
    send(job.executors()[0], 9)
    job.group_of(3, after=job.wait_for("asking for a replacement"))

    page = Page(job.url, seconds=2.5)
    assert page.texts["phase"] == ["training"]
    assert {"time left", "validation accuracy"} < set(page.texts["figures"])
    plots = ("loss", "accuracy", "learning_rate", "rate", "memory")
    assert all("canvas" in page.tags[plot] for plot in plots)
    assert {"data", "compute", "communication", "waiting"} < set(page.texts["split"])
    assert page.texts["census"] == ["3 executors of 1 core", "3 training"]
    assert page.texts["executors"].count("training") == 3
    kinds = [text for text in page.texts["timeline"] if text in ("loss", "join")]
    assert kinds == ["join", "loss", "join"]
    assert "executor 3 joins the group" in page.texts["timeline"]


def test_an_open_page_gets_to_see_the_end(watch):
    job = watch("--ui-port", 0, epochs=150)
    assert job.wait_until(lambda: state(job)["test"])["samples"] == 64
    job.end()


def test_an_open_page_gets_to_see_a_cancellation(watch):
    job = watch("--ui-port", 0)
    state(job)
    job.driver.terminate()
    job.wait_until(lambda: state(job)["phase"] == "cancelled")
    job.end(-signal.SIGTERM)


def test_memory_is_each_executors_resident_set(watch):
    job = watch("--ui-port", 0)

    def agrees():
        shown = sorted(executor["memory"] for executor in state(job)["executors"])
        actual = sorted(process.memory_info().rss for process in job.executors())
        return shown == pytest.approx(actual, rel=0.02)

    job.wait_until(agrees)


def test_report_has_the_confusion_matrix_and_shows_names_as_text(train, tmp_path):
    data = tmp_path / "data<b>"
    names = [MARKUP, "<!--<script>{{script}}", "plain"]
    for split in ("train", "test"):
        for label, name in enumerate(names):
            (data / split / name).mkdir(parents=True)
            for i in range(10):
                pixels = np.uint8(200 + i) * (np.arange(9).reshape(3, 3) // 3 == label)
                Image.fromarray(pixels).save(data / split / name / f"{i}.png")
    output = train("--data", data, "--model", "mlp", "--epochs", 60, "--name", MARKUP + BREAKOUT)

    page = Page((output / "report.html").as_uri())
    assert page.texts["name"] == [MARKUP + BREAKOUT]
    assert page.texts["subject"] == [f"mlp on {data}"]
    assert page.texts["phase"] == ["finished"]
    assert summary(output)["test_accuracy"] == 1
    assert [page.texts["confusion"].count(text) for text in (*names, "10")] == [2, 2, 2, 3]
    assert {"img", "h6", "b"}.isdisjoint(page.tags["html"])


def test_report_of_many_classes_lists_the_commonest_mistakes(train, tmp_path):
    random = np.random.default_rng(0)
    arrays = {"x": random.normal(size=(400, 4)).astype("f"), "y": np.arange(400) % 100}
    np.savez(
        tmp_path / "d.npz", **{f"{k}_{s}": v for k, v in arrays.items() for s in ("train", "test")}
    )
    page = Page((train("--data", tmp_path / "d.npz", "--model", "mlp") / "report.html").as_uri())
    assert page.texts["confusion"][:3] == ["label", "taken for", "samples"]
    assert page.tags["confusion"].count("tr") == 21


def test_jobs_listen_on_loopback_each_on_its_own_port_and_take_no_orders(watch):
    first, second = watch(output="first"), watch(output="second")
    assert first.url != second.url
    assert {address.ip.removeprefix("::ffff:") for address in listeners(first)} == {"127.0.0.1"}
    for method in ("POST", "PUT", "DELETE"):
        assert first.get("/", method)[0] >= 400
    assert first.get("/../../etc/passwd")[0] == 404


def test_ui_host_and_no_ui(watch, start):
    assert watch("--ui-host", "127.0.0.2").url.startswith("http://127.0.0.2:")
    job = start("--no-ui", epochs=4000, output="other").training()
    assert "page" not in job.log
    assert len(listeners(job)) == 1  # For its executors.


def test_a_taken_port_is_refused(bin_dir, recipe_data):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [bin_dir / "podring", "train", "--data", recipe_data, "--ui-port", port]
        assert_refused(subprocess.run(command, capture_output=True, text=True), port, "--ui-port")
