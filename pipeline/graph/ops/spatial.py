"""Convolution and pooling, on tensors of [batch, *spatial, channels]."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from memory import Array, Shape
from memory.dtypes import FLOAT32
from pipeline.graph.ops.arithmetic import sqrt
from pipeline.graph.ops.layouts import Layout, in_layout
from pipeline.graph.ops.reductions import mean, reduce
from pipeline.graph.ops.shaping import (
    broadcast_to,
    expand_dims,
    flip,
    pad,
    reshape,
    resized,
    sliced,
    take,
    transpose,
)
from workloads.layers import Convolution, Pool, Window
from workloads.layers.base import require
from workloads.limits import require_table
from workloads.nodes import Operand, Tensor, apply, as_tensor, constant

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["valid", "same", "same_lower"] | int | Sequence[PerAxis]
"""By name, or as a count or a (before, after) pair, for all spatial axes or for each.

"same" keeps ceil(extent / stride) outputs and puts an odd element last; "same_lower" puts it first.
"""


def _per_axis(value: PerAxis, ndim: int) -> Shape:
    values = tuple(map(int, value)) if isinstance(value, Sequence) else (int(value),) * ndim
    require(len(values) == ndim, f"expected {ndim} values, got {value}")
    return values


def _pairs(padding: int | Sequence[PerAxis], ndim: int) -> tuple[tuple[int, int], ...]:
    given = padding if isinstance(padding, Sequence) else [padding] * ndim
    require(len(given) == ndim, f"expected padding for {ndim} axes, got {padding}")
    return tuple((pair[0], pair[1]) for pair in (_per_axis(each, 2) for each in given))


def window(
    x: Tensor, size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding
) -> Window:
    """The window that these arguments describe over the spatial axes of `x`."""
    ndim = x.ndim - 2
    require(ndim > 0, f"expected [batch, *spatial, channels], got {x.shape}")
    counts = (_per_axis(value, ndim) for value in (size, stride, dilation))
    bare = Window(next(counts), next(counts), next(counts), _pairs(0, ndim))
    if not isinstance(padding, str):
        return replace(bare, padding=_pairs(padding, ndim))
    require(padding in ("valid", "same", "same_lower"), f"{padding!r} is not a kind of padding")
    if padding == "valid":
        return bare
    axes = zip(x.shape[1:-1], bare.strides, bare.reach, strict=True)
    totals = [max((-(-n // step) - 1) * step + reach - n, 0) for n, step, reach in axes]
    befores = [(total + (padding == "same_lower")) // 2 for total in totals]
    return replace(bare, padding=tuple((b, t - b) for b, t in zip(befores, totals, strict=True)))


@in_layout
def conv(
    x: Tensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    layout: Layout = "NHWC",
) -> Tensor:
    """Convolution with weights [out, *window, in / groups]. Depthwise when groups = channels."""
    weights = as_tensor(weights, x.dtype)
    require(weights.ndim == x.ndim, f"expected weights of rank {x.ndim}, got {weights.shape}")
    layer = Convolution(window(x, weights.shape[1:-1], stride, dilation, padding), groups)
    offsets = np.zeros(weights.shape[0]) if bias is None else bias
    return _in_planes(layer, x, weights, as_tensor(offsets, x.dtype))


def _in_planes(layer: Convolution, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """A window of more than two axes is the sum of its planes, which kernels can slide."""
    whole = layer.window
    if whole.ndim <= 2 or x.dtype != FLOAT32:
        return apply(layer, x, weights, bias)
    (output,), axis = layer.infer([x.info, weights.info, bias.info]), x.ndim - 1 - whole.ndim
    x = pad(x, [whole.padding[0] if a == axis else (0, 0) for a in range(x.ndim)])
    plane = replace(layer, window=Window(*(part[1:] for part in astuple(whole))))
    step, sums = whole.strides[0], []
    for tap in range(whole.size[0]):
        first = tap * whole.dilations[0]
        seen = sliced(x, {axis: slice(first, first + output.shape[axis] * step, step)})
        offsets = constant(np.zeros(bias.shape), bias.dtype) if tap else bias
        sums.append(_in_planes(plane, seen, take(weights, tap, 1), offsets))
    return functools.reduce(operator.add, sums)


@in_layout
def conv_transpose(
    x: Tensor,
    weights: Operand,
    bias: Operand | None = None,
    *,
    stride: PerAxis = 1,
    padding: int | Sequence[PerAxis] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: Callable[[Tensor], Tensor] | None = None,
    layout: Layout = "NHWC",
) -> Tensor:
    """Transposed convolution with weights [out, *window, in / groups].

    Each axis grows to (extent - 1) * stride + the window's reach, less `padding`, which may be
    negative. It is one ordinary convolution that computes each phase of the stride as further
    channels, and a shuffle of those into place, so no product is spent on inserted zeros.
    `activation` is applied before the shuffle, where the convolution's kernel can do it.
    """
    weights = as_tensor(weights, x.dtype)
    require(weights.ndim == x.ndim, f"expected weights of rank {x.ndim}, got {weights.shape}")
    full = window(x, weights.shape[1:-1], stride, dilation, 0)
    filters, strides, ndim = weights.shape[0], full.strides, full.ndim
    require(
        groups > 0 and filters % groups == 0, f"{groups} groups do not divide {filters} filters"
    )
    phased = _phase_filters(_dilated(weights, full), strides, groups)
    per_group = (groups, 1, filters // groups)
    if bias is not None:
        bias = reshape(as_tensor(bias, x.dtype), per_group)
        bias = reshape(broadcast_to(bias, (groups, math.prod(strides), per_group[2])), [-1])
    # Zeros added to the input, rather than to the result, so that the margin gets its bias.
    wanted = _pairs(padding, ndim)
    margins = [
        [max(-(side // step), 0) for side in pair]
        for pair, step in zip(wanted, strides, strict=True)
    ]
    around = [
        [taps - 1 + m for m in pair] for taps, pair in zip(phased.shape[1:], margins, strict=False)
    ]
    y = conv(x, phased, bias, padding=around, groups=groups)
    y = activation(y) if activation else y

    batch, *extents, _ = y.shape
    y = reshape(y, (batch, *extents, groups, *strides, per_group[2]))
    paired = itertools.chain(*((1 + axis, ndim + 2 + axis) for axis in range(ndim)))
    y = transpose(y, (0, *paired, ndim + 1, 2 * ndim + 2))
    y = reshape(y, (batch, *np.multiply(extents, strides), filters))
    crops = [
        (-before - margin[0] * step, -after - margin[1] * step - (-reach % step))
        for (before, after), margin, step, reach in zip(
            wanted, margins, strides, full.reach, strict=True
        )
    ]
    return pad(y, [(0, 0), *crops, (0, 0)])


def _dilated(weights: Tensor, full: Window) -> Tensor:
    """Weights with the window's gaps written out as zeros."""
    for axis, (gap, reach) in enumerate(zip(full.dilations, full.reach, strict=True), 1):
        if gap > 1:
            before, after = weights.shape[:axis], weights.shape[axis + 1 :]
            spaced = resized(expand_dims(weights, axis + 1), gap, axis + 1)
            weights = resized(reshape(spaced, (*before, -1, *after)), reach, axis)
    return weights


def _phase_filters(weights: Tensor, strides: Shape, groups: int) -> Tensor:
    """[out, *window, in] as [groups * phases * out / groups, *taps, in], with the taps reversed."""
    filters, *size, depth = weights.shape
    taps = [-(-extent // step) for extent, step in zip(size, strides, strict=True)]
    for axis, extent in enumerate(np.multiply(taps, strides), 1):
        weights = resized(weights, extent, axis)
    split = itertools.chain(*zip(taps, strides, strict=True))
    weights = reshape(weights, (groups, filters // groups, *split, depth))
    last = weights.ndim - 1
    weights = transpose(weights, (0, *range(3, last, 2), 1, *range(2, last, 2), last))
    return flip(reshape(weights, (-1, *taps, depth)), range(1, len(taps) + 1))


@in_layout
def max_pool(
    x: Tensor,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout = "NHWC",
) -> Tensor:
    """The stride defaults to the size. `ceil_mode` keeps a last window that overhangs."""
    stated = window(x, size, size if stride is None else stride, dilation, padding)
    if _covers(x, stated):
        return reduce("max", x, range(1, x.ndim - 1), keepdims=True)
    return apply(Pool("max", _overhanging(x, stated) if ceil_mode else stated), x)


@in_layout
def average_pool(
    x: Tensor,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    layout: Layout = "NHWC",
) -> Tensor:
    """As `max_pool`. Padding counts in the divisor only on request, and overhang never does."""
    stated = window(x, size, size if stride is None else stride, dilation, padding)
    if _covers(x, stated):
        return mean(x, range(1, x.ndim - 1), keepdims=True)
    sums = apply(Pool("sum", _overhanging(x, stated) if ceil_mode else stated), x)
    require_table(*sums.shape[1:-1])
    counts: list[Array] = []
    for axis, (before, after) in enumerate(stated.padding):
        require_table(sums.shape[1 + axis], stated.size[axis])
        starts = np.arange(sums.shape[1 + axis])[:, None] * stated.strides[axis] - before
        seen = starts + np.arange(stated.size[axis]) * stated.dilations[axis]
        low, high = (-before, after) if count_padding else (0, 0)
        counts.append(((seen >= low) & (seen < x.shape[1 + axis] + high)).sum(1))
    shares = 1 / np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    return sums * (shares.flat[0] if np.ptp(shares) == 0 else shares[..., None])


def l2_pool(x: Tensor, size: PerAxis, **options: Any) -> Tensor:
    """The root of the mean square under the window. The options are `average_pool`'s."""
    return sqrt(average_pool(x * x, size, **options))


def _covers(x: Tensor, stated: Window) -> bool:
    return stated.size == stated.reach == x.shape[1:-1] and not any(map(sum, stated.padding))


def _overhanging(x: Tensor, stated: Window) -> Window:
    """Extends the padding to fit one more window, if that window starts before the input ends."""
    padding = []
    axes = zip(x.shape[1:-1], stated.padding, stated.reach, stated.strides, strict=True)
    for extent, (before, after), reach, step in axes:
        last_start = -(-(extent + before + after - reach) // step) * step
        if last_start >= extent + before:
            last_start -= step
        padding.append((before, max(last_start + reach - extent - before, 0)))
    return replace(stated, padding=tuple(padding))
