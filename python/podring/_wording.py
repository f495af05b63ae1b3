"""Puts the driver's messages, which name options by their flags, into this package's terms."""

import re
from collections.abc import Mapping

from podring import _errors
from podring._options import FitOptions

# By absl::StatusCode.
ERRORS = {
    3: _errors.InputError,
    5: _errors.MissingFileError,
    6: _errors.ExistingFileError,
    7: _errors.AccessError,
}
ABORTED = 10

KEYWORDS = {*FitOptions.__annotations__, "batch_size", "data", "epochs", "validation_data"}
KEYWORDS |= {"loss", "metrics", "optimizer", "probabilities"}
SPELLINGS = {f"--{keyword.replace('_', '-')}": keyword for keyword in KEYWORDS} | {
    "--executor-cores": "init_context's cores",
    "--executor-memory": "init_context's memory",
    "--image": "container_image",
    "--input": "inputs",
    "--keep-columns": "keep_cols",
    "--lr": "learning rate",
    "--master": "master",
    "--model": "the model",
    "--no-shuffle": "shuffle=False",
    "--num-executors": "init_context's num_nodes",
    "--output": "model_dir",
    "--overwrite": "overwrite=True",
    "--param-group": "a parameter group",
    "--volume": "a volume's properties in conf",
}
# A quoted name or a part of a path is the user's own text.
FLAG = re.compile(r"(?<![^\s(])--[a-z][a-z-]*")
VALUES = re.compile(
    r"(?<!\S)--(batch-size|replicas|engine|precision|schedule|target|class-order|normalize) "
    r"(\d+|torch|bf16|step|plateau|class|numbers|input|text|number|none|standard)\b"
)


def respelt(message: str, names: Mapping[str, str]) -> str:
    """`names` has what to call the session's own files, by path."""
    for path, name in names.items():
        message = re.sub(rf"{re.escape(path)}(/[\w.-]+)?", name, message)

    def assignment(match: re.Match[str]) -> str:
        value = match[2] if match[2].isdigit() else repr(match[2])
        return f"{SPELLINGS['--' + match[1]]}={value}"

    return FLAG.sub(lambda flag: SPELLINGS.get(flag[0], flag[0]), VALUES.sub(assignment, message))


def error_of(code: int, message: str) -> _errors.PodringError:
    if code == ABORTED and ("NaN" in message or "infinite" in message):
        return _errors.DivergenceError(message)
    return ERRORS.get(code, _errors.PodringError)(message)
