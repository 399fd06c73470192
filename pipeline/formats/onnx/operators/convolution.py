"""Convolutions. ONNX puts channels first; a pass cancels the transposes between neighbours."""

from pipeline.formats.onnx.operators.common import Ints, channels_first, channels_last, in_float32
from pipeline.formats.onnx.operators.windows import AutoPad, pad_pairs, placement
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from pipeline.graph.ops.spatial import window
from workloads.layers.base import require
from workloads.nodes import Tensor


def require_kernel(weights: Tensor, kernel_shape: Ints) -> None:
    fits = kernel_shape in ((), weights.shape[2:])
    require(fits, f"kernel_shape is {kernel_shape}, but the weights are {weights.shape}")


@operator("Conv")
@in_float32
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    require_kernel(weights, kernel_shape)
    placed = placement(x.ndim - 2, auto_pad, pads, strides, dilations)
    y = ops.conv(channels_last(x), channels_last(weights), bias, groups=group, **placed)
    return channels_first(y)


@operator("ConvTranspose")
@in_float32
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    require_kernel(weights, kernel_shape)
    x, ndim = channels_last(x), x.ndim - 2
    channels, per_group, *size = weights.shape
    require(
        group > 0 and channels % group == 0, f"{group} groups do not divide {channels} channels"
    )
    grouped = ops.reshape(weights, (group, channels // group, per_group, *size))
    filters = ops.reshape(ops.moveaxis(grouped, 1, -1), (group * per_group, *size, -1))

    full = window(x, size, strides or 1, dilations or 1, 0)
    padding = []
    for axis, (before, after) in enumerate(pad_pairs(pads, ndim)):
        extent, stride = x.shape[1 + axis], full.strides[axis]
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - ndim] if output_shape else extent * stride
            total = (extent - 1) * stride + full.reach[axis] + extra - wanted
            total = total if output_shape else max(total, 0)
            before = max(total + (auto_pad != "SAME_UPPER"), 0) // 2
            after = total - before
        padding.append((before, after - extra))
    y = ops.conv_transpose(
        x,
        filters,
        bias,
        stride=full.strides,
        padding=padding,
        dilation=full.dilations,
        groups=group,
    )
    return channels_first(y)
