"""The client's end of proto/session.proto: a driver process, and typed messages to and from it."""

import base64
import contextlib
import functools
import os
import queue
import socket
import struct
import subprocess
import threading
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from podring._errors import PodringError
from podring._program import VERSION, find_program

# The classes are made from the driver's own descriptors, so they fit whichever protobuf is
# installed. A type checker therefore knows nothing of them.
Message = Any
Json = dict[str, Any]

SIZE = struct.Struct("<Q")
# Its pods may take this long to delete.
SECONDS_TO_END = 60


class Driver:
    """A `podring session` process. It ends when this closes, or when this process dies."""

    def __init__(self, on_idle_event: Callable[[Message], None]) -> None:
        program = find_program()
        self._socket, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, it is spared the signals for this process's group.
            self.process = subprocess.Popen(
                [program, "session"], stdin=theirs.fileno(), start_new_session=True
            )
        self._input = self._socket.makefile("rb")
        self.ended = False
        self._on_idle_event = on_idle_event
        self._events: queue.SimpleQueue[Message] | None = None  # While a call is in hand.
        self._reply: Message = None
        self._replied = threading.Event()
        self._reader = threading.Thread(target=self._read, name="podring", daemon=True)
        descriptors = self._receive()
        version = self._receive()
        if descriptors is None or version != VERSION.encode():
            self.close()
            raise PodringError(
                f"this package is of podring {VERSION}, and {program} is not; install both from "
                "one release"
            )
        self.classes = _classes(descriptors)
        self._reader.start()

    def message(self, name: str, fields: Mapping[str, object]) -> Message:
        return self.classes[f"podring.proto.{name}"](**fields)

    def begin(self, request: Message) -> None:
        self._reply = None
        self._replied.clear()
        self._events = queue.SimpleQueue()
        if self.ended:
            self._end_call()
        self.send(request)

    def send(self, request: Message) -> None:
        data = request.SerializeToString()
        try:
            self._socket.sendall(SIZE.pack(len(data)) + data, socket.MSG_NOSIGNAL)
        except OSError:
            pass  # The reader tells of the driver's end.
        except BaseException:
            self.close()  # Half a message has left.
            raise

    def next_event(self) -> Message:
        """Of the call in hand. None once that has its reply, or the driver has ended."""
        assert self._events is not None
        return self._events.get()

    def finish(self) -> Message:
        """Waits for the call's reply, and passes over its other events. None if there is none."""
        self._replied.wait()
        events, self._events = self._events, None
        while events is not None and not events.empty():
            if (event := events.get()) is not None and event.HasField("log"):
                self._on_idle_event(event)
        return self._reply

    def close(self) -> None:
        """Returns once the driver has ended its executors and removed its files."""
        self.ended = True
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        try:
            self.process.wait(SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        if self._reader.is_alive():
            self._reader.join()
        self._input.close()
        self._socket.close()

    def abandon(self) -> None:
        """In a fork, whose copy of the socket would keep the driver from noticing a death."""
        self.ended = True
        if (descriptor := self._socket.detach()) >= 0:
            os.close(descriptor)

    def _receive(self) -> bytes | None:
        try:
            size = SIZE.unpack(self._input.read(SIZE.size))[0]
            data = self._input.read(size)
        except (OSError, struct.error):
            return None
        return data if len(data) == size else None

    def _read(self) -> None:
        """On a thread of its own, so that no KeyboardInterrupt falls within a message."""
        while (data := self._receive()) is not None:
            event = self.classes["podring.proto.session.Event"].FromString(data)
            if event.HasField("reply"):
                self._reply = event.reply
                self._end_call()
            elif (events := self._events) is not None and not self._replied.is_set():
                events.put(event)
            else:
                self._on_idle_event(event)
        self.ended = True
        self._end_call()

    def _end_call(self) -> None:
        if (events := self._events) is not None:
            events.put(None)
        self._replied.set()


@functools.cache
def _classes(descriptors: bytes) -> dict[str, Any]:
    pool = descriptor_pool.DescriptorPool()
    files = descriptor_pb2.FileDescriptorSet.FromString(descriptors).file
    for file in files:
        pool.Add(file)
    return dict(message_factory.GetMessageClassesForFiles([file.name for file in files], pool))


def as_json(message: Message) -> Json:
    """As json_format has it, but with every plain field, and with large integers as numbers."""

    def plain(field: Any, value: Any) -> Any:
        if field.enum_type is not None:
            return field.enum_type.values_by_number[value].name
        if field.message_type is not None:
            return as_json(value)
        return base64.b64encode(value).decode() if isinstance(value, bytes) else value

    found: Json = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if isinstance(value, Mapping):
            kind = field.message_type.fields_by_name["value"]
            found[field.name] = {key: plain(kind, value[key]) for key in sorted(value)}
        elif not field.has_presence and hasattr(value, "append"):
            found[field.name] = [plain(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            found[field.name] = plain(field, value)
    return found
