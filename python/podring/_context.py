"""The script's one context: where its estimators run, and the live session that runs them."""

import atexit
import json
import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from podring._datasets import Datasets
from podring._display import log
from podring._errors import InputError, MissingFileError, warn
from podring._graphs import Models
from podring._program import find_program
from podring._session import Session

MODES = ("local", "k8s-client", "k8s-cluster", "spark-submit")
ORCA_MODES = {"k8s": "k8s-client", "bigdl-submit": "spark-submit"}
PROPERTIES = {
    "master": "spark.master",
    "container_image": "spark.kubernetes.container.image",
    "num_nodes": "spark.executor.instances",
    "cores": "spark.executor.cores",
    "memory": "spark.executor.memory",
    "driver_cores": "spark.driver.cores",
    "driver_memory": "spark.driver.memory",
    "extra_python_lib": "spark.submit.pyFiles",
}
# `podring submit` tells a script its launch in it; see driver/cli/submission/inherited_launch.h.
LAUNCH_VARIABLE = "PODRING_LAUNCH"
# The driver and its executors read these when they start.
SETTINGS = ("AWS_", "KUBECONFIG", "PODRING_MAX_ISA")


class Context:
    def __init__(self, opening: Mapping[str, object]) -> None:
        """`opening` has the fields of the session's Open."""
        self.lock = threading.RLock()  # Estimators on several threads take turns.
        self.shown_page = ""
        self._opening = opening
        self._start()

    def ready(self) -> "Context":
        """Starts the session anew if its driver has ended, or has other settings than these."""
        if not self.session.is_alive or self._settings != _settings():
            self.session.close()
            self._start()
        return self

    def _start(self) -> None:
        self._settings = _settings()
        self.session = Session(self._opening)
        self.models = Models(self.session)
        self.datasets = Datasets(self.session)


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
    idle_timeout: float | None = 900,
    ui: bool = True,
    verbose: bool = True,
) -> None:
    """Starts a session for estimators: by default with 1 executor of 2 cores, on this machine.

    "spark-submit", the default under `podring submit`, takes all from that command line.
    "k8s-cluster" submits the running script, and ends this process with the script's exit code.
    `conf` holds Spark's properties. Pods are created for the first call that needs them, and given
    back after `idle_timeout` seconds without one. `ui` serves the job's page, and without `verbose`
    only warnings are shown.
    """
    global _current
    inherited: Any = json.loads(os.environ.get(LAUNCH_VARIABLE, "null"))
    mode = (cluster_mode or "spark-submit").lower()
    mode = ORCA_MODES.get(mode, mode)
    if mode not in MODES:
        raise InputError(f"cluster_mode must be one of {', '.join(MODES)}, not {cluster_mode!r}")
    if idle_timeout is not None and not idle_timeout > 0:
        raise InputError(f"idle_timeout must be some seconds or None, not {idle_timeout!r}")
    if not isinstance(extra_python_lib, str | None):
        extra_python_lib = ",".join(map(str, extra_python_lib))
    arguments = {
        "master": master,
        "container_image": container_image,
        "num_nodes": num_nodes,
        "cores": len(os.sched_getaffinity(0)) if cores == "*" else cores,
        "memory": memory,
        "driver_cores": driver_cores,
        "driver_memory": driver_memory,
        "extra_python_lib": extra_python_lib or None,
    }
    given = {name: str(value) for name, value in arguments.items() if value is not None}
    opening: dict[str, object] = {"idle_seconds": idle_timeout or 0, "serves_page": ui}
    if inherited and (mode == "spark-submit" or (mode == "k8s-cluster" and in_drivers_pod())):
        if mode == "spark-submit" and (names := [*given, *["conf"] * (conf is not None)]):
            warn(f"`podring submit` has decided, so these have no effect: {', '.join(names)}")
        opening["inherits"] = True
    else:
        if inherited and inherited["master"] != "local":
            warn(f"cluster_mode={mode!r} sets the options of `podring submit` aside")
        opening |= _launch(mode, given, conf or {})

    stop_context()
    log.setLevel(logging.INFO if verbose else logging.WARNING)
    _current = Context(opening)
    try:
        path = [_import_entry(os.fsdecode(file)) for file in _current.session.opened.python_path]
    except MissingFileError:
        stop_context()
        raise
    path += inherited["python_path"] if "inherits" in opening else []
    sys.path += [entry for entry in path if entry not in sys.path]
    _heed_sigterm()


@atexit.register
def stop_context() -> None:
    """Ends the session's driver and executors, and removes its files."""
    global _current
    context, _current = _current, None
    if context is not None:
        context.session.close()


def current_context() -> Context:
    if _current is None:
        init_context()
    assert _current is not None
    return _current


def in_drivers_pod() -> bool:
    """Whether this process is the driver of cluster mode."""
    return bool(json.loads(os.environ.get(LAUNCH_VARIABLE, "{}")).get("in_pod"))


def _leave_session_to_parent() -> None:
    if _current is not None:
        _current.session.abandon()
        _current.lock = threading.RLock()


os.register_at_fork(after_in_child=_leave_session_to_parent)


def _settings() -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name.startswith(SETTINGS)}


def _launch(mode: str, given: dict[str, str], conf: Mapping[str, object]) -> dict[str, object]:
    """The fields of an Open that say where executors run."""
    on_kubernetes = mode.startswith("k8s")
    usual = os.environ.get("RUNTIME_SPARK_MASTER", "k8s") if on_kubernetes else "local"
    if given.setdefault("master", usual).startswith("k8s") != on_kubernetes:
        raise InputError(f"master={given['master']!r} does not go with cluster_mode={mode!r}")
    properties = {"spark.app.name": Path(sys.argv[0]).name.strip("-") or "python"}
    properties |= {"spark.executor.instances": "1", "spark.executor.cores": "2"}
    if on_kubernetes:
        properties["spark.executor.memory"] = "2g"
    properties |= {key: str(value) for key, value in conf.items()}
    if mode == "k8s-cluster":
        _submit_this_script(properties | {PROPERTIES[name]: given[name] for name in given})
    arguments = [
        {"name": name, "property": PROPERTIES[name], "value": given[name]} for name in given
    ]
    arguments.append(
        {"name": "cluster_mode", "property": "spark.submit.deployMode", "value": "client"}
    )
    return {"properties": properties, "arguments": arguments}


def _import_entry(file: str) -> str:
    """A module or a package is found through the folder that holds it."""
    path = Path(file.removeprefix("file://").removeprefix("local://")).absolute()
    if not path.exists():
        raise MissingFileError(f"extra_python_lib names {file}, which is not on this machine")
    return str(path.parent if path.suffix == ".py" or (path / "__init__.py").exists() else path)


def _submit_this_script(properties: dict[str, str]) -> NoReturn:
    """Properties may be secret, so they go in a file that has only a descriptor."""
    script = getattr(sys.modules["__main__"], "__file__", "")
    if not script.endswith(".py"):
        raise InputError("k8s-cluster runs a script in a pod, and there is none; use k8s-client")

    def escaped(text: str) -> str:
        return "".join(f"\\u{ord(c):04x}" if c.isascii() and not c.isalnum() else c for c in text)

    program = find_program()
    stop_context()
    with tempfile.TemporaryFile("w", encoding="utf-8") as file:
        os.set_inheritable(file.fileno(), True)
        file.writelines(f"{escaped(key)}={escaped(value)}\n" for key, value in properties.items())
        for stream in (file, sys.stdout, sys.stderr):
            stream.flush()
        options = ["--deploy-mode=cluster", f"--properties-file=/proc/self/fd/{file.fileno()}"]
        os.execv(program, [program, "submit", *options, script, *sys.argv[1:]])


def _heed_sigterm() -> None:
    """The first process of a container ignores a signal that it has no handler for."""
    unhandled = os.getpid() == 1 and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if unhandled and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
