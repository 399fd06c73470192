"""Properties of element types that definitions share."""

import numpy as np

from memory import Array, is_float
from memory.dtypes import DataType


def widened(x: Array) -> Array:
    """Floats as float64, so that a long sum is as good as exact."""
    return x.astype(np.float64) if is_float(x.dtype) else x


def limits(dtype: DataType) -> tuple[float, float]:
    """The lowest and highest values of a type, infinite for floats."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max
