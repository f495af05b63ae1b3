"""What a pod can draw values from: Secrets, ConfigMaps and its own fields."""

import base64
import re

from tests.cluster import network


class Sources:
    def __init__(self, api, pod, address):
        self._api = api
        self._namespace = f"/api/v1/namespaces/{pod['metadata']['namespace']}"
        status = {"podIP": address, "hostIP": network.CONTROL_PLANE}
        self.pod = {**pod, "status": status}

    def data(self, kind, name):
        """The bytes under each key of a "secret" or "configmap", or None if there is none."""
        found = self._api.find(f"{self._namespace}/{kind}s/{name}")
        if found is None:
            return None
        decode = base64.b64decode if kind == "secret" else str.encode
        binary = {key: base64.b64decode(text) for key, text in found.get("binaryData", {}).items()}
        return binary | {key: decode(text) for key, text in found.get("data", {}).items()}

    def field(self, path):
        if entry := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
            return self.pod["metadata"].get(entry[1], {}).get(entry[2], "")
        section, name = path.split(".")
        return self.pod[section][name]

    def token(self, lifetime):
        """A token for the pod's service account, which lapses when the pod is deleted."""
        metadata, account = self.pod["metadata"], self.pod["spec"]["serviceAccountName"]
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": metadata["name"],
            "uid": metadata["uid"],
        }
        request = {"spec": {"expirationSeconds": lifetime, "boundObjectRef": owner}}
        path = f"{self._namespace}/serviceaccounts/{account}/token"
        return self._api.request("POST", path, request)["status"]["token"]

    def claimed_volume(self, name):
        """The PersistentVolume of a claim, which the scheduler has seen to be bound."""
        claim = self._api.request("GET", f"{self._namespace}/persistentvolumeclaims/{name}")
        return self._api.request("GET", f"/api/v1/persistentvolumes/{claim['spec']['volumeName']}")
