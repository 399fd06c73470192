"""Float operators between DequantizeLinear and QuantizeLinear, against ONNX Runtime.

The peer computes these in floats, so the weights use their whole range with either sign of input.
"""

import numpy as np
import pytest

from tests.support.onnx_models import Fed, assert_agrees, between_qdq_pairs, single_node, sweep


def stored(draw, dtype, *shape):
    """Integers that stand for values of about 1."""
    scale = draw.between(2, 8) / 2 ** (8 * np.dtype(dtype).itemsize)
    return draw.integers(dtype, *shape), scale, draw.integers(dtype), 0


def check(draw, backends, kind, inputs, *others, spread=1.0, **attributes):
    """Each of `inputs` is a stored tensor, and whether it is constant. `others` follow them."""
    reals = [np.float32(0) if is_constant else Fed(np.float32(0)) for _, is_constant in inputs]
    case = single_node(kind, *reals, *others, opset=21, **attributes)
    quantised = [parts for parts, _ in inputs]
    _, scale, zero_point, _ = stored(draw, quantised[0][0].dtype)
    output = np.float32(scale * spread), zero_point
    assert_agrees(between_qdq_pairs(case, dict(enumerate(quantised)), output), backends, steps=1)


def weighted(draw, x_shape, shape, axis, channels):
    """An input with weights, whose scales may lie along `axis`, and a bias on their product's."""
    x = stored(draw, draw.choice(np.uint8, np.int8), *x_shape)
    dtype, count = draw.choice(np.int8, np.int8, np.uint8), draw.choice((), (channels,))
    scale = draw.between(0.005, 0.02, *count)
    zero_point = draw.integers(dtype, *count) if dtype == np.uint8 else np.zeros(count, dtype)
    weights = draw.integers(dtype, *shape), scale, zero_point, axis
    bias = np.int32(draw.ints(channels, -5000, 5000)), x[1] * scale, np.zeros(count, np.int32), 0
    return [(x, False), (weights, True), (bias, True)]


@sweep(30, 2)
def test_conv(draw, backends):
    window, extents = draw.window(draw.choice(1, 2, 2, 2))
    groups, depth, filters = draw.choice((1, 3, 8), (1, 16, 19), (2, 5, 3), (18, 1, 1), (3, 1, 2))
    shape = (groups * filters, depth, *window["kernel_shape"])
    inputs = weighted(draw, (draw.int(1, 2), groups * depth, *extents), shape, 0, shape[0])
    spread = np.sqrt(np.prod(shape[1:]))
    check(draw, backends, "Conv", inputs[: draw.int(2, 3)], spread=spread, group=groups, **window)


@sweep(12)
def test_conv_transpose(draw, backends):
    (window, extents), (depth, filters) = draw.window(2, auto_pad=False), draw.ints(2, 1, 9)
    x_shape = (1, depth, *(extent + 3 for extent in extents))
    inputs = weighted(draw, x_shape, (depth, filters, *window["kernel_shape"]), 1, filters)
    check(draw, backends, "ConvTranspose", inputs, spread=depth, **window)


@sweep(12)
def test_gemm_and_matmul(draw, backends):
    rows, depth, columns = draw.ints(3, 1, 40)
    inputs = weighted(draw, (rows, depth), (columns, depth), 0, columns)
    check(draw, backends, "Gemm", inputs, spread=np.sqrt(depth), transB=1)
    inputs = weighted(draw, (2, rows, depth), (depth, columns), 1, columns)
    check(draw, backends, "MatMul", inputs[:2], spread=np.sqrt(depth))


@pytest.mark.parametrize(
    ("kind", "attributes"), [("Add", {}), ("Mul", {}), ("MatMul", {}), ("Concat", {"axis": 1})]
)
@sweep(6)
def test_two_inputs_on_different_scales(draw, backends, kind, attributes):
    dtype, side = draw.choice(np.uint8, np.int8, np.int16), draw.int(1, 20)
    inputs = [(stored(draw, dtype, 2, 3, side, side), False) for _ in range(2)]
    check(draw, backends, kind, inputs, spread=2, **attributes)


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@sweep(8)
def test_pooling(draw, backends, kind):
    window, extents = draw.window(2, dilated=False)
    x = stored(draw, draw.choice(np.uint8, np.int8), 1, draw.choice(3, 19), *extents)
    check(draw, backends, kind, [(x, False)], **window)


@pytest.mark.parametrize("kind", ["Sigmoid", "HardSwish", "Relu", "Softmax", "GlobalAveragePool"])
@sweep(4)
def test_one_input(draw, backends, kind):
    x = stored(draw, draw.choice(np.uint8, np.int8, np.int16), *draw.ints(4, 1, 9))
    check(draw, backends, kind, [(x, False)], spread=0.5)


@sweep(6)
def test_resize(draw, backends):
    x, sizes = stored(draw, np.uint8, 1, 3, 5, 7), np.int64([1, 3, *draw.ints(2, 2, 15)])
    mode = draw.choice("nearest", "linear")
    check(draw, backends, "Resize", [(x, False)], None, None, sizes, mode=mode)
