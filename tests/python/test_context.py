"""init_context, `podring submit SCRIPT.py`, and installing the package."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from podring import PodringError, PodringWarning, init_context
from podring._context import current_context
from podring.orca import init_orca_context
from tests.python.example import ROOT, script_variables

pytestmark = pytest.mark.filterwarnings("error::podring.PodringWarning")


def submit(bin_dir, folder, *arguments):
    environment = os.environ | script_variables(bin_dir)
    command = [bin_dir / "podring", "submit", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_arguments_outrank_properties():
    init_context("local", num_nodes=3, conf={"spark.executor.instances": 9})
    opened = current_context().session.opened
    assert (opened.executors, opened.cores) == (3, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cluster_mode": "yarn-client"}, "cluster_mode must be"),
        ({"cluster_mode": "local", "master": "k8s://host:1"}, "does not go with"),
        ({"cluster_mode": "k8s-client"}, "container_image"),
        ({"memory": "1.5g"}, "1.5g"),
        ({"extra_python_lib": "absent.py"}, "absent.py"),
        ({"runtime": "ray"}, "runtime='ray'"),
    ],
)
def test_mistakes_are_named_at_once(arguments, cause):
    with pytest.raises(PodringError, match=cause):
        init_orca_context(**arguments)


def test_what_has_no_effect_is_named(bin_dir, tmp_path):
    with pytest.warns(PodringWarning, match="no effect: jars, penv_archive"):
        init_orca_context("local", num_nodes=3, penv_archive="env.tar.gz", jars="a.jar")
    (tmp_path / "job.py").write_text(
        "from podring import _context, orca\n"
        "orca.init_orca_context('spark-submit', num_nodes=5)\n"
        "print(_context.current_context().session.opened.executors)\n"
    )
    result = submit(bin_dir, tmp_path, "--num-executors", "3", "job.py")
    assert "no effect: num_nodes" in result.stderr
    assert result.stdout == "3\n"


def test_a_script_gets_its_arguments_and_modules_and_gives_its_exit_code(bin_dir, tmp_path):
    for name in ("lib/single.py", "lib2/package/__init__.py", "folder/inner.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("zipped.py", "")
    script = "import sys, single, package, inner, zipped\nprint(sys.argv[1:])\nsys.exit(7)"
    (tmp_path / "job.py").write_text(script)
    files = "lib/single.py,lib2/package,folder,a.zip"
    result = submit(bin_dir, tmp_path, "--py-files", files, "job.py", "--conf", "a b", "--x_y")
    assert (result.returncode, result.stdout) == (7, "['--conf', 'a b', '--x_y']\n"), result.stderr


def test_a_script_for_bigdl_is_told_what_to_change(bin_dir, tmp_path):
    (tmp_path / "job.py").write_text("from bigdl.orca import init_orca_context\n")
    result = submit(bin_dir, tmp_path, "job.py")
    assert result.returncode == 2
    assert "import the same names from podring.orca" in result.stderr


def test_pip_installs_the_package_and_nothing_of_cmakes(bin_dir, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    shutil.copytree(ROOT / "python", source / "python", ignore=shutil.ignore_patterns("__pyc*"))
    shutil.copy(ROOT / "pyproject.toml", source)
    (source / "build/lib").mkdir(parents=True)
    (source / "build/lib/libpodring_torch.so").touch()
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--quiet"]
    pip = [sys.executable, "-m", "pip", "install", *offline, "--target", target, source]
    subprocess.run(pip, check=True)

    def files(folder):
        return {path.relative_to(folder) for path in (folder / "podring").rglob("*")}

    assert files(target) == files(source / "python")
    version = subprocess.check_output([bin_dir / "podring", "--version"], text=True).split()[1]
    assert {path.name for path in target.iterdir()} == {"podring", f"podring-{version}.dist-info"}
