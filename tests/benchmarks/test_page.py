"""docs/benchmarks.md is rewritten from the commands that it shows."""

import re
import shlex
import sys

import pytest

from benchmarks import page
from benchmarks.processes import RunError
from benchmarks.setting import ROOT, cpu_name


def block(name, program, figures):
    command = shlex.join([sys.executable, "-c", program])
    return f"```sh\n{command}\n```\n\n<!-- measured: {name} -->\n{figures}\n\n<!-- end -->\n"


def test_only_the_named_table_is_replaced_and_the_builds_output_is_left_out(tmp_path):
    report = f"{cpu_name()}.\n\n| \\1 | {6 * 7} |"
    program = f"print('ninja: no work to do'); print({report!r})"
    other = block("other", "raise SystemExit(1)", "old")
    file = tmp_path / "page.md"
    file.write_text(f"{other}\nProse.\n\n{block('one', program, 'old')}\nMore.\n")
    page.refresh(file, "one")
    assert file.read_text() == f"{other}\nProse.\n\n{block('one', program, report)}\nMore.\n"


@pytest.mark.parametrize(
    ("program", "cause"), [("raise SystemExit(3)", "exited with 3"), ("pass", "name its CPU")]
)
def test_a_failure_leaves_the_old_figures(tmp_path, program, cause):
    file = tmp_path / "page.md"
    file.write_text(before := block("one", program, "old"))
    with pytest.raises(RunError, match=cause):
        page.refresh(file, "one")
    assert file.read_text() == before


def test_every_table_of_the_page_has_a_make_target():
    text = (ROOT / "docs/benchmarks.md").read_text()
    targets = re.findall(r"^(bench[\w-]*):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    blocks = page.blocks(text).values()
    assert len(blocks) == text.count("<!-- measured") > 0
    assert {shlex.split(block["command"])[1] for block in blocks} <= set(targets)
