"""The script's one context: the launch that its estimators use."""

import contextlib
import json
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from podring import _launch
from podring._errors import PodringError, warn
from podring._launch import Launch
from podring._program import VERSION, find_program, flags, run

MODES = ("local", "k8s-client", "k8s-cluster", "spark-submit")
ORCA_MODES = {"k8s": "k8s-client", "bigdl-submit": "spark-submit"}


class Context:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch


_current: Context | None = None


def init_context(
    cluster_mode: str | None = None,
    *,
    master: str | None = None,
    container_image: str | None = None,
    num_nodes: int | None = None,
    cores: int | str | None = None,
    memory: str | None = None,
    driver_cores: int | None = None,
    driver_memory: str | None = None,
    extra_python_lib: str | Sequence[str] | None = None,
    conf: Mapping[str, object] | None = None,
) -> None:
    """Chooses where estimators run: by default on 1 executor of 2 cores, on this machine.

    "spark-submit", the default under `podring submit`, takes all from that command line.
    "k8s-cluster" submits the running script, and ends this process with the script's exit code.
    `conf` holds Spark's properties. Nothing starts until an estimator has work.
    """
    global _current
    inherited = Launch.inherited()
    mode = (cluster_mode or "spark-submit").lower()
    mode = ORCA_MODES.get(mode, mode)
    if mode not in MODES:
        raise PodringError(f"cluster_mode must be one of {', '.join(MODES)}, not {cluster_mode!r}")
    given = {
        "master": master,
        "container_image": container_image,
        "num_nodes": num_nodes,
        "cores": cores,
        "memory": memory,
        "driver_cores": driver_cores,
        "driver_memory": driver_memory,
        "extra_python_lib": extra_python_lib,
        "conf": conf,
    }
    if inherited and mode == "k8s-cluster" and inherited.in_pod:
        launch = inherited
    elif inherited and mode == "spark-submit":
        if names := [name for name, value in given.items() if value is not None]:
            warn(f"`podring submit` has decided, so these have no effect: {', '.join(names)}")
        launch = inherited
    else:
        if inherited and inherited.on_kubernetes:
            warn(f"cluster_mode={mode!r} sets the options of `podring submit` aside")
        on_kubernetes = mode.startswith("k8s")
        if master is not None and master.startswith("k8s") != on_kubernetes:
            raise PodringError(f"master={master!r} does not go with cluster_mode={cluster_mode!r}")
        if not isinstance(extra_python_lib, str | None):
            extra_python_lib = ",".join(map(str, extra_python_lib))
        options = flags(
            master=master
            or (os.environ.get("RUNTIME_SPARK_MASTER", "k8s") if on_kubernetes else "local"),
            deploy_mode="cluster" if mode == "k8s-cluster" else "client",
            driver_cores=driver_cores,
            driver_memory=driver_memory,
            py_files=extra_python_lib or None,
        )
        properties = {"spark.app.name": Path(sys.argv[0]).name.strip("-") or "python"}
        properties |= {"spark.executor.instances": "1", "spark.executor.cores": "2"}
        if on_kubernetes:
            properties["spark.executor.memory"] = "2g"
        properties |= {key: str(value) for key, value in (conf or {}).items()}
        if container_image is not None:
            properties["spark.kubernetes.container.image"] = container_image
        options += flags(
            num_executors=num_nodes,
            executor_cores=len(os.sched_getaffinity(0)) if cores == "*" else cores,
            executor_memory=memory,
        )
        if mode == "k8s-cluster":
            _submit_this_script(options, properties)
        launch = _resolve(options, properties)

    if launch.settings["version"] != VERSION:
        raise PodringError(
            f"this package is of podring {VERSION}, and {find_program()} of "
            f"{launch.settings['version']}; install both from one release"
        )
    stop_context()
    _current = Context(launch)
    sys.path += [entry for entry in launch.settings["python_path"] if entry not in sys.path]
    _heed_sigterm()


def stop_context() -> None:
    """Forgets the launch. Executors and stored data have ended with the calls that made them."""
    global _current
    _current = None


def current_context() -> Context:
    if _current is None:
        init_context()
    assert _current is not None
    return _current


@contextlib.contextmanager
def _submit_command(
    options: list[str], properties: dict[str, str]
) -> Iterator[tuple[list[str], int]]:
    """Properties may be secret, so they go in a file that has only a descriptor."""

    def escaped(text: str) -> str:
        return "".join(f"\\u{ord(c):04x}" if c.isascii() and not c.isalnum() else c for c in text)

    with tempfile.TemporaryFile("w", encoding="utf-8") as file:
        os.set_inheritable(file.fileno(), True)
        file.writelines(f"{escaped(key)}={escaped(value)}\n" for key, value in properties.items())
        file.flush()
        path = f"/proc/self/fd/{file.fileno()}"
        yield ["submit", *options, *flags(properties_file=path)], file.fileno()


def _resolve(options: list[str], properties: dict[str, str]) -> Launch:
    with _submit_command(options, properties) as (command, descriptor):
        environment = {**os.environ, "PODRING_PYTHON": sys.executable}
        return Launch(json.loads(run([*command, _launch.__file__], environment, [descriptor])))


def _submit_this_script(options: list[str], properties: dict[str, str]) -> NoReturn:
    script = getattr(sys.modules["__main__"], "__file__", "")
    if not script.endswith(".py"):
        raise PodringError("k8s-cluster runs a script in a pod, and there is none; use k8s-client")
    program = find_program()
    with _submit_command(options, properties) as (command, _):
        sys.stdout.flush()
        sys.stderr.flush()
        os.execv(program, [program, *command, script, *sys.argv[1:]])


def _heed_sigterm() -> None:
    """The first process of a container ignores a signal that it has no handler for."""
    unhandled = os.getpid() == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if unhandled and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
