import itertools
import signal

import psutil
import pytest

from tests.recovery.jobs import RECIPE, SHORT, Job, send


@pytest.fixture
def start(bin_dir, recipe_data, tmp_path):
    """start(*flags) starts the recipe on local executors. Its output is `out`."""
    jobs = []
    serial = itertools.count()

    def run(
        *flags, epochs=SHORT, executors=3, output="out", recipe=RECIPE, data=recipe_data, **options
    ):
        log = tmp_path / f"log-{next(serial)}"
        command = [bin_dir / "podring", "train", "--data", data, *recipe, "--epochs", epochs]
        command += ["--num-executors", executors, *flags]
        command += [] if output is None else ["--output", output]
        with log.open("w") as file:
            driver = psutil.Popen(
                list(map(str, command)), cwd=tmp_path, stderr=file, process_group=0, **options
            )

        jobs.append(Job(driver, log.read_text, driver.children))
        return jobs[-1]

    yield run
    for job in jobs:
        if job.driver.poll() is None:
            for process in (*job.executors(), job.driver):
                send(process, signal.SIGKILL)
            job.driver.wait()
