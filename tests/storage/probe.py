"""The storage library, one call at a time."""


class Probe:
    """tests/storage/probe.cc. Calling it sends a command and returns the answer."""

    def __init__(self, process):
        self.process = process

    def send(self, *words):
        print(*words, sep="\t", file=self.process.stdin, flush=True)

    def answer(self):
        return self.process.stdout.readline().rstrip("\n")

    def __call__(self, *words):
        self.send(*words)
        return self.answer()

    def finish(self):
        """Returns the rest of the log."""
        log = self.process.communicate(timeout=60)[1]
        assert self.process.returncode == 0, log
        return log
