"""Resizing, as sampling at given coordinates along one axis at a time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from memory import Array
from pipeline.graph.ops.layouts import Layout, in_layout
from pipeline.graph.ops.shaping import axis_index, take
from workloads.layers import Resample
from workloads.layers.base import require
from workloads.limits import require_table
from workloads.nodes import Tensor, apply, constant


def resample(x: Tensor, axis: int, indices: Array, weights: Array) -> Tensor:
    """out[i] = Σ weights[i, tap] * x[indices[i, tap]] along `axis`. Indices are clamped."""
    axis = axis_index(axis, x.ndim)
    inside = np.clip(indices, 0, x.shape[axis] - 1).astype(np.int64)
    if np.all(np.count_nonzero(weights, axis=1) == 1) and np.all(weights.sum(1) == 1):
        chosen = inside[weights != 0]
        return x if np.array_equal(chosen, np.arange(x.shape[axis])) else take(x, chosen, axis)
    return apply(Resample(axis), x, constant(inside), constant(weights, x.dtype))


def interpolate(x: Tensor, axis: int, coordinates: Array) -> Tensor:
    """Linear interpolation along `axis`, where element i lies at coordinate i."""
    below = np.floor(coordinates)
    share = coordinates - below
    return resample(x, axis, np.stack([below, below + 1], 1), np.stack([1 - share, share], 1))


@in_layout
def resize(
    x: Tensor,
    size: Sequence[int],
    method: Literal["linear", "nearest"] = "linear",
    coordinates: Literal["half_pixel", "align_corners", "asymmetric"] = "half_pixel",
    *,
    layout: Layout = "NHWC",
) -> Tensor:
    """Resizes the spatial axes of [batch, *spatial, channels], as TensorFlow does."""
    require(len(size) == x.ndim - 2, f"expected a size for each spatial axis of {x.shape}")
    require(min(size) > 0 and x.size, f"cannot resize {x.shape} to {tuple(size)}")
    require(method in ("linear", "nearest"), f"{method!r} is not a way to resize")
    require(
        coordinates in ("half_pixel", "align_corners", "asymmetric"),
        f"{coordinates!r} is not a way to place pixels",
    )
    aligned = coordinates == "align_corners"
    centre = np.float32(0.5 if coordinates == "half_pixel" else 0)
    # Innermost first, so that when enlarging the big pass blends whole rows.
    for axis, new in reversed(list(enumerate(size, 1))):
        old = x.shape[axis]
        ratio = np.float32((old - 1) / (new - 1) if aligned and new > 1 else old / new)
        require_table(new)
        positions = (np.arange(new, dtype=np.float32) + centre) * ratio
        if method == "linear":
            x = interpolate(x, axis, positions - centre)
        else:
            nearest = np.floor(positions + (0.5 if aligned else 0))
            x = resample(x, axis, nearest[:, None], np.ones((new, 1)))
    return x
