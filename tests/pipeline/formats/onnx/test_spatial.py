"""Convolution, pooling, resizing and sampling, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.onnx_models import (
    CPU,
    Fed,
    assert_agrees,
    run,
    run_onnxruntime,
    single_node,
    sweep,
)
from workloads.errors import UnsupportedError


@sweep(30, 2)
def test_conv(draw, backends):
    window, extents = draw.window(draw.choice(1, 2, 2, 3))
    groups, depth, filters = draw.choice(1, 1, 2, 5), draw.choice(1, 3, 8), draw.choice(1, 2, 17)
    x = Fed(draw.floats(draw.int(1, 2), groups * depth, *extents))
    weights = draw.floats(groups * filters, depth, *window["kernel_shape"])
    bias = draw.floats(groups * filters)
    bias = draw.choice(None, bias, Fed(bias))
    weights = weights if backends == CPU else draw.choice(weights, Fed(weights))
    assert_agrees(single_node("Conv", x, weights, bias, group=groups, **window), backends)


@sweep(30, 1)
def test_conv_transpose(draw, backends):
    window, extents = draw.window(draw.choice(1, 2, 2, 3))
    extents = [extent + 3 for extent in extents]
    groups, depth, filters = draw.ints(3, 1, 3)
    x = Fed(draw.floats(draw.int(1, 2), groups * depth, *extents))
    weights = draw.floats(groups * depth, filters, *window["kernel_shape"])
    window["output_padding"] = [draw.int(0, stride - 1) for stride in window["strides"]]
    if draw.int(0, 3) == 0:
        sizes = zip(extents, window["strides"], window["kernel_shape"], strict=True)
        window["output_shape"] = [(n - 1) * step + k - draw.int(0, k - 1) for n, step, k in sizes]
    bias = draw.floats(groups * filters)
    bias = draw.choice(bias, Fed(bias))
    assert_agrees(single_node("ConvTranspose", x, weights, bias, group=groups, **window), backends)


def pool_input(draw, dilated=True):
    window, extents = draw.window(draw.choice(1, 2, 2, 3), dilated=dilated)
    window["ceil_mode"] = "pads" in window and draw.int(0, 1)
    return Fed(draw.floats(draw.int(1, 2), draw.choice(1, 3, 19), *extents)), window


@sweep(24)
def test_max_pool(draw, backends):
    x, window = pool_input(draw, dilated=False)
    more = draw.choice({}, {"outputs": 2, "storage_order": draw.int(0, 1)})
    assert_agrees(single_node("MaxPool", x, **window, **more), backends)


@sweep(8)
def test_dilated_max_pool_of_bytes(draw, backends):
    x = Fed(draw.integers(draw.choice(np.int8, np.uint8), 1, 5, 11, 12))
    window = {name: draw.ints(2, 1, 3) for name in ("kernel_shape", "strides", "dilations")}
    assert_agrees(single_node("MaxPool", x, ceil_mode=draw.int(0, 1), **window), backends)


@sweep(24)
def test_average_pool(draw, backends):
    counted = draw.int(0, 1)
    x, window = pool_input(draw, dilated=not counted)
    assert_agrees(single_node("AveragePool", x, count_include_pad=counted, **window), backends)


def test_average_pool_refuses_where_the_standard_and_the_peer_disagree():
    window = {"kernel_shape": [2], "dilations": [2], "strides": [2], "ceil_mode": 1}
    x = Fed(np.ones((1, 1, 6), np.float32))
    with pytest.raises(UnsupportedError, match="divide by different counts"):
        run(*single_node("AveragePool", x, count_include_pad=1, **window))


@sweep(10)
def test_lp_pool(draw, backends):
    x, window = pool_input(draw)
    assert_agrees(single_node("LpPool", x, p=draw.int(1, 3), **window), backends)


@sweep(60, 1)
def test_resize(draw, backends):
    x = Fed(draw.floats(1, 3, *draw.ints(2, 2, 12)))
    mode = draw.choice("nearest", "linear", "cubic")
    transformation = draw.choice(
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
    )
    scales = np.float32([1, 1, *(draw.choice(0.5, 0.7, 1, 1.5, 2, 3) for _ in range(2))])
    target = draw.choice([scales], [None, np.int64([1, 3, *draw.ints(2, 2, 20)])])
    case = single_node(
        "Resize",
        x,
        None,
        *target,
        mode=mode,
        coordinate_transformation_mode=transformation,
        nearest_mode=draw.choice("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        exclude_outside=mode == "cubic" and draw.int(0, 1),
        antialias=mode != "nearest" and transformation == "half_pixel" and draw.int(0, 1),
    )
    assert_agrees(case, backends)


@sweep(12)
def test_resize_of_opset_10(draw, backends):
    x = Fed(draw.floats(1, 2, *draw.ints(2, 4, 12)))
    scales = np.float32([1, 1, *(draw.choice(0.4, 0.75, 1, 1.5, 2) for _ in range(2))])
    mode = draw.choice("nearest", "linear")
    assert_agrees(single_node("Resize", x, scales, mode=mode, opset=10), backends)


@sweep(6)
def test_resize_of_bytes(draw, backends):
    x, sizes = Fed(draw.integers(np.uint8, 1, 2, 5, 7)), np.int64([1, 2, *draw.ints(2, 2, 15)])
    case = single_node("Resize", x, None, None, sizes, mode=draw.choice("nearest", "linear"))
    assert_agrees(case, backends, steps=1)


@sweep(30, 1)
def test_grid_sample(draw, backends):
    ndim = draw.choice(2, 2, 3)
    case = single_node(
        "GridSample",
        Fed(draw.floats(2, 3, *draw.ints(ndim, 2, 6))),
        Fed(draw.between(-1.6, 1.6, 2, *draw.ints(ndim, 2, 5), ndim)),
        mode=draw.choice("nearest", "linear", "cubic" if ndim == 2 else "linear"),
        padding_mode=draw.choice("zeros", "border", "reflection"),
        align_corners=draw.int(0, 1),
        opset=20,
    )
    assert_agrees(case, backends)


@sweep(16)
def test_roi_align(draw, backends):
    corners = draw.between(-3, 14, 4, 2)
    case = single_node(
        "RoiAlign",
        Fed(draw.floats(2, 3, 9, 11)),
        Fed(np.hstack([corners, corners + draw.between(0.1, 12, 4, 2)])),
        Fed(np.int64(draw.ints(4, 0, 1))),
        mode=draw.choice("avg", "max"),
        output_height=draw.int(1, 3),
        output_width=draw.int(1, 3),
        sampling_ratio=draw.int(0, 2),
        spatial_scale=draw.choice(0.5, 1.0),
        opset=draw.choice(10, 16),
    )
    assert_agrees(case, backends)


@sweep(8)
def test_deform_conv(draw, backends):
    window, extents = draw.window(2, auto_pad=False)
    groups, offset_groups = draw.ints(2, 1, 2)
    x, weights = (
        Fed(draw.floats(2, 4, *extents)),
        draw.floats(6, 4 // groups, *window["kernel_shape"]),
    )
    (plain,) = run_onnxruntime(*single_node("Conv", x, weights, group=groups, **window))
    taps = offset_groups * weights[0, 0].size
    offsets, mask = (Fed(draw.floats(2, n * taps, *plain.shape[2:])) for n in (2, 1))
    inputs = x, weights, offsets, draw.floats(6), mask
    case = single_node("DeformConv", *inputs, group=groups, offset_group=offset_groups, **window)
    assert_agrees(case, backends)


@sweep(12)
def test_max_roi_pool(draw, backends):
    corners = np.float32(draw.ints(10, -6, 26)).reshape(5, 2) / 2
    images = np.float32(draw.ints(5, 0, 1))[:, None]
    regions = np.hstack([images, corners, corners + draw.between(-1, 12, 5, 2)])
    inputs = Fed(draw.floats(2, 3, 9, 11)), Fed(regions)
    attributes = {"pooled_shape": draw.ints(2, 1, 4), "spatial_scale": draw.choice(0.5, 1.0)}
    assert_agrees(single_node("MaxRoiPool", *inputs, opset=11, **attributes), backends)
