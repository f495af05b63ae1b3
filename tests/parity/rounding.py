"""Judges a float32 result by how far PyTorch's own float32 is from float64."""

import torch

# How many times PyTorch's rounding error podring's may be.
FACTOR = 4


def error_ratio(ours, single, double):
    """Our Euclidean distance from `double`, in units of the distance of `single` from it.

    The unit is absolute, so it also serves where the exact result is zero and a relative error
    means nothing, as for the gradient of a bias that feeds batch norm. It is at least float32's
    epsilon times the result, because PyTorch can get a few numbers exactly right by luck.
    """
    assert ours.shape == single.shape == double.shape
    unit = max((single - double).norm(), torch.finfo(torch.float32).eps * double.norm())
    return float(((ours - double).norm() / unit).nan_to_num(nan=torch.inf))
