"""Refuses an old PyTorch on import, before its failures can be taken for the model's."""

import torch

OLDEST = (2, 6)

if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST:
    raise ImportError(
        f"podring needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, and this is {torch.__version__}"
    )
