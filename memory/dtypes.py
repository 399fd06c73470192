"""Element types. They are NumPy's own, so `np.zeros(info.shape, info.dtype)` works."""

import importlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from memory.errors import InvalidArgumentError

Array: TypeAlias = NDArray[Any]
DataType: TypeAlias = np.dtype[Any]

BOOL: DataType = np.dtype(np.bool_)
UINT8: DataType = np.dtype(np.uint8)
INT8: DataType = np.dtype(np.int8)
INT16: DataType = np.dtype(np.int16)
INT32: DataType = np.dtype(np.int32)
INT64: DataType = np.dtype(np.int64)
FLOAT32: DataType = np.dtype(np.float32)
FLOAT64: DataType = np.dtype(np.float64)
HALVES = ("float16", "bfloat16")
"""By name, since NumPy learns of the second only from `ml_dtypes`, which is slow to import."""


def data_type(spelling: DTypeLike) -> DataType:
    """The element type that `spelling` names: bool, an integer, a float or an `ml_dtypes` type."""
    if isinstance(spelling, str) and spelling == "bfloat16":
        importlib.import_module("ml_dtypes")
    try:
        dtype = np.dtype(spelling)
    except TypeError as error:
        raise InvalidArgumentError(f"{spelling!r} is not a data type") from error
    if dtype.kind not in "biuf" and dtype.type.__module__ != "ml_dtypes":
        raise InvalidArgumentError(f"tensors hold booleans, integers or floats, not {dtype}")
    return dtype if dtype.isnative else dtype.newbyteorder()


def is_float(dtype: DataType) -> bool:
    """True for NumPy's floats and for the narrow ones of `ml_dtypes`."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)
