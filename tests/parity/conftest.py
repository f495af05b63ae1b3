import os
import subprocess

import pytest

from benchmarks.dataset import Split
from tests.support import idx_bytes


@pytest.fixture(params=["auto", "torch"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def excerpt(fashion_mnist, tmp_path_factory):
    """The start of each split of Fashion-MNIST: real images, quick to load and to evaluate."""
    folder = tmp_path_factory.mktemp("excerpt")
    for name, count in (("train", 2000), ("t10k", 250)):
        split = Split.read(fashion_mnist, name)
        images, labels = split.images[:count, 0].numpy(), split.labels[:count].numpy()
        (folder / f"{name}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (folder / f"{name}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))
    return folder


@pytest.fixture(params=["auto-avx512", "auto-avx2", "auto-portable", "torch-avx512"])
def probe(request, bin_dir):
    """probe(verb, **flags) runs engine_probe and returns its standard output.

    There is one for each engine and each cap on the tuned kernels' instruction set.
    """
    engine, isa = request.param.split("-")

    def run(verb, **flags):
        command = [str(bin_dir / "engine_probe"), verb, "--engine", engine]
        for flag, value in flags.items():
            command += [f"--{flag.replace('_', '-')}", str(value)]
        environment = {**os.environ, "PODRING_MAX_ISA": isa}
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 0, f"{' '.join(command)}\n{result.stderr}"
        return result.stdout

    return run
