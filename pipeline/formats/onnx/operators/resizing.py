"""Resize and Upsample, as a table of taps for each axis."""

import math
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from memory import Array, is_float
from memory.dtypes import FLOAT32
from pipeline.formats.onnx.operators.common import Floats, Ints, along, ints
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from pipeline.graph.ops.shaping import axis_index
from workloads.layers.base import require
from workloads.limits import require_table
from workloads.nodes import Tensor

Distance = TypeVar("Distance", Array, Tensor)
Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "cubic"]
NearestMode: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
AspectPolicy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]
Transformation: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


class Stretch(NamedTuple):
    """How one axis changes. `exact` is the new extent before it is rounded."""

    old: int
    new: int
    scale: float
    exact: float

    def coordinates(self, transformation: Transformation, start: float, end: float) -> Array:
        """Where each output lies in the input. In float32, which decides ties as peers do."""
        old, new, scale, exact = self
        require_table(new)
        index = np.arange(new, dtype=np.float32)
        match transformation:
            case "asymmetric":
                return index / scale
            case "tf_half_pixel_for_nn":
                return (index + 0.5) / scale
            case "align_corners":
                return index * (old - 1) / max(new - 1, 1)
            case "tf_crop_and_resize" if new > 1:
                return start * (old - 1) + index * (end - start) * (old - 1) / (new - 1)
            case "tf_crop_and_resize":
                return index + (start + end) * (old - 1) / 2
            case "pytorch_half_pixel" if new == 1:
                return index
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / exact) + (index + 0.5) / scale - 0.5
        return (index + 0.5) / scale - 0.5


def _by_scales(extents: Ints, scales: Array) -> list[Stretch]:
    require(len(scales) == len(extents), f"expected {len(extents)} scales, got {scales.tolist()}")
    require(np.all((scales > 0) & (scales < np.inf)), f"cannot scale by {scales.tolist()}")
    products = (scales.astype(np.float32) * np.array(extents, np.float32)).tolist()
    rows = zip(extents, scales.tolist(), products, strict=True)
    return [Stretch(old, int(exact), scale, exact) for old, scale, exact in rows]


def _by_sizes(extents: Ints, sizes: Ints, policy: AspectPolicy) -> list[Stretch]:
    fits = len(sizes) == len(extents) and min(sizes) >= 0
    require(fits, f"cannot resize {extents} to {sizes}")
    scales = [new / old if old else 1.0 for old, new in zip(extents, sizes, strict=True)]
    if policy == "stretch":
        return list(map(Stretch, extents, sizes, scales, sizes))
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [Stretch(old, int(old * scale + 0.5), scale, old * scale) for old in extents]


def _nearest(coordinates: Array, mode: NearestMode) -> Array:
    rounded: Array = {
        "round_prefer_floor": np.ceil(coordinates - 0.5),
        "round_prefer_ceil": np.floor(coordinates + 0.5),
        "floor": np.floor(coordinates),
        "ceil": np.ceil(coordinates),
    }[mode]
    return rounded[:, None]


def _taps(coordinates: Array, cubic_a: float | None, shrink: float) -> tuple[Array, Array]:
    """The indices and weights of a linear or cubic filter that is 1 / `shrink` times as wide."""
    reach = math.ceil((1 if cubic_a is None else 2) / shrink)
    require_table(len(coordinates), 2 * reach)
    indices = np.floor(coordinates)[:, None] + np.arange(1 - reach, reach + 1)
    d = np.abs(indices - coordinates[:, None]) * shrink
    if cubic_a is None:
        return indices, np.maximum(1 - d, 0)
    return indices, np.select([d < 1, d < 2], cubic_weights(d, cubic_a))


def cubic_weights(d: Distance, a: float) -> list[Distance]:
    """Keys's cubic filter at distances `d`: its piece for those below 1, and that for 1 to 2."""
    return [((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a]


@operator("Resize", 11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: Ints = (),
    coordinate_transformation_mode: Transformation = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: AspectPolicy = "stretch",
    mode: Mode = "nearest",
    nearest_mode: NearestMode = "round_prefer_floor",
) -> Tensor:
    axes = tuple(axis_index(axis, x.ndim) for axis in axes or range(x.ndim))
    extents = tuple(x.shape[axis] for axis in axes)
    if sizes and sizes.size:
        stretches = _by_sizes(extents, ints(sizes), keep_aspect_ratio_policy)
    else:
        stretches = _by_scales(extents, scales.value.ravel() if scales else np.empty(0))
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    regions = [[0.0, 1.0]] * len(axes)
    if crops and roi and roi.size:
        regions = roi.value.reshape(2, len(axes)).T.tolist()

    y = x if mode == "nearest" or x.dtype.char == "d" else x.astype(FLOAT32)
    # Innermost first, so that when enlarging the big pass blends whole rows.
    for axis, stretch, region in sorted(zip(axes, stretches, regions, strict=True), reverse=True):
        if stretch.scale == 1 and region == [0, 1]:
            continue
        coordinates = stretch.coordinates(coordinate_transformation_mode, *region)
        if mode == "nearest":
            indices, weights = _nearest(coordinates, nearest_mode), np.ones((stretch.new, 1))
        else:
            shrink = min(stretch.scale, 1) if antialias and stretch.new else 1
            indices, weights = _taps(
                coordinates, cubic_coeff_a if mode == "cubic" else None, shrink
            )
            if exclude_outside:
                weights = weights * ((indices >= 0) & (indices < stretch.old))
            totals = weights.sum(1, keepdims=True)
            weights = weights / np.where(totals, totals, 1)
        y = ops.resample(y, axis, indices, weights)
        if crops and (outside := (coordinates < 0) | (coordinates > stretch.old - 1)).any():
            fill = ops.constant(extrapolation_value).astype(y.dtype)
            y = ops.where(along(ops.constant(outside), axis, y.ndim), fill, y)
    if y.dtype != x.dtype and not is_float(x.dtype) and (antialias or mode == "cubic"):
        y = ops.elementwise("rint", y)
    return y.astype(x.dtype)


@operator("Upsample", 9)
@operator("Resize", 10)
def upsample(x: Tensor, scales: Tensor, *, mode: Mode = "nearest") -> Tensor:
    # Nearest neighbours are found by rounding down when enlarging, and up when shrinking.
    passes: dict[NearestMode, np.ufunc] = {"ceil": np.minimum, "floor": np.maximum}
    for rounding, bound in passes.items():
        x = resize(
            x,
            scales=ops.constant(bound(scales.value, 1)),
            coordinate_transformation_mode="asymmetric",
            mode=mode,
            nearest_mode=rounding,
        )
    return x


@operator("Upsample", 7)
def upsample_by_attribute(x: Tensor, *, scales: Floats, mode: Mode = "nearest") -> Tensor:
    return upsample(x, ops.constant(scales, FLOAT32), mode=mode)
