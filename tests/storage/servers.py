"""A real MinIO and a real NFS server, for tests and benchmarks.

Each runs for the length of a `with` block. `enter` is a command prefix that leads into another
network namespace, for a server that belongs there.
"""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import pyarrow.fs

ROOT = Path(__file__).resolve().parents[2]
PATH = os.pathsep.join([f"{ROOT}/.env-cluster/bin", os.environ["PATH"], "/usr/sbin", "/sbin"])
LOOPBACK = "127.0.0.1"
START_SECONDS = 120

# pyarrow's client reads this, and must not look for a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


class ServerError(Exception):
    pass


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def _find(program: str, fix: str) -> str:
    if path := shutil.which(program, path=PATH):
        return path
    raise ServerError(f"the tests need {program}; {fix}")


class _Server:
    def __init__(self, state: Path, host: str, port: int | None, enter: Sequence[str]) -> None:
        state.mkdir(parents=True, exist_ok=True)
        self.host = host
        self.port = port or free_port()
        self.log = state / "server.log"
        self._enter = [str(word) for word in enter]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns once the server takes requests."""
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [*self._enter, *self._command()],
                env={"PATH": PATH, **self._settings()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + START_SECONDS
        while not self._ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise ServerError(f"{type(self).__name__} did not start:\n{self.log.read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        """As a crash does: requests in flight get no answer."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self, pause: float = 0) -> None:
        self.stop()
        time.sleep(pause)
        self.start()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def _command(self) -> list[str]:
        raise NotImplementedError

    def _settings(self) -> Mapping[str, str]:
        return {}

    def _ready(self) -> bool:
        raise NotImplementedError


class Minio(_Server):
    """Keeps its objects in `folder`. It serves HTTPS if state/certs holds public.crt and
    private.key. The methods that touch objects need a route to it from this process.
    """

    access_key = "made-up-access-key"
    secret_key = "made-up-secret-key"

    def __init__(
        self,
        state: Path,
        host: str = LOOPBACK,
        port: int | None = None,
        *,
        enter: Sequence[str] = (),
        region: str = "",
    ) -> None:
        super().__init__(state, host, port, enter)
        self._state = state
        self._region = region
        self.folder = state / "objects"
        scheme = "https" if (state / "certs/public.crt").exists() else "http"
        self.endpoint = f"{scheme}://{self.host}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        """What a client needs."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": self.host,
        }

    def client(self) -> pyarrow.fs.S3FileSystem:
        """Its paths, like those below, are BUCKET/KEY."""
        return pyarrow.fs.S3FileSystem(
            endpoint_override=self.endpoint,
            access_key=self.access_key,
            secret_key=self.secret_key,
            region=self._region or "us-east-1",
            allow_bucket_creation=True,
            # pyarrow's threads stay in the network namespace of whichever test first needed them.
            background_writes=False,
        )

    def make_bucket(self, name: str) -> None:
        self.client().create_dir(name)

    def put(self, path: str, contents: bytes) -> None:
        with self.client().open_output_stream(path, compression=None) as stream:
            stream.write(contents)

    def put_folder(self, path: str, folder: Path) -> None:
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{path}/{file.relative_to(folder)}", file.read_bytes())

    def get(self, path: str) -> bytes:
        with self.client().open_input_stream(path, compression=None) as stream:
            return bytes(stream.read())

    def objects(self, path: str) -> list[str]:
        """All that are under the path, relative to it and in order."""
        # From MinIO's disk, as pyarrow would list on its threads.
        root = self.folder / path
        return sorted(str(meta.parent.relative_to(root)) for meta in root.rglob("xl.meta"))

    def _command(self) -> list[str]:
        return [
            _find("minio", "run `make cluster-environment`"),
            "server",
            f"--address={self.host}:{self.port}",
            f"--certs-dir={self._state}/certs",
            str(self.folder),
        ]

    def _settings(self) -> Mapping[str, str]:
        return {
            "HOME": str(self._state),
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_SITE_REGION": self._region,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }

    def _ready(self) -> bool:
        return "API: " in self.log.read_text()


class NfsServer(_Server):
    """Exports `folder`, by default state/export, as `uri`. It needs root, and for version 3 an
    rpcbind.
    """

    def __init__(
        self,
        state: Path,
        host: str = LOOPBACK,
        port: int | None = None,
        *,
        enter: Sequence[str] = (),
        folder: Path | None = None,
        options: str = "Access_Type = RW; Squash = No_Root_Squash;",
        version: int = 4,
    ) -> None:
        super().__init__(state, host, port, enter)
        self.folder = folder or state / "export"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.uri = f"nfs://{self.host}:{self.port}/export"
        if version == 3:
            self.uri = f"nfs://{self.host}{self.folder}?version=3"
        self._state = state
        # With no caches, the server sees at once what a test does to the folder.
        (state / "ganesha.conf").write_text(f"""
            NFS_CORE_PARAM {{
                Bind_addr = {self.host}; NFS_Port = {self.port}; Protocols = {version};
                Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false;
            }}
            NFSV4 {{ Graceless = true; Only_Numeric_Owners = true; RecoveryRoot = "{state}"; }}
            NFS_KRB5 {{ Active_krb5 = false; }}
            MDCACHE {{ Dir_Chunk = 0; }}
            EXPORT {{
                Export_Id = 1; Path = "{self.folder}"; Pseudo = /export; SecType = sys;
                Protocols = {version}; Transports = TCP; Attr_Expiration_Time = 0; {options}
                FSAL {{ Name = VFS; }}
            }}
        """)

    def _command(self) -> list[str]:
        return [
            _find("ganesha.nfsd", "install nfs-ganesha and nfs-ganesha-vfs"),
            "-F",
            *("-f", f"{self._state}/ganesha.conf"),
            *("-p", f"{self._state}/ganesha.pid"),
            *("-L", "STDERR"),
        ]

    def _settings(self) -> Mapping[str, str]:
        # Keeps it off the machine's message bus.
        return {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self._state}/no-bus"}

    def _ready(self) -> bool:
        return "NFS SERVER INITIALIZED" in self.log.read_text()
