"""A container without a process, so that hundreds of pods can be up at once."""

from tests.cluster.agent.clock import now


class Placeholder:
    id = "placeholder://0"

    def __init__(self, log, on_exit):
        self._log = log
        self._on_exit = on_exit
        self.state = {"running": {"startedAt": now()}}

    def send_signal(self, _number):
        if "running" in self.state:
            self.state = {"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now()}}
            self._log.close()
            self._on_exit()
