"""Between floats and the integers that stand for them."""

import numpy as np
from numpy.typing import DTypeLike

from memory import Quantization, data_type
from memory.dtypes import FLOAT32
from pipeline.graph.ops.arithmetic import clip
from pipeline.graph.ops.shaping import axis_index, reshape
from workloads.layers import Dequantize, Quantize
from workloads.layers.base import require
from workloads.nodes import Operand, Tensor, apply, as_tensor, elementwise


def quantize(
    x: Tensor,
    scale: Operand,
    zero_point: Operand = 0,
    dtype: DTypeLike = np.int8,
    *,
    axis: int | None = None,
) -> Tensor:
    """Scale and zero point broadcast against `x`, or have an entry for each index of `axis`.

    A zero point that is a tensor sets the type.
    """
    parameters = as_tensor(scale, x.dtype), as_tensor(zero_point, data_type(dtype))
    return apply(Quantize(), x, *(_along(each, x, axis) for each in parameters))


def dequantize(
    x: Tensor, scale: Operand, zero_point: Operand = 0, *, axis: int | None = None
) -> Tensor:
    """Float layers between `dequantize` and `quantize` run on integer kernels."""
    parameters = as_tensor(scale, FLOAT32), as_tensor(zero_point, x.dtype)
    return apply(Dequantize(), x, *(_along(each, x, axis) for each in parameters))


def real(x: Tensor, quantization: Quantization | None) -> Tensor:
    """The numbers that `x` stands for."""
    if not quantization:
        return x
    scales, zero_points = parameters_of(quantization)
    return dequantize(x, scales, zero_points, axis=quantization.axis)


def parameters_of(quantization: Quantization) -> tuple[Operand, Operand]:
    if quantization.axis is None:
        return np.float32(quantization.scales[0]), quantization.zero_points[0]
    return np.array(quantization.scales, FLOAT32), quantization.zero_points


def _along(values: Tensor, x: Tensor, axis: int | None) -> Tensor:
    if axis is None or not values.ndim:
        return values
    extent = x.shape[axis := axis_index(axis, x.ndim)]
    require(values.size in (1, extent), f"expected {extent} values for axis {axis}, got {values}")
    return reshape(values, (-1, *(1,) * (x.ndim - 1 - axis)))


def fake_quantize(
    x: Tensor, low: float, high: float, bits: int = 8, *, narrow_range: bool = False
) -> Tensor:
    """Rounds to a grid of 2 ** bits levels, which is shifted so that zero is one of them."""
    require(low < high and 1 < bits < 32, f"cannot cut [{low}, {high}] into {bits}-bit levels")
    steps = np.float32(2**bits - 1 - narrow_range)
    scale = (np.float32(high) - np.float32(low)) / steps
    zero = np.clip(np.floor(0.5 - np.float32(low) / scale), 0, steps)
    start = float(-zero * scale)
    levels = (clip(x, start, (steps - zero) * scale) - start) * (1 / scale)
    return elementwise("floor", levels + 0.5) * scale + start
