"""Stand-ins on loopback for what a cloud has around its object store."""

import contextlib
import http.client
import http.server
import itertools
import json
import threading
import urllib.parse

from tests.storage.servers import LOOPBACK


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in headers or [("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@contextlib.contextmanager
def _serving(handler):
    with http.server.ThreadingHTTPServer((LOOPBACK, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


def _error(code):
    return f"<?xml version='1.0'?><Error><Code>{code}</Code></Error>".encode()


def google_cloud_storage(minio, *, ignore_copies=False, lose_deletions=False, lost_uploads=0):
    """Yields the URL of a MinIO that has only what Google's XML API has in common with S3.

    It copies no part, and no object that was uploaded in parts; it deletes one object at a time,
    and none that is gone; and it needs the length of each upload. With `ignore_copies` it answers a
    copy as an empty upload, as some other stores do. `lose_deletions` cuts off their answers.
    The first `lost_uploads` in parts cannot be completed.
    """
    uploaded_in_parts = set()
    completions = itertools.count()

    class Handler(_Handler):
        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            url = urllib.parse.urlsplit(self.path)
            key = urllib.parse.unquote(url.path).lstrip("/")
            query = urllib.parse.parse_qs(url.query, keep_blank_values=True)
            source = urllib.parse.unquote(self.headers.get("x-amz-copy-source", "")).lstrip("/")
            deletes = self.command == "DELETE" and not query
            if self.command in ("PUT", "POST") and "Content-Length" not in self.headers:
                return self.reply(411, _error("MissingContentLength"))
            if source and ignore_copies:
                return self.reply(200, headers=[("ETag", '"empty"'), ("Content-Length", 0)])
            if "delete" in query or (
                source and ("uploadId" in query or source in uploaded_in_parts)
            ):
                return self.reply(400, _error("NotImplemented"))
            if deletes and not (minio.folder / key / "xl.meta").exists():
                return self.reply(404, _error("NoSuchKey"))
            if self.command == "POST" and "uploadId" in query and next(completions) < lost_uploads:
                return self.reply(400, _error("InvalidPart"))
            if "uploads" in query:
                uploaded_in_parts.add(key)

            with contextlib.closing(http.client.HTTPConnection(minio.host, minio.port)) as store:
                store.request(self.command, self.path, body or None, dict(self.headers))
                answer = store.getresponse()
                contents = answer.read()
            if deletes and lose_deletions:
                self.close_connection = True
                return None
            headers = [each for each in answer.getheaders() if each[0] != "Transfer-Encoding"]
            if answer.getheader("Content-Length") is None:
                headers.append(("Content-Length", len(contents)))
            return self.reply(answer.status, contents, headers)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any  # noqa: N815

    return _serving(Handler)


def container_credentials(*answers):
    """Yields the URL of an endpoint that gives these keys in turn, and then the last again.

    For None it fails.
    """
    turns = itertools.chain(answers, itertools.repeat(answers[-1]))

    class Handler(_Handler):
        def do_GET(self):
            keys = next(turns)
            self.reply(200 if keys else 429, json.dumps(keys).encode() if keys else b"")

    return _serving(Handler)
