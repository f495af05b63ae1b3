"""Containers' output, and the kubelet's routes by which the API server reads it or attaches."""

import contextlib
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.cluster import network
from tests.cluster.agent import attach


class Log:
    def __init__(self):
        self._lines = []
        self._closed = False
        self._changed = threading.Condition()

    def record(self, stream):
        with stream:
            for line in stream:
                with self._changed:
                    self._lines.append((datetime.now(UTC), line))
                    self._changed.notify_all()
        self.close()

    def close(self):
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def __len__(self):
        return len(self._lines)

    def read(self, *, follow=False, timestamps=False, since=None, tail=None, start=0):
        position = start if tail is None else max(0, len(self._lines) - tail)
        while True:
            with self._changed:
                while follow and not self._closed and position == len(self._lines):
                    self._changed.wait()
                lines = self._lines[position:]
            position += len(lines)
            for time, line in lines:
                if since is None or time >= since:
                    yield (
                        f"{time:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + line if timestamps else line
                    )
            if not (follow and lines):
                return


class LogServer(ThreadingHTTPServer):
    """find(namespace, pod, name) gives a container and its Log, or LookupError(code, message)."""

    request_queue_size = 1024

    def __init__(self, credentials, find):
        super().__init__((network.CONTROL_PLANE, network.KUBELET_PORT), _Handler)
        self.find = find
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(credentials.certificate("server"), credentials.key("server"))
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A reader may leave at any time.
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        url = urlsplit(self.path)
        match url.path.split("/"):
            case ["", "containerLogs" | "attach" as route, namespace, pod, name]:
                try:
                    container, log = self.server.find(namespace, pod, name)
                except LookupError as error:
                    code, message = error.args
                    self._reply(code, [message.encode()])
                    return
                if route == "containerLogs":
                    self._reply(200, log.read(**_read_options(dict(parse_qsl(url.query)))))
                elif container.stdin and self.headers["Sec-WebSocket-Protocol"] == attach.PROTOCOL:
                    attach.serve(self, container, log)
                else:
                    self._reply(400, [b"the test agent attaches only to stdin, by WebSocket"])
            case _:
                self._reply(404, [b"the test agent serves only logs and attach"])

    def _reply(self, code, chunks):
        self.send_response(code)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


def _read_options(query):
    options = {name: query.get(name) == "true" for name in ("follow", "timestamps")}
    if "tailLines" in query:
        options["tail"] = int(query["tailLines"])
    if "sinceTime" in query:
        options["since"] = datetime.fromisoformat(query["sinceTime"])
    if "sinceSeconds" in query:
        options["since"] = datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
    return options
