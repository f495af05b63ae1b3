"""A real etcd, API server, scheduler and controller manager."""

import json

from tests.cluster import audit, network

ETCD = "http://127.0.0.1:2379"
CONTROLLERS = [
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "ttl-after-finished-controller",
]


class ControlPlane:
    def __init__(self, sandbox, folder, credentials, api):
        self._sandbox = sandbox
        self._folder = folder
        self._credentials = credentials
        self._api = api
        self._audit_policy = folder / "audit-policy.json"
        self.audit_log = sandbox.logs / "audit.log"

    def start(self, kubeconfig):
        self._audit_policy.write_text(json.dumps(audit.POLICY))
        # In memory, so that a busy disk does not stall every write.
        data = self._folder / "etcd"
        self._sandbox.mount_memory(data)
        self._start(
            "etcd", data_dir=data / "data", listen_client_urls=ETCD, advertise_client_urls=ETCD
        )
        self.start_api_server()
        client = {
            "kubeconfig": kubeconfig,
            "leader_elect": "false",
            "secure_port": 0,
            "kube_api_qps": 500,
            "kube_api_burst": 1000,
        }
        self._start("kube-scheduler", **client)
        self._start(
            "kube-controller-manager",
            **client,
            controllers=",".join(CONTROLLERS),
            root_ca_file=self._credentials.authority,
            flex_volume_plugin_dir=self._folder / "volume-plugins",
            # A claim made before its volume is otherwise looked at again only after 15 s.
            pvclaimbinder_sync_period="1s",
            # Nodes must stay Ready however long a test keeps the API server down.
            node_monitor_grace_period="1h",
        )

    def start_api_server(self):
        credentials = self._credentials
        # RBAC is asked for here; Pod Security and quotas are among the default admission plugins.
        self._start(
            "kube-apiserver",
            etcd_servers=ETCD,
            advertise_address=network.CONTROL_PLANE,
            secure_port=network.API_PORT,
            service_cluster_ip_range=network.SERVICES,
            tls_cert_file=credentials.certificate("server"),
            tls_private_key_file=credentials.key("server"),
            client_ca_file=credentials.authority,
            authorization_mode="RBAC",
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=credentials.signing_key,
            service_account_signing_key_file=credentials.signing_key,
            kubelet_certificate_authority=credentials.authority,
            kubelet_preferred_address_types="InternalIP",
            audit_policy_file=self._audit_policy,
            audit_log_path=self.audit_log,
            audit_log_maxsize=10_000,
        )
        self._sandbox.wait_until(self._api.is_ready, "the API server")

    def stop_api_server(self):
        self._sandbox.kill("kube-apiserver")

    def _start(self, program, **flags):
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        self._sandbox.start(program, program, *words)
