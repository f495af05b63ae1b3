from tests.fields.conftest import dice, podring

__all__ = ["dice", "podring"]
