"""Normalisations of [batch, *spatial, channels]."""

import functools
import math
import operator

from pipeline.graph.ops.arithmetic import maximum, sqrt
from pipeline.graph.ops.layouts import Layout, in_layout
from pipeline.graph.ops.reductions import reduce, standardize
from pipeline.graph.ops.shaping import pad, reshape, sliced
from workloads.layers.base import require
from workloads.nodes import Operand, Tensor, alike


@in_layout
def batch_norm(
    x: Tensor,
    scale: Operand,
    bias: Operand,
    mean: Operand,
    variance: Operand,
    epsilon: float = 1e-5,
    *,
    layout: Layout = "NHWC",
) -> Tensor:
    """Normalises by stored statistics, which broadcast against `x` with its channels last."""
    x, scale, bias, mean, variance = alike(x, scale, bias, mean, variance)
    gain = scale / sqrt(variance + epsilon)
    return x * gain + (bias - mean * gain)


@in_layout
def instance_norm(
    x: Tensor,
    scale: Operand = 1,
    bias: Operand = 0,
    epsilon: float = 1e-5,
    *,
    layout: Layout = "NHWC",
) -> Tensor:
    """Standardises each channel of each image, then scales and shifts it."""
    require(x.ndim > 2, f"expected [batch, *spatial, channels], got {x.shape}")
    pixels = reshape(x, (x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1]))
    return reshape(standardize(pixels, 1, epsilon), x.shape) * scale + bias


@in_layout
def l2_normalize(x: Tensor, epsilon: float = 1e-12, *, layout: Layout = "NHWC") -> Tensor:
    """x / sqrt(max(Σ x², epsilon)), summing over the channels."""
    wide = x.astype("float32") if x.dtype.itemsize < 4 else x  # float16 holds no such epsilon
    squares = reduce("sum", wide * wide, -1, keepdims=True)
    return (wide / sqrt(maximum(squares, epsilon))).astype(x.dtype)


@in_layout
def local_response_norm(
    x: Tensor,
    size: int,
    *,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    within_channel: bool = False,
    layout: Layout = "NHWC",
) -> Tensor:
    """x / (bias + alpha * Σ x²) ** beta, summing `size` channels from (size - 1) // 2 before.

    `within_channel` sums as many pixels along each spatial axis instead.
    """
    require(size > 0 and x.ndim, f"cannot sum {size} channels of {x.shape}")
    sums = x * x
    for axis in range(1, x.ndim - 1) if within_channel else [x.ndim - 1]:
        extent = x.shape[axis]
        before, after = min((size - 1) // 2, extent), min(size // 2, extent)
        padded = pad(sums, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)])
        shifted = [sliced(padded, {axis: slice(i, i + extent)}) for i in range(before + after + 1)]
        sums = functools.reduce(operator.add, shifted)
    return x * (sums * alpha + bias) ** -beta
