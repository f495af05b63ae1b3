"""A FUSE mount with one file, which it numbers and dates as gcsfuse does. It needs root.

gcsfuse takes the next inode number whenever the kernel has forgotten a file and looks it up again,
and gives the object's time as mtime and ctime alike (internal/fs/fs.go in its source). Here the
kernel forgets at once. The messages are those of linux/fuse.h.
"""

import contextlib
import ctypes
import errno
import itertools
import stat
import struct
import threading
from pathlib import Path
from typing import NamedTuple

LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, INIT, BATCH_FORGET = 1, 2, 3, 14, 15, 17, 26, 42
REQUEST = struct.Struct("<IIQQ16x")
ROOT = 1
MNT_DETACH = 2


class Generation(NamedTuple):
    contents: bytes
    mtime: int
    ctime: int


class _Server(threading.Thread):
    def __init__(self, device, generations):
        super().__init__(daemon=True)
        self._device = device
        self._generations = itertools.chain(generations, itertools.repeat(generations[-1]))
        self._inodes = {}

    def run(self):
        # The unmount ends it. After a fault, closing frees whoever waits for an answer.
        with self._device, contextlib.suppress(OSError):
            while True:
                message = self._device.read(1 << 20)
                _, operation, unique, inode = REQUEST.unpack_from(message)
                if operation in (FORGET, BATCH_FORGET):
                    continue
                body = self._answer(operation, inode, message[REQUEST.size :])
                error, body = (-errno.ENOSYS, b"") if body is None else (0, body)
                self._device.write(struct.pack("<IiQ", 16 + len(body), error, unique) + body)

    def _answer(self, operation, inode, body):
        if operation == INIT:
            return struct.pack("<II56x", 7, 31)
        if operation == LOOKUP:
            inode = ROOT + 1 + len(self._inodes)
            self._inodes[inode] = next(self._generations)
            return struct.pack("<Q32x", inode) + self._attributes(inode)
        if operation == GETATTR:
            return bytes(16) + self._attributes(inode)
        if operation == READ:
            offset, size = struct.unpack_from("<8xQI", body)
            return self._inodes[inode].contents[offset : offset + size]
        return {OPEN: bytes(16), STATFS: bytes(80)}.get(operation)

    def _attributes(self, inode):
        contents, mtime, ctime = self._inodes.get(inode, (b"", 0, 0))
        mode = stat.S_IFDIR | 0o755 if inode == ROOT else stat.S_IFREG | 0o644
        return struct.pack("<QQ16xQQ12xII20x", inode, len(contents), mtime, ctime, mode, 1)


@contextlib.contextmanager
def mounted(folder, *generations):
    """Yields the file's path. Each look-up finds the next generation, and then the last again."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/dev/fuse").open("r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0".encode()
        if libc.mount(b"bucket", bytes(folder), b"fuse", ctypes.c_ulong(0), options) != 0:
            raise OSError(ctypes.get_errno(), f"cannot mount FUSE at {folder}")
        server = _Server(device, generations)
        server.start()
        try:
            yield folder / "file"
        finally:
            libc.umount2(bytes(folder), MNT_DETACH)
            server.join(timeout=10)
