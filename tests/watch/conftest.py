import re
import urllib.error
import urllib.request

import pytest

from tests.e2e.conftest import podring
from tests.recovery.conftest import start
from tests.recovery.jobs import LONG

__all__ = ["podring", "start"]

WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture
def watch(start):
    """watch(*flags) starts a long job, with its page's `url` and a `get` for its paths."""

    def run(*flags, **options):
        job = start(*flags, **{"epochs": 10 * LONG, **options})
        job.wait_for(r"page is at \S+\n")
        job.url = re.search(r"page is at (\S+)", job.log)[1]

        def get(path, method="GET"):
            try:
                request = urllib.request.Request(job.url + path, method=method)
                with WITHOUT_PROXY.open(request, timeout=20) as answer:
                    return answer.status, answer.read().decode()
            except urllib.error.HTTPError as error:
                return error.code, error.read().decode()

        job.get = get
        return job

    return run
