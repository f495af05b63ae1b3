import pytest

from tests.e2e.conftest import podring
from tests.photos.images import Probe

__all__ = ["podring"]


@pytest.fixture
def probe(bin_dir):
    return Probe(bin_dir)
