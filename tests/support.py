"""Synthetic datasets for tests, and a server to fetch datasets from."""

import contextlib
import functools
import gzip
import http.server
import struct
import threading

import numpy as np


def idx_bytes(array):
    """An array of bytes as the contents of an IDX file."""
    header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_idx_dataset(
    folder, *, train=256, test=64, shape=(28, 28), classes=10, seed=0, gzipped=False
):
    """Writes the four IDX files of a dataset under MNIST's names, and returns the folder.

    Each class is a fixed random picture under noise, so any model learns it in a few steps.
    Classes are dealt evenly, so each appears in any split that has room for all of them.
    """
    random = np.random.default_rng(seed)
    pictures = random.uniform(32, 224, (classes, *shape))
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", train), ("t10k", test)):
        labels = random.permutation(np.arange(count) % classes)
        images = np.clip(pictures[labels] + random.normal(0, 24, (count, *shape)), 0, 255)
        for name, array in (("images-idx3", images), ("labels-idx1", labels)):
            contents = idx_bytes(array)
            if gzipped:
                (folder / f"{split}-{name}-ubyte.gz").write_bytes(gzip.compress(contents, mtime=0))
            else:
                (folder / f"{split}-{name}-ubyte").write_bytes(contents)
    return folder


@contextlib.contextmanager
def mirror_of(folder, host="127.0.0.1"):
    """Serves the folder over HTTP, and yields its URL."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer((host, 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
