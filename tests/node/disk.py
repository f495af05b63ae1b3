"""The guest's kernel and disk: Debian, a kubelet and podring's image.

Debian's packages are only unpacked, so none of their scripts or services runs on this machine.
"""

import json
import shutil
from pathlib import Path

from k8s.image import oci, root
from tests.cluster.images import build_image
from tests.cluster.tools import ROOT, call

SCRIPTS = Path(__file__).with_name("guest")
CACHE = ROOT / "build/guest"
PACKAGES = (
    *("linux-image-cloud-amd64", "kmod", "busybox-static", "base-files", "dash", "coreutils"),
    *("grep", "util-linux", "mount", "iproute2", "netbase", "nfs-common", "nftables", "conntrack"),
    *("containerd", "runc", "containernetworking-plugins"),
)
RELEASE = "bookworm"
SYSTEM_FILES = {
    "machine-id": "0" * 32,
    "resolv.conf": "",
    "hosts": "127.0.0.1 localhost\n",  # containerd forwards ports to that name.
    "passwd": "root:x:0:0::/:/bin/sh\n",
}


def debian():
    """The folder with the packages, which is kept until their list changes."""
    folder, stamp = CACHE / "debian", CACHE / "packages"
    wanted = ",".join(PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(CACHE, ignore_errors=True)
        CACHE.mkdir(parents=True)
        call("mmdebstrap", "--variant=extract", f"--include={wanted}", RELEASE, folder)
        (modules,) = folder.glob("lib/modules/*")
        call("chroot", folder, "/sbin/depmod", modules.name)
        stamp.write_text(wanted)
    return folder


class Disk:
    def __init__(self, folder, build, credentials, pod_subnet):
        """`credentials` has the files for /etc/guest, by name."""
        system = debian()
        (self.kernel,) = system.glob("boot/vmlinuz-*")
        self.initramfs = _initramfs(system, folder / "initramfs")

        tree = folder / "tree"
        call("cp", "--archive", system, tree)
        settings = shutil.copytree(SCRIPTS, tree / "etc/guest")
        for name, file in credentials.items():
            shutil.copy(file, settings / name)
        (settings / "pods.conflist").write_text(json.dumps(_pod_network(pod_subnet)))
        for name, text in SYSTEM_FILES.items():
            (tree / "etc" / name).write_text(text)
        for program in ("kubelet", "kube-proxy"):
            shutil.copy(ROOT / ".env-cluster/bin" / program, tree / "usr/bin")

        # LibTorch would take minutes to unpack under emulation.
        build_image(build, folder / "image", "--without-torch")
        shutil.move(folder / "image/root" / root.PREFIX, tree / root.PREFIX)
        _pause_image(system, folder / "pause")
        for name, layout in {"podring": "image/oci", "pause": "pause/oci"}.items():
            call("tar", "-cf", settings / f"{name}.tar", "-C", folder / layout, ".")

        self.file = folder / "disk.ext4"
        call("mkfs.ext4", "-O", "^has_journal", "-d", tree, self.file, "8G")
        shutil.rmtree(tree)


def _initramfs(system, folder):
    (modules,) = system.glob("lib/modules/*")
    needed = [
        "/sbin/modprobe",
        "-S",
        modules.name,
        "--show-depends",
        "-a",
        "virtio_pci",
        "virtio_blk",
    ]
    lines = call("chroot", system, *needed).splitlines()
    paths = dict.fromkeys(line.split()[1] for line in lines if line.startswith("insmod"))
    for order, path in enumerate(paths):
        root.copy(system / path.lstrip("/"), folder / f"modules/{order:02}.ko")
    root.copy(system / "bin/busybox", folder / "bin/busybox")
    root.copy(SCRIPTS / "initramfs.sh", folder / "init")
    for name in ("dev", "root"):
        (folder / name).mkdir()
    archive = folder.with_suffix(".cpio")
    pack = [system / "bin/busybox", "cpio", "-o", "-H", "newc", "-F", archive]
    call(*pack, input=call("find", ".", cwd=folder), cwd=folder)
    return archive


def _pause_image(system, folder):
    layers = root.Layers(folder / "root")
    root.copy(system / "bin/busybox", layers.root / "sleep")
    layers.end()
    config = {"Entrypoint": ["/sleep", str(2**31 - 1)], "User": "65535"}
    oci.write_layout(folder / "oci", {oci.TAG: layers}, config)


def _pod_network(subnet):
    addresses = {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
