"""Just enough of a Kubernetes client for the agent and the fixtures, as the administrator."""

import contextlib
import http.client
import json
import ssl

from tests.cluster import network

USER_AGENT = "test-cluster"
# What a request raises while the server is down.
UNREACHABLE = (OSError, http.client.HTTPException)


class ApiError(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


class Api:
    def __init__(self, credentials, on_network=contextlib.nullcontext):
        """Connections are made within `on_network()`."""
        self._on_network = on_network
        self._tls = ssl.create_default_context(cafile=credentials.authority)
        self._tls.load_cert_chain(credentials.certificate("admin"), credentials.key("admin"))

    def request(self, method, path, body=None):
        with self._open(method, path, body) as response:
            return json.load(response)

    def find(self, path):
        """The object at `path`, or None."""
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    def watch(self, path, version):
        with self._open("GET", f"{path}?watch=1&resourceVersion={version}", timeout=None) as lines:
            yield from map(json.loads, lines)

    def is_ready(self):
        try:
            with self._open("GET", "/readyz"):
                return True
        except (ApiError, *UNREACHABLE):
            return False

    @contextlib.contextmanager
    def _open(self, method, path, body=None, timeout=60):
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Content-Type": f"application/{kind}", "User-Agent": USER_AGENT}
        connection = http.client.HTTPSConnection(
            network.CONTROL_PLANE, network.API_PORT, context=self._tls, timeout=timeout
        )
        with contextlib.closing(connection):
            with self._on_network():
                connection.connect()
            connection.request(method, path, body and json.dumps(body).encode(), headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise ApiError(response.status, response.read().decode())
            yield response
