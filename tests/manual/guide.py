"""Runs a page of the manual as its reader would."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def read(page, start="", end=None):
    """The page's text, from the line that begins with `start` up to the one with `end`."""
    text = "\n" + (ROOT / page).read_text()
    return text[text.index(f"\n{start}") : text.index(f"\n{end}") if end else None]


def follow(text, podring):
    """Runs the code blocks in the working folder, and returns the variables of the Python ones.

    A block that begins with a file's name, as a comment, is also saved as that file.
    """
    if not Path("examples").exists():
        Path("examples").symlink_to(ROOT / "examples")
    variables = {}
    for language, block in re.findall(r"```(\w*)\n(.*?)```", text, re.DOTALL):
        if named := re.match(r"# (\w+\.\w+)\n", block):
            Path(named[1]).write_text(block)
        if language == "python":
            exec(block, variables)
        elif language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                if words := shlex.split(line, comments=True):
                    assert words[0] == "podring", line
                    podring(*words[1:])
    return variables
