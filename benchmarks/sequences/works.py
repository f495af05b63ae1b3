"""What each contender is asked to train, and on what."""

from pathlib import Path

import numpy as np

BATCH_SIZE = 32
SAMPLES = 4096
WINDOW, HORIZON, SERIES = 96, 24, 7
TOKENS, VOCABULARY, CLASSES = 128, 30_522, 4
SMALL_VOCABULARY = 8192

# By net, the kind of its data.
WORKS = {
    "tcn-16": "windows",
    "tcn-64": "windows",
    "gru-64": "windows",
    "gru-128": "windows",
    "lstm-64": "windows",
    "lstm-128": "windows",
    "bert": "sentences",
    "n-beats": "windows",
    "patch-transformer": "windows",
    "gpt": "text",
}


def write_data(kind: str, path: Path) -> None:
    """The inputs in the order of forward's parameters, and then the labels. No text is padded."""
    random = np.random.default_rng(0)
    if kind == "windows":
        walks = random.standard_normal((SAMPLES, WINDOW + HORIZON, SERIES)).cumsum(1) / 8
        past, future = np.split(walks.astype(np.float32), [WINDOW], axis=1)
        np.savez(path, past=past, labels=future)
        return
    words = VOCABULARY if kind == "sentences" else SMALL_VOCABULARY
    ids = np.exp(random.uniform(0, np.log(words), (SAMPLES, TOKENS + 1))).astype(np.int64)
    if kind == "sentences":
        ids = ids[:, 1:]
        np.savez(path, input_ids=ids, attention_mask=np.ones_like(ids), labels=ids[:, 0] % CLASSES)
    else:
        np.savez(path, input_ids=ids[:, :-1], labels=ids[:, 1:])
