"""Reading what a run of podring leaves."""

import hashlib
import json


def summary(output):
    return json.loads((output / "summary.json").read_text())


def metrics(output):
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def weights_hash(output):
    return hashlib.sha256((output / "model.safetensors").read_bytes()).hexdigest()


def snapshot(folder):
    """Everything under a folder, to show later that nothing in it changed."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(result, *causes, code=2):
    """The run ended as bad input must: exit 2, and one line that holds each cause."""
    assert result.returncode == code, result.stderr
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1, result.stderr
    for cause in causes:
        assert str(cause) in result.stderr
