"""The data that a session has stored for its executors, who read it again only if it changes."""

import hashlib
import os
import shutil
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from podring._session import Session

# Of training data, and of other data. Together they are the driver's UPLOAD_SLOTS.
MOST_OF_A_KIND = 4
# Beyond these, it keeps only the two splits that a call may have.
MOST_KEPT_BYTES = 2 << 30


@dataclass(frozen=True)
class Dataset:
    folder: Path
    uri: str  # For the executors.
    digest: bytes
    slot: int
    size: int


class Datasets:
    def __init__(self, session: Session) -> None:
        self._session = session
        # By whether they are for training, and then by the digest of their files.
        self._kept: dict[bool, OrderedDict[bytes, Dataset]] = {
            False: OrderedDict(),
            True: OrderedDict(),
        }
        self._known: dict[bytes, tuple[bytes, Any]] = {}

    def find(self, key: bytes, *, training: bool) -> tuple[Dataset, Any] | None:
        """A dataset that is remembered under this key, and its facts."""
        digest, facts = self._known.get(key, (b"", None))
        if digest not in self._kept[training]:
            return None
        self._kept[training].move_to_end(digest)
        return self._kept[training][digest], facts

    def add(self, folder: Path, name: str, *, training: bool) -> Dataset:
        """Takes the folder over, or removes it for one that has the same files."""
        kept, digest = self._kept[training], _digest_of(folder)
        if digest in kept:
            shutil.rmtree(folder)
            kept.move_to_end(digest)
        else:
            size = sum(file.stat().st_size for file in folder.iterdir())
            while len(kept) >= MOST_OF_A_KIND or (
                len(kept) > 1 and size + sum(one.size for one in kept.values()) > MOST_KEPT_BYTES
            ):
                self._drop(kept)
            first = MOST_OF_A_KIND * training
            slot = min(
                {*range(first, first + MOST_OF_A_KIND)} - {one.slot for one in kept.values()}
            )
            uri = str(folder)
            if self._session.opened.on_kubernetes:
                upload = {"folder": os.fsencode(folder), "slot": slot}
                uri = os.fsdecode(self._session.call("upload", upload).uri)
            kept[digest] = Dataset(folder, uri, digest, slot, size)
        dataset = kept[digest]
        self._session.names |= {str(dataset.folder): name, dataset.uri: name}
        return dataset

    def remember(self, key: bytes, dataset: Dataset, facts: Any = None) -> None:
        """`key` is the fingerprint of what the dataset was made from."""
        self._known[key] = dataset.digest, facts

    def _drop(self, kept: OrderedDict[bytes, Dataset]) -> None:
        digest, dataset = kept.popitem(last=False)
        self._known = {key: known for key, known in self._known.items() if known[0] != digest}
        for path in (str(dataset.folder), dataset.uri):
            self._session.names.pop(path, None)
        shutil.rmtree(dataset.folder, ignore_errors=True)


def _digest_of(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            digest.update(os.fsencode(path.name) + hashlib.file_digest(file, "sha256").digest())
    return digest.digest()
