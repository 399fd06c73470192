"""Conversions between element types."""

from typing import Literal, TypeAlias

import numpy as np

from memory.dtypes import FLOAT32, FLOAT64, DataType
from pipeline.formats.onnx.registry import operator
from pipeline.formats.onnx.tensors import element_type
from pipeline.graph import ops
from workloads.layers.numerical import Reinterpret
from workloads.nodes import Tensor, apply

RoundMode: TypeAlias = Literal["up", "down", "nearest"]


def converted(x: Tensor, dtype: DataType, saturate: bool = True, mode: RoundMode = "up") -> Tensor:
    if dtype == x.dtype or not dtype.name.startswith("float8"):
        return x.astype(dtype)
    import ml_dtypes

    if dtype == ml_dtypes.float8_e8m0fnu:
        return _power_of_two(x.astype(FLOAT64), saturate, mode).astype(dtype)
    if saturate:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        x = ops.clip(x if x.dtype == FLOAT64 else x.astype(FLOAT32), -largest, largest)
    return x.astype(dtype)


def _power_of_two(x: Tensor, saturate: bool, mode: RoundMode) -> Tensor:
    """Rounds to the powers of two that an 8-bit exponent can hold."""
    import ml_dtypes

    low, high = 2.0**-127, 2.0**127
    inside = ops.clip(abs(x), low, high)
    nearest = inside.astype(ml_dtypes.float8_e8m0fnu).astype(FLOAT64)
    below = ops.where(nearest > inside, nearest / 2, nearest)
    rounds_up = inside > below if mode == "up" else inside >= below * 1.5
    rounded = below if mode == "down" else ops.where(rounds_up, below * 2, below)
    return rounded if saturate else ops.where(ops.equal(inside, abs(x)), rounded, np.nan)


@operator("Cast", 6)
def cast(x: Tensor, *, to: int, saturate: bool = True, round_mode: RoundMode = "up") -> Tensor:
    return converted(x, element_type(to), saturate, round_mode)


@operator("CastLike", 15)
def cast_like(
    x: Tensor, like: Tensor, *, saturate: bool = True, round_mode: RoundMode = "up"
) -> Tensor:
    return converted(x, like.dtype, saturate, round_mode)


@operator("BitCast", 26)
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    return apply(Reinterpret(element_type(to)), x)
