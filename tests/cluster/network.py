"""The cluster's addresses, and the bridge that joins its hosts.

Each cluster has a network namespace of its own with no way out, so all use the same addresses.
"""

import ipaddress

from tests.cluster.tools import call

SUBNET = ipaddress.ip_network("10.244.0.0/16")
CONTROL_PLANE = "10.244.0.1"  # Also every node's address.
MACHINE = "10.244.0.2"
# The user's machine has this address too, but what pods send to it is dropped without an answer.
MACHINE_HIDDEN = "192.0.2.1"
# In place of DNS. Only pods know these names, as with a Service.
NAMES = {"minio.minio": MACHINE}
FIRST_POD = ipaddress.ip_address("10.244.1.1")
# A real node's pods reach the API server at the first of these.
SERVICES = ipaddress.ip_network("10.96.0.0/16")
API_PORT = 6443
KUBELET_PORT = 10250
SERVER = f"https://{CONTROL_PLANE}:{API_PORT}"
# Where `ip` keeps named namespaces. The sandbox has a private one.
NAMESPACES = "/run/netns"


def create_bridge(enter):
    """`enter` is the command prefix that leads into the cluster's namespaces."""
    # A new namespace inherits this from the host. A router would answer for MACHINE_HIDDEN.
    call(*enter, "tee", "/proc/sys/net/ipv4/ip_forward", input="0")
    _ip(
        enter,
        "link set dev lo up",
        # Otherwise a bridge takes the lowest address among its ports, which come and go.
        "link add name bridge0 address 02:00:00:00:00:01 type bridge",
        f"address add {CONTROL_PLANE}/{SUBNET.prefixlen} dev bridge0",
        "link set dev bridge0 up",
    )


def add_host(name, address, *, hidden_address=None, enter=()):
    """Makes the network namespace NAMESPACES/name, with `address` on the bridge."""
    _ip(
        enter,
        f"netns add {name}",
        f"link add name {name} type veth peer name eth0 netns {name}",
        f"link set dev {name} master bridge0 up",
    )
    _ip(
        [*enter, "nsenter", f"--net={NAMESPACES}/{name}"],
        "link set dev lo up",
        f"address add {address}/{SUBNET.prefixlen} dev eth0",
        "link set dev eth0 up",
        f"route add default via {CONTROL_PLANE}",
        *([f"address add {hidden_address}/32 dev lo"] if hidden_address else []),
    )


def add_tap(name, enter):
    _ip(enter, f"tuntap add {name} mode tap", f"link set dev {name} master bridge0 up")


def remove_host(name):
    call("ip", "netns", "delete", name)


def _ip(enter, *commands):
    call(*enter, "ip", "-batch", "-", input="\n".join(commands) + "\n")
