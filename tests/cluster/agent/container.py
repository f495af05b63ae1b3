"""One container's process, from its start to its exit status."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import psutil

from tests.cluster import network
from tests.cluster.agent.clock import now

MEMORY_CHECK_SECONDS = 0.02
UNITS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Container:
    """Starts at once. `state` is as in a container status, and on_exit() follows its change."""

    def __init__(self, spec, invocation, root, host, log, on_exit):
        self._spec = spec
        self._log = log
        self._on_exit = on_exit
        self._process = None
        self.stdin = None  # A pipe, if the spec asks for one.
        self._started = now()
        self._message_file = root.path.with_name("termination-log")
        self._message_file.touch()
        self._message_file.chmod(0o666)
        root.bind(self._message_file, spec["terminationMessagePath"])
        root.at(invocation.working_dir).mkdir(parents=True, exist_ok=True)

        self.id = f"bubblewrap://{host}-0"
        if problem := _why_not_runnable(invocation, root):
            log.close()
            self._end(128, "StartError", f"unable to start container process: {problem}")
            return
        wrapper, pid = _launch(invocation, root, host, spec)
        self.stdin = wrapper.stdin
        self.id = f"bubblewrap://{host}-{pid}"
        self.state = {"running": {"startedAt": self._started}}
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process = psutil.Process(pid) if pid else None
        threading.Thread(target=self._supervise, args=[wrapper], daemon=True).start()

    def send_signal(self, number):
        """As the first process of its namespace, the command ignores what it does not handle."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._process:
                self._process.send_signal(number)

    def _supervise(self, wrapper):
        reader = threading.Thread(target=self._log.record, args=[wrapper.stdout], daemon=True)
        reader.start()
        out_of_memory = False
        if limit := self._spec.get("resources", {}).get("limits", {}).get("memory"):
            number, unit = re.fullmatch(r"([\d.e]+)(\w*)", limit).groups()
            while reader.is_alive() and not out_of_memory:
                out_of_memory = self._memory_in_use() > float(number) * UNITS[unit]
                reader.join(MEMORY_CHECK_SECONDS)
        if out_of_memory:
            self.send_signal(signal.SIGKILL)
        code = wrapper.wait()
        reader.join()

        message = self._message_file.read_text(errors="replace")[-4096:]
        if code and not message and self._spec["terminationMessagePolicy"] != "File":
            message = b"".join(self._log.read(tail=80)).decode(errors="replace")[-2048:]
        if out_of_memory and code == 128 + signal.SIGKILL:
            self._end(code, "OOMKilled", message)
        else:
            self._end(code, "Error" if code else "Completed", message)
        self._on_exit()

    def _memory_in_use(self):
        """The command's own. Pages of files do not count, as a cgroup would drop them first."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._process:
                memory = self._process.memory_info()
                return memory.rss - memory.shared
        return 0

    def _end(self, code, reason, message):
        times = {"startedAt": self._started, "finishedAt": now()}
        self.state = {
            "terminated": {"exitCode": code, "reason": reason, "message": message} | times
        }


def _why_not_runnable(invocation, root):
    program = invocation.command[0]
    if "/" in program:
        if not root.at(str(Path(invocation.working_dir, program))).is_file():
            return f'exec: "{program}": stat {program}: no such file or directory'
        return None
    folders = [str(root.at(folder)) for folder in invocation.environment["PATH"].split(":")]
    if shutil.which(program, path=":".join(folders)) is None:
        return f'exec: "{program}": executable file not found in $PATH'
    return None


def _launch(invocation, root, host, spec):
    """Returns bubblewrap's Popen and the PID of the command, which is 0 if it never came to be."""
    message_path = spec["terminationMessagePath"]
    options = [
        *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--as-pid-1"),
        *("--cap-drop", "ALL", "--hostname", invocation.hostname),
        *("--bind", str(root.path), "/", "--proc", "/proc", "--dev", "/dev"),
        # Once more, because it is usually in /dev.
        *("--bind", str(root.at(message_path)), message_path),
        *(("--remount-ro", "/") if invocation.read_only_root else ()),
        *("--chdir", invocation.working_dir, "--clearenv"),
        *(word for pair in invocation.environment.items() for word in ("--setenv", *pair)),
    ]
    groups = ",".join(map(str, [invocation.group, *invocation.other_groups]))
    info_reader, info_writer = os.pipe()
    with (
        # By a file, so that the values of Secrets are on no command line.
        tempfile.TemporaryFile() as file,
        os.fdopen(info_reader) as info,
        # By its descriptor, since the pod's user may not be able to reach its folder.
        Path(shutil.which("bwrap")).open("rb") as bwrap,
    ):
        file.write("".join(f"{option}\0" for option in options).encode())
        file.seek(0)
        wrapper = subprocess.Popen(
            [
                *("nsenter", f"--net={network.NAMESPACES}/{host}"),
                *("setpriv", f"--reuid={invocation.user}", f"--regid={invocation.group}"),
                *(f"--groups={groups}", f"/proc/self/fd/{bwrap.fileno()}"),
                *("--args", str(file.fileno()), "--info-fd", str(info_writer)),
                *("--", *invocation.command),
            ],
            stdin=subprocess.PIPE if spec.get("stdin") else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[file.fileno(), info_writer, bwrap.fileno()],
            cwd="/",
        )
        os.close(info_writer)
        return wrapper, json.loads(info.read() or "{}").get("child-pid", 0)
