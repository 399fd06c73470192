"""Pooling."""

from pipeline.formats.onnx.operators.common import Ints, channels_first, channels_last, in_float32
from pipeline.formats.onnx.operators.windows import AutoPad, placement
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.nodes import Tensor


@operator("MaxPool")
@in_float32
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
) -> Tensor:
    placed = placement(x.ndim - 2, auto_pad, pads, strides, dilations)
    return channels_first(
        ops.max_pool(channels_last(x), kernel_shape, ceil_mode=ceil_mode, **placed)
    )


@operator("AveragePool")
@in_float32
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    placed = placement(x.ndim - 2, auto_pad, pads, strides, dilations)
    y = ops.average_pool(
        channels_last(x),
        kernel_shape,
        ceil_mode=ceil_mode,
        count_padding=count_include_pad,
        **placed,
    )
    return channels_first(y)


@operator("GlobalAveragePool")
@in_float32
def global_average_pool(x: Tensor) -> Tensor:
    return channels_first(ops.mean(channels_last(x), range(1, x.ndim - 1), keepdims=True))


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return channels_first(ops.reduce("max", channels_last(x), range(1, x.ndim - 1), keepdims=True))
