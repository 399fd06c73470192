"""Arithmetic, reductions, movement and selection, against ONNX Runtime."""

import functools

import numpy as np
import pytest

from tests.support.onnx_models import DEFAULT, Fed, assert_agrees, single_node, sweep


def some_tensor(draw, fewest_axes=1):
    return draw.floats(*draw.ints(draw.int(fewest_axes, 4), 1, 6))


def some_axes(draw, x):
    chosen = draw.rng.permutation(x.ndim)[: draw.int(1, x.ndim)]
    return [int(axis) - draw.choice(0, x.ndim) for axis in chosen]


@sweep(16)
def test_broadcasting(draw, backends):
    a = some_tensor(draw)
    b = draw.floats(*(draw.choice(1, n) for n in a.shape[draw.int(0, a.ndim) :]))
    kind = draw.choice("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu", "Less", "Mean")
    assert_agrees(single_node(kind, Fed(a), draw.choice(b, Fed(b)), opset=16), backends)


@sweep(24, 1)
def test_reductions(draw, backends):
    x, keepdims = some_tensor(draw), draw.int(0, 1)
    kind = "Reduce" + draw.choice("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp")
    axes = some_axes(draw, x)
    assert_agrees(single_node(kind, Fed(x), np.int64(axes), keepdims=keepdims), backends)
    assert_agrees(single_node(kind, Fed(x), axes=axes, keepdims=keepdims, opset=11))


@pytest.mark.parametrize("kind", ["ReduceMax", "ReduceMin"])
@sweep(4)
def test_any_and_all(draw, backends, kind):
    x = some_tensor(draw) > draw.choice(-1, 1)
    assert_agrees(single_node(kind, Fed(x), np.int64(some_axes(draw, x)), opset=20), backends)


@sweep(12, 1)
def test_softmax_family(draw, backends):
    x, kind = some_tensor(draw, 2), draw.choice("Softmax", "LogSoftmax", "Hardmax")
    axis = draw.choice(None, some_axes(draw, x)[0])
    assert_agrees(single_node(kind, Fed(x), axis=axis, opset=draw.choice(11, 13)), backends)


@sweep(10, 1)
def test_gemm(draw, backends):
    (rows, depth, columns), (trans_a, trans_b) = draw.ints(3, 1, 40), draw.ints(2, 0, 1)
    a = draw.floats(*(rows, depth)[:: -1 if trans_a else 1])
    b = draw.floats(*(depth, columns)[:: -1 if trans_b else 1])
    c = draw.floats(*draw.choice((), (columns,), (1, columns), (rows, 1), (rows, columns)))
    scales = {"alpha": draw.choice(1.0, 0.5), "beta": draw.choice(1.0, 0.0, 2.0)}
    inputs = Fed(a), draw.choice(b, Fed(b)), draw.choice(None, c, Fed(c))
    assert_agrees(single_node("Gemm", *inputs, transA=trans_a, transB=trans_b, **scales), backends)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("bmchw,bnmc->bmhwn", [(1, 2, 3, 4, 5), (1, 6, 2, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (2, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("ijk,k->", [(2, 3, 4), (4,)]),
        ("iji->j", [(3, 2, 3)]),
        ("cb", [(2, 3)]),
    ],
)
@sweep(1)
def test_einsum(draw, backends, equation, shapes):
    inputs = [Fed(draw.floats(*shape)) for shape in shapes]
    assert_agrees(single_node("Einsum", *inputs, equation=equation), backends)


@sweep(6)
def test_normalisation(draw, backends):
    x = Fed(draw.floats(2, 6, *draw.ints(draw.int(1, 2), 2, 9)) + 3)
    scale, bias, mean = draw.floats(3, 6)
    axis = draw.int(1, x.array.ndim - 1)
    for case in (
        single_node("BatchNormalization", x, scale, bias, mean, draw.between(0.5, 2, 6)),
        single_node("InstanceNormalization", x, scale, bias),
        single_node(
            "GroupNormalization", x, scale, bias, num_groups=draw.choice(1, 2, 6), opset=21
        ),
        single_node("LayerNormalization", x, *draw.floats(2, *x.array.shape[axis:]), axis=axis),
    ):
        assert_agrees(case, backends)


@sweep(24)
def test_slice(draw, backends):
    x = some_tensor(draw)
    axes = some_axes(draw, x)
    starts, ends = (
        [draw.choice(*draw.ints(4, -7, 7), 2**62, -(2**63)) for _ in axes] for _ in "ab"
    )
    steps = [draw.choice(1, 1, 2, -1, -3) for _ in axes]
    assert_agrees(single_node("Slice", Fed(x), *np.int64([starts, ends, axes, steps])), backends)


@sweep(12)
def test_pad(draw, backends):
    x = draw.floats(*draw.ints(3, 4, 6))
    axes, mode = some_axes(draw, x), draw.choice("constant", "reflect", "edge", "wrap")
    pads = np.int64(draw.ints(2 * len(axes), -1, 2))
    case = single_node("Pad", Fed(x), pads, draw.floats(), np.int64(axes), mode=mode, opset=19)
    assert_agrees(case, backends)


@sweep(8)
def test_unique(draw, backends):
    x = Fed(np.float32(draw.ints(24, 0, 2)).reshape(draw.choice((12, 2), (2, 12), (2, 6, 2))))
    attributes = {"axis": draw.choice(None, 0, 1), "sorted": draw.int(0, 1)}
    assert_agrees(single_node("Unique", x, outputs=4, **attributes), backends)


@sweep(8, 1)
def test_top_k(draw, backends):
    x = some_tensor(draw)
    axis = some_axes(draw, x)[0]
    k = np.int64([draw.int(1, x.shape[axis])])
    inputs = Fed(x), draw.choice(k, Fed(k))
    assert_agrees(
        single_node("TopK", *inputs, outputs=2, axis=axis, largest=draw.int(0, 1)), backends
    )


@sweep(8, 1)
def test_non_max_suppression(draw, backends):
    boxes, scores = Fed(draw.between(0, 1, 2, 30, 4)), Fed(draw.between(0, 1, 2, 3, 30))
    limits = np.int64([draw.choice(0, 3, 2**40)]), draw.between(0.1, 0.7, 1), draw.between(0, 1, 1)
    case = single_node("NonMaxSuppression", boxes, scores, *limits, center_point_box=draw.int(0, 1))
    assert_agrees(case, backends)


@sweep(6, backends=DEFAULT)
def test_stft(draw, backends):
    size = draw.choice(8, 15, 32)
    inputs = Fed(draw.floats(2, 70, 1)), np.int64(draw.int(1, 9)), draw.floats(size)
    assert_agrees(single_node("STFT", *inputs, onesided=draw.int(0, 1)), backends)


@sweep(2)
def test_operators_that_opset_10_dropped(draw, backends):
    x, border = Fed(draw.floats(2, 3, 8, 9)), draw.ints(4, 0, 3)
    old = functools.partial(single_node, opset=8)
    for case in (
        *(old(k, x, alpha=0.7, beta=1.5) for k in ("Affine", "ScaledTanh", "ParametricSoftplus")),
        old("ImageScaler", x, scale=0.25, bias=[1.0, -2.0, 3.0]),
        old("Crop", x, border=border),
        old("Crop", x, border=border, scale=[4, 2]),
        old("DynamicSlice", x, *np.int64([[1, -5], [6, 99], [2, 3]])),
    ):
        assert_agrees(case, backends)
