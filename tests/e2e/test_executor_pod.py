"""podring-executor as a pod runs it, and who may talk to a job's servers."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import time

import psutil
import pytest

from tests.e2e.test_failures import listening, wait_until

CREDENTIALS = "PODRING_JOB_CREDENTIALS"
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
HTTP2_SETTINGS = b"\x04"


class Job:
    """A driver whose executors never start, so that a test can start them as pods."""

    def __init__(self, bin_dir, folder, flags):
        folder.mkdir()
        self.program = bin_dir / "podring-executor"
        self.pods = []
        invitation = folder / "invitation"
        stand_in = folder / "podring-executor"
        stand_in.write_text(
            f'#!/bin/sh\ncd {shlex.quote(str(folder))}\nprintf "%s\\n" "$2" "${CREDENTIALS}" > $4\n'
            "mv $4 invitation\nexec cat\n"
        )
        stand_in.chmod(0o755)
        command = [shutil.copy(bin_dir / "podring", folder), "train", "--no-ui", *map(str, flags)]
        self.driver = psutil.Popen(
            [*command, "--output", folder / "out"],
            stdin=subprocess.PIPE,  # Closing it ends the stand-ins.
            stderr=subprocess.PIPE,
            text=True,
        )
        wait_until(invitation.exists)
        self.address, self.credentials = invitation.read_text().split("\n", 1)

    def start_pod(self, number, *flags, address=None):
        command = [self.program, "--driver", address or self.address, "--id", str(number)]
        pod = psutil.Popen(
            [*command, "--host", f"127.0.0.{number + 2}", *flags],
            env=os.environ | {CREDENTIALS: self.credentials},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.pods.append(pod)
        return pod

    def await_training(self):
        assert any("step 1/" in line for line in self.driver.stderr)

    def kill(self):
        for process in (self.driver, *self.pods):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
            with process:
                pass


@pytest.fixture
def start_job(bin_dir, small_data, tmp_path):
    jobs = []

    def start(epochs=1_000_000):
        flags = ["--data", small_data, "--num-executors", 2, "--epochs", epochs]
        jobs.append(Job(bin_dir, tmp_path / str(len(jobs)), flags))
        return jobs[-1]

    yield start
    for job in jobs:
        job.kill()


def ending(pod):
    """The exit code, and the messages that were logged."""
    _, log = pod.communicate(timeout=40)
    return pod.returncode, re.findall(r"executor \d+: (.*)", log)


def is_served(address, tls):
    """Whether the server at (host, port) begins to speak HTTP/2."""
    with socket.create_connection(address, timeout=10) as plain:
        try:
            with tls.wrap_socket(plain) if tls else plain as connection:
                connection.sendall(HTTP2_GREETING)
                return connection.recv(9)[3:4] == HTTP2_SETTINGS
        except (ssl.SSLError, ConnectionError):
            return False


def tls_client(folder, credentials=None):
    """It trusts any server, so only the server can refuse."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    if credentials:
        (folder / "credentials.pem").write_text(credentials)
        tls.load_cert_chain(folder / "credentials.pem")
    return tls


def test_pods_train_and_tell_of_it(start_job):
    job = start_job(epochs=1)
    for rank, pod in enumerate([job.start_pod(0), job.start_pod(1)]):
        code, log = ending(pod)
        assert code == 0
        assert [line.split()[0] for line in log] == ["loaded", "computing", "joined", "finished:"]
        assert f"rank {rank} of 2" in log[2]
    job.driver.communicate(timeout=10)
    assert job.driver.returncode == 0


def test_strangers_are_refused_at_every_stage(start_job, tmp_path):
    job, other = start_job(), start_job()
    member = tls_client(tmp_path, job.credentials)
    strangers = [None, tls_client(tmp_path), tls_client(tmp_path, other.credentials)]

    def knock_at(process):
        wait_until(lambda: listening(process.net_connections()))
        (address,) = listening(process.net_connections())
        assert [is_served(address, tls) for tls in strangers] == [False] * 3
        assert is_served(address, member)
        silent_callers.enter_context(socket.create_connection(address))

    with contextlib.ExitStack() as silent_callers:
        job.start_pod(0)
        knock_at(job.driver)
        code, log = ending(other.start_pod(1, "--connect-seconds", "1", address=job.address))
        assert code == 3
        assert "handshake" in log[0].lower()

        job.start_pod(1)
        job.await_training()
        knock_at(job.driver)
        assert not any(listening(pod.net_connections()) for pod in job.pods)
        job.driver.terminate()
        assert [ending(pod)[0] for pod in job.pods] == [0, 0]
        _, driver_log = job.driver.communicate(timeout=10)
        assert re.findall(r"error +podring: (.*)", driver_log) == ["the job was cancelled"]


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_an_unreachable_driver_is_retried_and_named(start_job, listens):
    job = start_job()
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if listens:
            nobody.listen()
        address = f"127.0.0.1:{nobody.getsockname()[1]}"
        began = time.monotonic()
        code, (line,) = ending(job.start_pod(0, "--connect-seconds", "2", address=address))
    assert code == 3
    assert f"cannot reach the driver at {address}" in line
    assert 2 <= time.monotonic() - began < 10


def test_a_pod_that_the_driver_refuses_says_why(start_job):
    job = start_job()
    job.start_pod(0), job.start_pod(1)
    job.await_training()
    code, (line,) = ending(job.start_pod(1))
    assert code == 1
    assert "id 1 is taken" in line


def test_sigterm_makes_a_pod_leave_cleanly(start_job):
    job = start_job()
    pod, _ = job.start_pod(0), job.start_pod(1)
    job.await_training()
    pod.terminate()
    # Kueue replaces only a pod that has failed.
    assert ending(pod)[0] == 128 + signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["vanished", "cut off"])
def test_pods_end_when_they_lose_their_driver(start_job, number):
    job = start_job()
    pods = [job.start_pod(0), job.start_pod(1)]
    job.await_training()
    job.driver.send_signal(number)
    for code, log in map(ending, pods):
        assert code == 4
        assert any(f"lost the driver at {job.address}" in line for line in log)


def test_damaged_credentials_are_refused(start_job):
    job, other = start_job(), start_job()
    end = "-----END CERTIFICATE-----\n"
    certificate, key = job.credentials.split(end)[0] + end, other.credentials.split(end)[1]
    for job.credentials in ("", "secret", certificate, key, certificate + key):
        code, (line,) = ending(job.start_pod(0))
        assert code == 2
        assert line.startswith(f"{CREDENTIALS} does not hold")
