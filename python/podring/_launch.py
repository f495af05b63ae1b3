"""Where jobs run. `podring submit` decides it, and tells a script in a variable.

driver/cli/submission/inherited_launch.h writes that variable. Run as a script, this file prints it.
"""

import json
import os
from dataclasses import dataclass
from typing import Any

VARIABLE = "PODRING_LAUNCH"


@dataclass(frozen=True, repr=False)  # It may hold secrets.
class Launch:
    settings: dict[str, Any]

    @staticmethod
    def inherited() -> "Launch | None":
        text = os.environ.get(VARIABLE)
        return None if text is None else Launch(json.loads(text))

    @property
    def on_kubernetes(self) -> bool:
        return bool(self.settings["master"] != "local")

    @property
    def in_pod(self) -> bool:
        """Whether this process is the driver of cluster mode."""
        return bool(self.settings["in_pod"])

    def environment(self) -> dict[str, str]:
        """For a podring command that is to run in this way."""
        return {**os.environ, VARIABLE: json.dumps(self.settings)}


if __name__ == "__main__":
    print(os.environ[VARIABLE])
