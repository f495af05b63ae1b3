"""The storage library against real servers, in good times and bad."""

import concurrent.futures
import contextlib
import os
import random
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.cluster.tools import call, wait_until
from tests.storage.servers import LOOPBACK, PATH, Minio, NfsServer

MIB = 1 << 20
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--groups=4242"]
# Lets that user reach the program, wherever it was built. The server sees only the ids.
NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """A file of more than two parts."""
    path = tmp_path_factory.mktemp("big") / "big"
    path.write_bytes(random.Random(0).randbytes(17 * MIB))
    return path


def unfinished_uploads(minio):
    return list((minio.folder / ".minio.sys/multipart").glob("*/*"))


@pytest.fixture
def host_with_rpcbind():
    """The command prefix that leads into new namespaces, as rpcbind cannot choose its port."""
    script = """
        ip link set dev lo up
        ip address add 192.0.2.1/32 dev lo  # Ganesha resolves no address without one like this.
        mount -t tmpfs run /run
        mkdir /run/rpcbind
        echo
        exec rpcbind -f
    """
    command = ["unshare", "--net", "--mount", "sh", "-ec", script]
    with subprocess.Popen(command, env={"PATH": PATH}, stdout=subprocess.PIPE) as host:
        try:
            assert host.stdout.readline()
            wait_until(Path(f"/proc/{host.pid}/root/run/rpcbind.sock").exists, "rpcbind")
            yield ["nsenter", f"--target={host.pid}", "--net", "--mount"]
        finally:
            host.kill()


def test_conformance(assert_conforms, remote, minio):
    assert_conforms(remote[1])
    assert not unfinished_uploads(minio)


def test_conformance_of_nfs_version_3(assert_conforms, nfs, host_with_rpcbind):
    with NfsServer(nfs.folder / "version-3", enter=host_with_rpcbind, version=3) as server:
        assert_conforms(server.uri, host_with_rpcbind)


def test_a_listing_of_several_pages(probe, remote, nfs, tmp_path):
    server, folder = remote
    names = [f"part-{index:05}" for index in range(2500)]
    (tmp_path / "one").write_text("1")
    (nfs.folder / tmp_path.name).mkdir()
    for name in names:
        if server is nfs:
            (nfs.folder / tmp_path.name / name).touch()
        else:
            assert probe("copy", tmp_path / "one", f"{folder}/{name}") == "OK"
    assert probe("list", folder).split() == ["OK", *names]
    assert probe("remove", folder) == "OK"
    assert probe("stat", folder).startswith("NOT_FOUND")


def test_an_outage_delays_a_write_and_a_read(probe, remote, big, tmp_path):
    server, folder = remote
    assert probe("create", f"{folder}/file") == "OK"
    assert probe("append", big) == "OK"
    server.stop()
    probe.send("append", big)
    assert "is away" in probe.process.stderr.readline()
    server.start()
    assert probe.answer() == "OK"
    server.restart()
    assert probe("commit") == "OK"
    server.restart()
    assert probe("copy", f"{folder}/file", tmp_path / "back") == "OK"
    assert (tmp_path / "back").read_bytes() == 2 * big.read_bytes()
    assert probe("list", folder) == "OK file"
    probe.finish()


def test_restarts_amid_requests_change_nothing(probe, remote, big, tmp_path):
    server, folder = remote
    assert probe("copy", big, f"{folder}/a") == "OK"

    def disturb():
        for seed in range(3):
            time.sleep(random.Random(seed).uniform(0.1, 0.3))
            server.restart()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        restarts = pool.submit(disturb)
        while not restarts.done():
            assert probe("copy", f"{folder}/a", f"{folder}/b") == "OK"
            assert probe("move", f"{folder}/b", f"{folder}/a") == "OK"
        restarts.result()
    assert probe("copy", f"{folder}/a", tmp_path / "back") == "OK"
    assert (tmp_path / "back").read_bytes() == big.read_bytes()
    assert probe("list", folder) == "OK a"


def test_a_server_that_never_answers(start_probe):
    with socket.create_server((LOOPBACK, 0)) as silent, socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        waiting = []
        for port in (silent.getsockname()[1], closed.getsockname()[1]):
            for uri in ("s3://common/a", f"nfs://{LOOPBACK}:{port}/a"):
                probe = start_probe(AWS_ENDPOINT_URL=f"http://{LOOPBACK}:{port}")
                probe.send("stat", uri)
                waiting.append((probe, uri, port))
        for probe, uri, port in waiting:
            answer = probe.answer()
            assert answer.startswith(f"INTERNAL: {uri}: ")
            assert f"{LOOPBACK}:{port} could not be reached" in answer


@pytest.mark.parametrize(
    ("variables", "code", "cause"),
    [
        ({"AWS_ACCESS_KEY_ID": "made-up-other"}, "PERMISSION_DENIED", "not know the access key"),
        ({"AWS_SECRET_ACCESS_KEY": "made-up-other"}, "PERMISSION_DENIED", "refuses the secret key"),
        ({"AWS_SESSION_TOKEN": "made-up-token"}, "PERMISSION_DENIED", "session token"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "PERMISSION_DENIED", "no keys"),
        ({"AWS_SECRET_ACCESS_KEY": ""}, "INVALID_ARGUMENT", "set both"),
        ({"AWS_SECRET_ACCESS_KEY": "made-up-key\n"}, "INVALID_ARGUMENT", "line break"),
        (
            {"AWS_ENDPOINT_URL": f"http://made-up:key@{LOOPBACK}"},
            "INVALID_ARGUMENT",
            "without keys",
        ),
        ({"PODRING_S3_PATH_STYLE": "maybe"}, "INVALID_ARGUMENT", "true or false"),
    ],
)
def test_wrong_s3_settings(start_probe, variables, code, cause):
    probe = start_probe(**variables)
    for command in ("stat", "list", "check", "remove"):
        answer = probe(command, "s3://common/data")
        assert answer.startswith(f"{code}: s3://common/data: ")
        assert cause in answer
        assert "made-up" not in answer
    assert "made-up" not in probe.finish()


def test_a_missing_bucket(probe):
    for command in ("stat", "list", "check"):
        for uri in ("s3://absent", "s3://absent/data"):
            answer = probe(command, uri)
            assert answer.startswith(f"NOT_FOUND: {uri}: ")
            assert "no bucket 'absent'" in answer


def test_an_endpoint_without_a_scheme_is_https(start_probe, minio):
    probe = start_probe(AWS_ENDPOINT_URL=f"{minio.host}:{minio.port}")
    assert "start AWS_ENDPOINT_URL with http://" in probe("stat", "s3://common")


def test_keys_from_a_profile(start_probe, minio, tmp_path):
    (tmp_path / "keys").write_text(
        f"[lab]\naws_access_key_id={minio.access_key}\naws_secret_access_key={minio.secret_key}\n"
    )
    probe = start_probe(
        AWS_ACCESS_KEY_ID="",
        AWS_SECRET_ACCESS_KEY="",
        AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "keys"),
        AWS_PROFILE="lab",
    )
    assert probe("stat", "s3://common") == "OK folder"


def test_another_client_agrees(probe, minio, big):
    minio.client().create_dir("common/theirs/empty")
    minio.put("common/theirs/a b+c%?é", b"abc")
    assert probe("list", "s3://common/theirs/") == "OK a b+c%?é empty/"
    assert probe("list", "s3://common/theirs/empty") == "OK"
    assert probe("move", "s3://common/theirs/a b+c%?é", "s3://common//ours/d e+f%?é") == "OK"
    assert probe("copy", big, "s3://common/ours/big") == "OK"
    assert minio.objects("common/ours") == ["big", "d e+f%?é"]
    assert minio.get("common/ours/big") == big.read_bytes()
    assert probe("remove", "s3://common/theirs") == "OK"
    assert probe("stat", "s3://common/theirs").startswith("NOT_FOUND")


def test_a_private_authority_and_a_region(start_probe, tmp_path):
    certificate = tmp_path / "certs/public.crt"
    certificate.parent.mkdir()
    request = f"req -x509 -noenc -newkey ec -pkeyopt group:P-256 -subj /CN=test -out {certificate}"
    names = f"-addext subjectAltName=IP:{LOOPBACK} -keyout {certificate.parent}/private.key"
    call("openssl", *request.split(), *names.split())
    with Minio(tmp_path, region="eu-north-1") as server:

        def stat(**variables):
            return start_probe(**server.environment, **variables)("stat", "s3://absent/a")

        assert "is not trusted" in stat()
        assert "cannot be read" in stat(AWS_CA_BUNDLE=str(tmp_path / "absent"))
        assert "set AWS_REGION" in stat(AWS_CA_BUNDLE=str(certificate))
        assert "no bucket" in stat(SSL_CERT_FILE=str(certificate), AWS_REGION="eu-north-1")


@pytest.mark.parametrize("kind", ["local", "s3", "nfs"])
def test_a_full_disk_spares_the_old_file(start_probe, memory_disk, kind, big, tmp_path):
    disk = memory_disk("12m")
    (tmp_path / "old").write_text("old")
    with contextlib.ExitStack() as stack:
        folder, variables = disk, {}
        if kind == "s3":
            server = stack.enter_context(Minio(disk))
            server.make_bucket("small")
            folder, variables = "s3://small", server.environment
        elif kind == "nfs":
            folder = stack.enter_context(NfsServer(tmp_path, folder=disk)).uri
        probe = start_probe(**variables)
        assert probe("copy", tmp_path / "old", f"{folder}/file") == "OK"
        assert probe("copy", big, f"{folder}/file").startswith(
            f"RESOURCE_EXHAUSTED: {folder}/file: "
        )
        assert probe("stat", f"{folder}/file") == "OK 3"
        assert probe("list", folder) == "OK file"


@pytest.mark.parametrize("kind", ["local", "nfs"])
def test_links_and_pipes(probe, nfs, kind, tmp_path):
    folder = nfs.folder / tmp_path.name
    uri = folder if kind == "local" else f"{nfs.uri}/{folder.name}"
    (folder / "real").mkdir(parents=True)
    (folder / "real/file").write_text("abc")
    links = folder / "links"
    links.mkdir()
    (links / "folder").symlink_to("../real")
    (links / "file").symlink_to("folder/file")
    (links / ".lock").symlink_to("absent")
    assert probe("list", f"{uri}/links") == "OK file folder/"
    for path in ("file", "folder/file"):
        assert probe("copy", f"{uri}/links/{path}", tmp_path / "back") == "OK"
        assert (tmp_path / "back").read_text() == "abc"

    for make, cause in [
        (lambda path: path.symlink_to("absent"), "link to nothing"),
        (lambda path: path.symlink_to("odd"), "levels of symbolic links"),
        (os.mkfifo, "pipe or device"),
    ]:
        make(links / "odd")
        for answer in (probe("list", f"{uri}/links"), probe("stat", f"{uri}/links/odd")):
            assert answer.startswith(f"INVALID_ARGUMENT: {uri}/links/odd: ")
            assert cause in answer
        assert probe("remove", f"{uri}/links/odd") == "OK"

    assert probe("remove", f"{uri}/links/") == "OK"
    assert sorted(folder.rglob("*")) == [folder / "real", folder / "real/file"]


def test_nfs_for_a_user_without_privileges(start_probe, nfs, big):
    shared = nfs.folder / "shared"
    shared.mkdir()
    os.chown(shared, 0, 4242)
    shared.chmod(0o770)
    (shared / "private").write_text("x")
    (shared / "private").chmod(0o600)
    probe = start_probe(*NOBODY)
    assert probe("copy", big, f"{nfs.uri}/shared/new/file") == "OK"
    assert (shared / "new/file").stat().st_uid == 65534
    assert probe("copy", f"{nfs.uri}/shared/new/file", f"{nfs.uri}/shared/copy") == "OK"
    assert (shared / "copy").read_bytes() == big.read_bytes()
    denied = probe("copy", f"{nfs.uri}/shared/private", f"{nfs.uri}/shared/copy")
    assert denied.startswith(f"PERMISSION_DENIED: {nfs.uri}/shared/private: ")
    assert probe("check", f"{nfs.uri}/out").startswith("PERMISSION_DENIED")


def test_an_export_that_is_strict(start_probe, probe, tmp_path):
    with NfsServer(tmp_path, options="Access_Type = RO; PrivilegedPort = true;") as server:
        assert probe("list", server.uri) == "OK"
        assert probe("check", server.uri).startswith(f"PERMISSION_DENIED: {server.uri}: ")
        assert probe("stat", f"{server.uri}-other").startswith("NOT_FOUND")
        assert "insecure" in start_probe(*NOBODY)("list", server.uri)
