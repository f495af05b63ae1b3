"""A page as Chromium has it once its scripts have run."""

import os
import subprocess
import tempfile
from collections import defaultdict
from html.parser import HTMLParser

QUIET = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
)


class Page(HTMLParser):
    """`texts` and `tags` have what lies within each element that has an id."""

    def __init__(self, url, seconds=0.5):
        super().__init__()
        self.texts = defaultdict(list)
        self.tags = defaultdict(list)
        self._open = []
        with tempfile.TemporaryDirectory() as profile:
            command = ["chromium", *QUIET, f"--user-data-dir={profile}", "--dump-dom"]
            command += [f"--virtual-time-budget={int(1000 * seconds)}", url]
            result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        self.feed(result.stdout)

    def handle_starttag(self, tag, attributes):
        for name in self._open:
            self.tags[name].append(tag)
        if tag not in ("meta", "link", "img"):
            self._open.append(dict(attributes).get("id", tag))

    def handle_endtag(self, tag):
        self._open.pop()

    def handle_data(self, text):
        for name in self._open:
            self.texts[name].append(text)
