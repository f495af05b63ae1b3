from tests.fields.conftest import dice, podring
from tests.recovery.conftest import start

__all__ = ["dice", "podring", "start"]
