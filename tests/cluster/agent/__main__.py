"""Watches for pods bound to the nodes, and gives each a worker."""

import itertools
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from tests.cluster.agent import nodes
from tests.cluster.agent.layout import Layout
from tests.cluster.agent.logs import LogServer
from tests.cluster.agent.pod import PodWorker
from tests.cluster.api import UNREACHABLE, Api, ApiError
from tests.cluster.credentials import Credentials

PODS = "/api/v1/pods"


class Agent:
    def __init__(self, api, layout):
        self._api = api
        self._layout = layout
        self._workers = {}
        self._numbers = itertools.count()

    def follow_pods(self):
        """Returns when the watch ends."""
        listing = self._api.request("GET", PODS)
        for uid in self._workers.keys() - {pod["metadata"]["uid"] for pod in listing["items"]}:
            self._workers.pop(uid).stop()
        for pod in listing["items"]:
            self._observe(pod)
        for event in self._api.watch(PODS, listing["metadata"]["resourceVersion"]):
            if event["type"] == "ERROR":
                return
            if event["type"] != "DELETED":
                self._observe(event["object"])
            elif worker := self._workers.pop(event["object"]["metadata"]["uid"], None):
                worker.stop()

    def find_container(self, namespace, name, container):
        for worker in list(self._workers.values()):
            metadata = worker.pod["metadata"]
            if (metadata["namespace"], metadata["name"]) == (namespace, name):
                return worker.container(container)
        raise LookupError(404, f'pod "{name}" does not exist')

    def _observe(self, pod):
        if pod["spec"].get("nodeName") not in nodes.NODES:
            return
        uid = pod["metadata"]["uid"]
        if uid in self._workers:
            self._workers[uid].update(pod)
            return
        worker = self._workers[uid] = PodWorker(self._api, self._layout, pod, next(self._numbers))
        worker.update(pod)
        worker.start()


def main():
    os.umask(0o022)
    layout = Layout(Path(sys.argv[1]))
    credentials = Credentials(layout.credentials)
    api = Api(credentials)
    agent = Agent(api, layout)
    server = LogServer(credentials, agent.find_container)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    nodes.register(api)
    threading.Thread(target=nodes.renew_leases_forever, args=[api], daemon=True).start()
    while True:
        try:
            agent.follow_pods()
        # A server that dies in the middle of an event leaves half a line of JSON.
        except (ApiError, ValueError, *UNREACHABLE):
            traceback.print_exc(limit=0)
        time.sleep(0.5)


if __name__ == "__main__":
    main()
