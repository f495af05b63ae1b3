"""A live driver, and the calls to it."""

import contextlib
import logging
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from podring._display import log
from podring._errors import PodringError, warn
from podring._protocol import Driver, Message
from podring._wording import error_of, respelt


class Session:
    """The driver keeps executors, graphs and datasets from one call to the next."""

    def __init__(self, opening: Mapping[str, object]) -> None:
        """`opening` has the fields of an Open."""
        self.names: dict[str, str] = {}  # What messages call the folders of stored data.
        self.pid = os.getpid()
        self._calling = False
        self._driver = Driver(self._log)
        self.folder = Path(tempfile.mkdtemp(prefix="podring-"))
        try:
            fields = {**opening, "folder": os.fsencode(self.folder)}
            self.opened = self.call("open", fields, on_log=warn).opened
        except BaseException:
            self.close()
            raise

    @property
    def is_alive(self) -> bool:
        return not self._driver.ended and self.pid == os.getpid()

    def message(self, name: str, fields: Mapping[str, object]) -> Message:
        """`name` is within the package podring.proto."""
        return self._driver.message(name, fields)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def call(
        self,
        kind: str,
        argument: object,
        *,
        on_event: Callable[[Message], None] | None = None,
        on_reply: Callable[[Message], None] | None = None,
        on_log: Callable[[str], None] | None = None,
    ) -> Message:
        """Sends a Request of that kind, and returns the Reply or raises its failure.

        An exception on the way, such as KeyboardInterrupt, cancels the call. `on_reply` gets the
        reply all the same, and a second KeyboardInterrupt ends the driver.
        """
        self.refuse_nested_call()
        request = self.message("session.Request", {kind: argument})
        self._calling = True
        try:
            self._driver.begin(request)
            while (event := self._driver.next_event()) is not None:
                if event.HasField("log"):
                    on_log(self._text(event.log.text)) if on_log else self._log(event)
                elif on_event is not None:
                    on_event(event)
        except BaseException:
            self.send("cancel", {})
            raise
        finally:
            reply = self._finish(on_reply)
        if reply is None:
            status = self._driver.process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise PodringError(f"podring's driver {how}; the next call starts a new one")
        if reply.HasField("failure"):
            raise error_of(reply.failure.code, self._text(reply.failure.message))
        return reply

    def refuse_nested_call(self) -> None:
        if self._calling:
            raise PodringError(
                "a callback cannot call fit, evaluate or predict, since the executors wait for it; "
                "pass validation_data, or run the model itself"
            )

    def send(self, kind: str, fields: Mapping[str, object]) -> None:
        """A Request that belongs to the call in hand."""
        self._driver.send(self.message("session.Request", {kind: fields}))

    def peek(self) -> Message:
        """The State of a fit that has paused."""
        self.send("peek", {})
        while (event := self._driver.next_event()) is not None:
            if event.HasField("state"):
                return event.state
            if event.HasField("log"):
                self._log(event)
        reply = self._driver.finish()
        cause = self._text(reply.failure.message) if reply else "podring's driver has ended"
        raise PodringError(cause)

    def close(self) -> None:
        if self.pid == os.getpid():
            self._driver.close()
            shutil.rmtree(self.folder, ignore_errors=True)  # In case the driver was killed.

    def abandon(self) -> None:
        self._driver.abandon()

    def _finish(self, on_reply: Callable[[Message], None] | None) -> Message:
        try:
            reply = self._driver.finish()
        except BaseException:
            self.close()
            raise
        finally:
            self._calling = False
        if reply is not None and on_reply is not None:
            with uninterrupted():
                on_reply(reply)
        return reply

    def _text(self, message: bytes) -> str:
        return respelt(message.decode(errors="replace"), dict(self.names))

    def _log(self, event: Message) -> None:
        if event.HasField("log"):
            level = logging.WARNING if event.log.warning else logging.INFO
            log.log(level, "%s", self._text(event.log.text))


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds a Ctrl-C back until the end, so that no model is left with half of its new weights."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])
