"""The attributes that place a sliding window, in the builder's terms."""

from typing import Any, Literal, TypeAlias

import numpy as np

from memory import Array, Shape
from pipeline.formats.onnx.operators.common import Ints
from pipeline.graph.ops.spatial import Padding
from workloads.layers import Window
from workloads.layers.base import require
from workloads.limits import require_table

AutoPad: TypeAlias = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]

_NAMED: dict[str, Padding] = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def pad_pairs(pads: Ints, ndim: int) -> list[tuple[int, int]]:
    """(before, after) for each axis, from all the befores followed by all the afters."""
    require(len(pads) in (0, 2 * ndim), f"expected {2 * ndim} pads, got {pads}")
    return list(zip(pads[:ndim], pads[ndim:], strict=True)) or [(0, 0)] * ndim


def placement(
    ndim: int, auto_pad: AutoPad, pads: Ints, strides: Ints, dilations: Ints
) -> dict[str, Any]:
    """Keywords for `ops.conv` and the pools, over `ndim` spatial axes."""
    padding = _NAMED.get(auto_pad) or pad_pairs(pads, ndim)
    return {"stride": strides or 1, "dilation": dilations or 1, "padding": padding}


def tap_coordinates(window: Window, outputs: Shape) -> Array:
    """[axis, tap, output]: the input coordinate under each tap, for outputs of these extents."""
    require_table(window.ndim, *window.size, *outputs)
    taps, places = (np.indices(shape).reshape(window.ndim, -1) for shape in (window.size, outputs))
    axes = zip(taps, window.dilations, places, window.strides, window.padding, strict=True)
    return np.array(
        [tap[:, None] * gap + place * step - before for tap, gap, place, step, (before, _) in axes]
    )


def tap_positions(
    window: Window, extents: Shape, outputs: Shape, order: Literal["C", "F"] = "C"
) -> Array:
    """[tap, output]: the flat position in `extents` under each tap, or -1 over padding."""
    coordinates = tap_coordinates(window, outputs)
    inside = ((coordinates >= 0) & (coordinates < np.reshape(extents, (-1, 1, 1)))).all(0)
    return np.where(inside, np.ravel_multi_index(tuple(coordinates), extents, "clip", order), -1)
