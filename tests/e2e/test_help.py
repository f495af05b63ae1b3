"""Examples, suggestions and completion."""

import re
import shlex
import subprocess

import pytest

from tests.e2e.results import assert_refused


def commands(podring, *path):
    yield path
    for name in podring("__complete", *path, "").stdout.split():
        if path != ("completion",) and name != "submit":
            yield from commands(podring, *path, name)


def test_every_command_has_examples_that_parse(podring):
    paths = list(commands(podring))
    assert {("train",), ("data", "prepare")} < set(paths)
    for path in paths:
        examples = podring(*path, "--help").stdout.split("EXAMPLES:")[1].replace("\\\n", "")
        lines = re.findall(r"^  podring ([^>\n]*)", examples, re.MULTILINE)
        assert lines, path
        for line in lines:
            # An unknown argument is reported last, and keeps the command from running.
            result = podring(*[w for w in shlex.split(line) if w != "--help"], "--zzzzzzzz")
            code = 125 if path == ("wait",) else 2  # Its lower codes are the job's.
            assert_refused(result, "unknown argument '--zzzzzzzz';", code=code)


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["trian"], "train"),
        (["data", "inspct"], "inspect"),
        (["train", "--data", "d", "--epoch", "3"], "--epochs"),
        (["train", "--data", "d", "--batch_size=8"], "--batch-size"),
        (["train", "--DATA", "d"], "--data"),
    ],
)
def test_a_slip_gets_a_suggestion(podring, words, meant):
    assert_refused(podring(*words), f"did you mean {meant}?")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["tr"], ["train"]),
        (["data", ""], ["fetch", "inspect", "prepare"]),
        (["train", "--num-"], ["--num-executors"]),
        (["train", "--optimizer", "ad"], ["adam", "adamw", "adagrad"]),
        (["train", "--transport", "="], ["auto", "grpc"]),
        (["train", "--transport=g"], ["--transport=grpc"]),
        (["train", "--normalize", ""], ["auto", "none", "standard"]),
        (["bench", "--parts", "rec"], ["recovery"]),
        (["train", "--flip", "--epo"], ["--epochs"]),
        (["train", "--checkpoint-every", ""], []),
        (["train", "--data", ""], []),
    ],
)
def test_bash_completes(bin_dir, words, expected):
    script = """
        source <("$0" completion bash)
        COMP_WORDS=("$0" "$@") COMP_CWORD=$#
        _podring "$0"
        echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, bin_dir / "podring", *words]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == expected


@pytest.mark.parametrize("command", ["train", "evaluate", "bench", "logs"])
def test_submit_takes_no_value_for_a_switch(podring, command):
    switches = re.findall(r"(--[a-z-]+)  +[A-Z][a-z]", podring(command, "--help").stdout)
    assert len(switches) > 1
    for switch in set(switches) - {"--help"}:
        # It respells what it knows to be a flag.
        result = podring("submit", command, switch, "--zzzz_zzzz")
        assert_refused(result, "--zzzz-zzzz")
