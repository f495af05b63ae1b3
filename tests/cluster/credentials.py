"""The cluster's certificate authority, and the certificates and kubeconfigs that come from it."""

import base64

import yaml

from tests.cluster import network
from tests.cluster.tools import call


class Credentials:
    """Names the files in `folder`; create() makes those that a cluster starts with."""

    def __init__(self, folder):
        self.folder = folder
        self.authority = folder / "authority.crt"
        self.signing_key = folder / "service-accounts.key"

    def create(self):
        self.folder.mkdir(mode=0o700)
        self._certify("authority", "/CN=podring-test", "-addext", "keyUsage=critical,keyCertSign")
        self.add_server("server", network.CONTROL_PLANE, network.SERVICES[1])
        call("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", self.signing_key)
        self.add_user("admin", group="system:masters")

    def certificate(self, name):
        return self.folder / f"{name}.crt"

    def key(self, name):
        return self.folder / f"{name}.key"

    def add_server(self, name, *addresses):
        names = ",".join(f"IP:{address}" for address in addresses)
        self._issue(name, f"/CN={name}", f"subjectAltName={names}")

    def add_user(self, name, group="users"):
        self._issue(name, f"/O={group}/CN={name}", "extendedKeyUsage=clientAuth")

    def certificate_login(self, name):
        """A kubeconfig's `user` entry."""
        return {
            "client-certificate-data": _encoded(self.certificate(name)),
            "client-key-data": _encoded(self.key(name)),
        }

    def write_kubeconfig(self, name, user, namespace="default"):
        cluster = {"server": network.SERVER, "certificate-authority-data": _encoded(self.authority)}
        context = {"cluster": "test", "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        file = self.folder / f"{name}.kubeconfig"
        file.write_text(yaml.safe_dump(config))
        return file

    def _issue(self, name, subject, extension):
        signer = ["-CA", self.authority, "-CAkey", self.key("authority")]
        extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", extension]
        self._certify(name, subject, *signer, *extensions)

    def _certify(self, name, subject, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", self.key(name), "-out", self.certificate(name)]
        call("openssl", "req", "-x509", "-days", 365, "-subj", subject, *key, *files, *options)


def _encoded(file):
    return base64.b64encode(file.read_bytes()).decode()
