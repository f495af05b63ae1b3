"""Stores, mounts and sources of keys that behave otherwise than MinIO, a disk and fixed keys."""

import json
import random

import pytest

from tests.storage import gcsfuse
from tests.storage.cloud_mocks import container_credentials, google_cloud_storage
from tests.storage.gcsfuse import Generation
from tests.storage.servers import Minio

KEYS = {
    "AccessKeyId": Minio.access_key,
    "SecretAccessKey": Minio.secret_key,
    "Expiration": "2200-01-01T00:00:00Z",
}
EXPIRED = {**KEYS, "AccessKeyId": "made-up-old", "Expiration": "2020-01-01T00:00:00Z"}
REVOKED = {**KEYS, "AccessKeyId": "made-up-old"}
NO_KEYS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


def test_conformance_of_google_cloud_storage(assert_conforms, minio, tmp_path):
    """That includes moving 65 MiB and removing folders."""
    with google_cloud_storage(minio) as url:
        assert_conforms(f"s3://common/{tmp_path.name}", AWS_ENDPOINT_URL=url)
    assert not list((minio.folder / ".minio.sys/multipart").glob("*/*"))


@pytest.mark.parametrize(
    ("quirks", "size"),
    [
        ({}, 9 << 20),
        ({"ignore_copies": True}, 9),
        ({"lose_deletions": True}, 9),
        ({"lost_uploads": 2}, 9 << 20),
    ],
    ids=["uploaded in parts", "copy ignored", "answer lost", "upload lost"],
)
def test_a_move_keeps_the_bytes(start_probe, minio, tmp_path, quirks, size):
    contents = random.Random(0).randbytes(size)
    (tmp_path / "file").write_bytes(contents)
    folder = f"common/{tmp_path.name}"
    with google_cloud_storage(minio, **quirks) as url:
        probe = start_probe(AWS_ENDPOINT_URL=url)
        assert probe("copy", tmp_path / "file", f"s3://{folder}/a") == "OK"
        assert probe("move", f"s3://{folder}/a", f"s3://{folder}/b") == "OK"
    assert minio.objects(folder) == ["b"]
    assert minio.get(f"{folder}/b") == contents


@pytest.mark.parametrize(
    "answers",
    [[None, None, None, KEYS], [EXPIRED, *[None] * 7, KEYS], [REVOKED, KEYS]],
    ids=["away at the start", "away at a refresh", "keys revoked"],
)
def test_the_containers_credentials_endpoint_is_asked_again(start_probe, answers):
    with container_credentials(*answers) as url:
        probe = start_probe(**NO_KEYS, AWS_CONTAINER_CREDENTIALS_FULL_URI=url)
        assert probe("check", "s3://common/data") == "OK"


def test_a_credentials_endpoint_that_stays_away_is_named(start_probe):
    with container_credentials(None) as url:
        answer = start_probe(**NO_KEYS, AWS_CONTAINER_CREDENTIALS_FULL_URI=url)(
            "stat", "s3://common"
        )
    assert answer.startswith(
        "INTERNAL: s3://common: the container's credentials endpoint could not"
    )


def test_a_credential_process_is_run_again(start_probe, tmp_path):
    (tmp_path / "keys").write_text(json.dumps({**KEYS, "Version": 1}))
    (tmp_path / "login").write_text(
        f"cd {tmp_path}; echo >> runs; test $(wc -l < runs) -gt 4 && cat keys"
    )
    (tmp_path / "config").write_text(f"[default]\ncredential_process = sh {tmp_path}/login\n")
    probe = start_probe(**NO_KEYS, AWS_CONFIG_FILE=str(tmp_path / "config"))
    assert probe("check", "s3://common/data") == "OK"


def test_keys_that_appear_later_are_found(start_probe, minio, tmp_path):
    probe = start_probe(**NO_KEYS, AWS_SHARED_CREDENTIALS_FILE=str(tmp_path / "keys"))
    assert "no keys were found" in probe("stat", "s3://common")
    (tmp_path / "keys").write_text(
        f"[default]\naws_access_key_id={minio.access_key}\naws_secret_access_key={minio.secret_key}\n"
    )
    assert probe("stat", "s3://common") == "OK folder"


def test_the_endpoint_for_s3_alone_comes_first(start_probe, minio):
    probe = start_probe(AWS_ENDPOINT_URL="ftp://unusable", AWS_ENDPOINT_URL_S3=minio.endpoint)
    assert f"{minio.endpoint} has no bucket" in probe("stat", "s3://absent")


@pytest.mark.parametrize(
    ("later", "readable"),
    [
        (Generation(b"old", mtime=1, ctime=1), True),
        (Generation(b"new", mtime=2, ctime=2), False),
        (Generation(b"newer", mtime=1, ctime=1), False),
        (Generation(b"new", mtime=1, ctime=2), False),
    ],
    ids=["unchanged", "other time", "other size", "mtime preserved"],
)
def test_a_file_with_a_new_inode(probe, tmp_path, later, readable):
    (tmp_path / "bucket").mkdir()
    with gcsfuse.mounted(tmp_path / "bucket", Generation(b"old", mtime=1, ctime=1), later) as file:
        answer = probe("copy", file, tmp_path / "copy")
    if readable:
        assert answer == "OK"
        assert (tmp_path / "copy").read_bytes() == b"old"
    else:
        assert "was changed or removed while in use" in answer
