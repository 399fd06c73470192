"""Convolution, pooling and resampling."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from memory import Array, is_float
from workloads.layers import Convolution, Gather, Pool, Resample, Window
from workloads.reference.movement import gather
from workloads.reference.numbers import limits, widened
from workloads.reference.registry import defines


def taps(x: Array, window: Window, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each position in the window, with the pixel that every output sees there."""
    extents = window.spatial(window.output_shape(x.shape, 1))
    padding = [(0, 0)] * (x.ndim - 1 - window.ndim) + [*window.padding, (0, 0)]
    padded = np.pad(x, padding, constant_values=np.array(fill, x.dtype))
    for tap in np.ndindex(window.size):
        axes = zip(tap, window.dilations, window.strides, extents, strict=True)
        seen = (slice(t * gap, t * gap + (n - 1) * step + 1, step) for t, gap, step, n in axes)
        index: tuple[Any, ...] = (..., *seen, slice(None))
        yield tap, padded[index]


@defines(Convolution)
def convolution(layer: Convolution, x: Array, weights: Array, bias: Array) -> Any:
    groups, depth = layer.groups, weights.shape[-1]
    shape = layer.window.output_shape(x.shape, len(bias))
    # float64 holds every sum of 8-bit and 16-bit products exactly.
    exact = np.float64 if is_float(x.dtype) or max(x.itemsize, weights.itemsize) <= 2 else np.int64
    filters = weights.astype(exact).reshape(groups, len(bias) // groups, *weights.shape[1:])
    filters = np.moveaxis(filters, (0, 1), (-3, -1))  # [*window, group, in, out]
    total: Array = np.zeros((groups, np.prod(shape[:-1], dtype=int), len(bias) // groups), exact)
    for tap, pixels in taps(x.astype(exact) - layer.zero_point, layer.window, 0):
        rows = pixels.reshape(total.shape[1], groups, depth).transpose(1, 0, 2)
        total += rows @ filters[tap]
    sums = total.transpose(1, 0, 2).reshape(shape)
    return (sums if is_float(x.dtype) else sums.astype(np.int64)) + widened(bias)


@defines(Pool)
def pool(layer: Pool, x: Array) -> Array:
    combine, fill = (np.add, 0.0) if layer.operator == "sum" else (np.maximum, limits(x.dtype)[0])
    return functools.reduce(combine, (seen for _, seen in taps(widened(x), layer.window, fill)))


@defines(Resample)
def resample(layer: Resample, x: Array, indices: Array, weights: Array) -> Any:
    sources = gather(Gather(layer.axis), widened(x), indices)
    trailing = (1,) * (x.ndim - 1 - layer.axis)
    return (sources * widened(weights).reshape(weights.shape + trailing)).sum(layer.axis + 1)
