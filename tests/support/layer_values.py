"""What each call in docs/layers.md should give, from textbook definitions, with channels last."""

import math
from types import SimpleNamespace

import numpy as np

_random = np.random.default_rng(5)


def _normal(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def _integers(dtype, *shape, within=None):
    low, high = (-within, within) if within else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return _random.integers(low, high, shape, dtype)


INPUTS = {
    **{name: _normal(3, 4) for name in ("a", "b", "c", "hidden", "cell")},
    "x": _normal(2, 4, 6, 4),
    "volume": _normal(1, 4, 4, 4, 2),
    "steps": _normal(3, 2, 4),
    "halves": _normal(3, 4).astype(np.float16),
    "counts": np.int32([-7, -3, 4, 8]),
    "indices": np.int32([[2, 0], [1, 3]]),
    "flag": np.array(True),
    **{name: _integers(np.int8, 3, 4) for name in ("codes", "hidden8")},
    **{name: _integers(np.uint8, 3, 4) for name in ("codes_u8", "hidden_u8")},
    "cell16": _integers(np.int16, 3, 4, within=3000),
    "encodings": np.float32([[[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 5 * math.log(2), 0]]]),
    "scores": np.float32([[[1, 0.9, 0.1], [1, 0.2, 0.8], [1, 0.1, 0.5]]]),
}
CONSTANTS = {
    "filters": _normal(5, 3, 3, 4),
    "depthwise": _normal(8, 2, 2, 1),
    "filters3d": _normal(3, 2, 3, 2, 2),
    "bias": _normal(5),
    "dense": _normal(5, 4),
    **{name: _normal(4) for name in ("gamma", "beta", "mean")},
    "variance": abs(_normal(4)),
    **{name: _normal(16, 4) for name in ("w", "r")},
    **{name: _normal(16) for name in ("bias16", "peep", "gains")},
    "projection": _normal(4, 4),
    **{name: _integers(np.int8, 16, 4) for name in ("w8", "r8")},
    **{name: _integers(np.uint8, 16, 4) for name in ("w_u8", "r_u8")},
    "bias32": _integers(np.int32, 16, within=9000),
    "anchors": np.float32([[0.5, 0.5, 1, 1], [0.5, 0.5, 1, 1], [5, 5, 1, 1]]),
}
WITH_CHANNELS = ("x", "volume", "filters", "depthwise", "filters3d")

v = SimpleNamespace(**{name: x.astype(np.float64) for name, x in (INPUTS | CONSTANTS).items()})
a, b, x = v.a, v.b, v.x


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _slide(image, size, combine, step=1, padding=(0, 0), gap=1):
    """`combine` of each window [*size, channels], in which padding is NaN."""
    padded = np.pad(image, [(0, 0), *[padding] * len(size), (0, 0)], constant_values=np.nan)
    reach = (np.array(size) - 1) * gap + 1
    shape = (len(image), *((padded.shape[1:-1] - reach) // step + 1))

    def seen(n, *at):
        return padded[n, *(slice(i * step, i * step + r, gap) for i, r in zip(at, reach))]  # noqa: B905

    return np.reshape([combine(seen(*place)) for place in np.ndindex(shape)], (*shape, -1))


def _dot(filters):
    return lambda window: [np.nansum(window * each) for each in filters]


def _pool(function):
    return lambda window: function(window.reshape(-1, window.shape[-1]), axis=0)


def _transposed_convolution():
    full = np.zeros((2, 9, 13, 5))
    for n, i, j in np.ndindex(2, 4, 6):
        full[n, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += np.moveaxis(v.filters @ x[n, i, j], 0, -1)
    return full[:, 1:-1, 1:-1] + v.bias


def _stretched(image, axis, size):
    old = np.arange(image.shape[axis])
    places = np.linspace(0, old[-1], size)
    return np.apply_along_axis(lambda line: np.interp(places, old, line), axis, image)


def _indexed(shape, element):
    return np.reshape([element(*index) for index in np.ndindex(shape)], shape)


def _standard(z, axes, epsilon):
    return (z - z.mean(axes, keepdims=True)) / np.sqrt(z.var(axes, keepdims=True) + epsilon)


def _lstm(sums, cell):
    i, f, g, o = np.split(sums, 4, -1)
    cell = _sigmoid(f) * cell + _sigmoid(i) * np.tanh(g)
    return _sigmoid(o) * np.tanh(cell), cell


def _lstm_with_everything():
    sums = np.split(a @ v.w.T + v.hidden @ v.r.T, 4, -1)
    peep, gains, bias = (each.reshape(4, 4) for each in (v.peep, v.gains, v.bias16))

    def gate(k, cell):
        return _standard(sums[k] + peep[k] * cell, -1, 1e-8) * gains[k] + bias[k]

    forget = _sigmoid(gate(1, v.cell))
    cell = (forget * v.cell + (1 - forget) * np.tanh(gate(2, 0))).clip(-0.8, 0.8)
    return ((_sigmoid(gate(3, cell)) * np.tanh(cell)) @ v.projection.T).clip(-0.3, 0.3), cell


def _sequence():
    hidden, cell, outputs = v.hidden, v.cell, []
    for time in range(2):
        hidden, cell = _lstm(v.steps[:, time] @ v.w.T + hidden @ v.r.T + v.bias16, cell)
        outputs.append(hidden)
    return np.stack(outputs, 1), hidden, cell


class WithinOneStep(tuple):
    """Real values on the scale of integer results, which are rounded on the way."""


def _integer_lstm(sums, dtype, zero_point):
    hidden, cell = _lstm(sums, v.cell16 / 2048)
    return WithinOneStep([(hidden * 128 + zero_point, dtype), (cell * 2048, np.int16)])


def _detections(*found):
    boxes = np.array([[0, 0, 1, 1], [0.1, 0, 1.1, 1], [4, 4.5, 6, 5.5]])
    rows = [(*boxes[box], kind, score) for box, kind, score in found]
    table = np.array([rows + [(0,) * 6] * (3 - len(rows))])
    return table[..., :4], table[..., 4], table[..., 5], np.array([len(rows)], float)


_added = a.copy()
_added[[2, 1], [0, 3]] += [10, 20]
_wider = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
_near = _indexed(x.shape, lambda n, i, j, k: (x[n, i, j, max(k - 1, 0) : k + 2] ** 2).sum())
_q_sums = ((v.codes - 3) @ v.w8.T + v.bias32) * 0.02 * 0.004 + v.hidden8 @ v.r8.T * 0.003 / 128
_u_sums = (v.codes_u8 - 128) @ (v.w_u8 - 120).T + (v.hidden_u8 - 128) @ (v.r_u8 - 120).T + v.bias32

# In the page's order, for each row of a name. Floats stand for float32.
EXPECTED = {
    "Activation": [
        a.clip(0),
        a.clip(-0.5, 1),
        2 * a + 1,
        2 * np.tanh(a / 2),
        _sigmoid(a),
        np.log(1 + np.exp(a)),
        np.maximum(a, a / 10),
        np.where(a > 0, a, (np.exp(a) - 1) / 2),
        a * (a + 3).clip(0, 6) / 6,
        a * (1 + np.vectorize(math.erf)(a / 2**0.5)) / 2,
        abs(a),
    ],
    "Prelu": [a.clip(0) + b * a.clip(None, 0)],
    "Addition": [a + b],
    "Subtraction": [a - b],
    "Multiplication": [a * b],
    "Division": [a / b, np.int32([-2, -1, 1, 2])],
    "ElementwiseBinary": [np.int32([-3, -1, 1, 2]), (a - b) ** 2, abs(a) ** b],
    "Maximum": [np.where(a > b, a, b)],
    "Minimum": [np.where(a > b, b, a)],
    "ElementwiseUnary": [
        *(abs(a), abs(a) ** -0.5, np.exp(-a), np.log(abs(a)), np.sin(a), np.ceil(a), a <= b)
    ],
    "Floor": [a // 1],
    "Comparison": [np.bool_([0, 0, 1, 0]), np.bool_([1, 1, 0, 1]), a > b],
    "LogicalBinary": [(a >= 0) & (b <= 0), (a < 0) | (b < 0)],
    "Convolution2d": [_slide(x, (3, 3), _dot(v.filters), 2, (1, 1)) + v.bias],
    "DepthwiseConvolution2d": [
        _slide(
            x,
            (2, 2),
            lambda w: np.einsum("ijf,fij->f", w.repeat(2, -1), v.depthwise[..., 0]),
            gap=2,
        )
    ],
    "Convolution3d": [_slide(v.volume, (2, 3, 2), _dot(v.filters3d))],
    "TransposeConvolution2d": [_transposed_convolution()],
    "Pooling2d": [
        _slide(x, (3, 3), _pool(np.nanmax), 2, (0, 1)),
        _slide(x, (2, 2), _pool(np.nanmean), 2, (1, 1)),
        _slide(x, (2, 2), _pool(np.nansum), 2, (1, 1)) / 4,
        _slide(x, (2, 2), _pool(np.linalg.norm), 2) / 2,
    ],
    "Pooling3d": [_slide(v.volume, (2, 2, 2), _pool(each), 2) for each in (np.max, np.mean)],
    "FullyConnected": [a @ v.dense.T + v.bias],
    "BatchMatMul": [np.einsum("nhik,nhjk->nhij", x, x)],
    "Resize": [_stretched(_stretched(x, 1, 7), 2, 11), x.repeat(2, 1)[:, :, ::2]],
    "BatchNormalization": [v.gamma * (x - v.mean) / np.sqrt(v.variance + 1e-4) + v.beta],
    "InstanceNormalization": [2 * _standard(x, (1, 2), 1e-5) + 0.5],
    "L2Normalization": [x / np.linalg.norm(x, axis=-1, keepdims=True)],
    "Normalization": [
        x * (2 + _near / 2) ** -0.75,
        x / np.sqrt(1 + _slide(x**2, (3, 3), _pool(np.nansum), 1, (1, 1))),
    ],
    "Softmax": [np.exp(2 * a) / np.exp(2 * a).sum(1, keepdims=True)],
    "LogSoftmax": [a - np.log(np.exp(a).sum(0))],
    "Mean": [a.sum(1, keepdims=True) / 4],
    "Reduce": [a[0] * a[1] * a[2]],
    "ArgMinMax": [a.argmin(1)],
    "Reshape": [a.reshape(2, 6)],
    "Transpose": [np.einsum("nhwc->nchw", x)],
    "Permute": [np.einsum("nhwc->nchw", x)],
    "Concat": [np.hstack([a, b])],
    "Splitter": [(a[:, :1], a[:, 1:])],
    "Stack": [np.stack([a, b], 1)],
    "Slice": [a[1:3]],
    "StridedSlice": [a[:, [3, 1]]],
    "ReverseV2": [a[::-1, ::-1]],
    "Tile": [np.tile(a, (2, 3))],
    "BroadcastTo": [np.array([a, a])],
    "Pad": [np.pad(a, [(1, 0), (0, 2)], constant_values=7), a[[1, 0, 1, 2]][:, [0, 1, 2, 3, 2, 1]]],
    "Gather": [a[:, INPUTS["indices"]]],
    "GatherNd": [np.array([a[2, 0], a[1, 3]])],
    "ScatterNd": [_added],
    "SpaceToDepth": [
        _indexed((2, 2, 3, 16), lambda n, i, j, k: x[n, 2 * i + k // 8, 2 * j + k // 4 % 2, k % 4])
    ],
    "DepthToSpace": [
        _indexed((2, 8, 12, 1), lambda n, i, j, k: x[n, i // 2, j // 2, i % 2 * 2 + j % 2])
    ],
    "SpaceToBatchNd": [np.concatenate([_wider[:, i::2, j::2] for i, j in np.ndindex(2, 2)])],
    "BatchToSpaceNd": [_indexed((1, 8, 6, 4), lambda n, i, j, k: x[i % 2, i // 2, j, k])[:, 1:]],
    "ChannelShuffle": [x[..., [0, 2, 1, 3]]],
    "Constant": [np.int32([1, 2])],
    "Fill": [np.full((3, 4), 1.5)],
    "Shape": [np.int32([3, 4])],
    "Rank": [np.int32(2)],
    "Cast": [np.trunc(a * 5).astype(np.int32)],
    "ConvertFp32ToFp16": [a.astype(np.float16)],
    "ConvertFp16ToFp32": [v.halves],
    "Quantize": [
        (np.rint(a * 100) + 128).clip(0, 255).astype(np.uint8),
        np.rint(a * [[10], [100], [1000]]).astype(np.int16),
    ],
    "Dequantize": [(v.codes - [[0], [1], [-1]]) * [[0.5], [0.25], [2]]],
    "FakeQuantization": [a.clip(-1, 1.55).round(2), np.rint(a * 255 / 12) + 127],
    "Lstm": [_lstm(a @ v.w.T + v.hidden @ v.r.T + v.bias16, v.cell), _lstm_with_everything()],
    "UnidirectionalSequenceLstm": [_sequence()],
    "QLstm": [_integer_lstm(_q_sums, np.int8, 0)],
    "QuantizedLstm": [_integer_lstm(_u_sums * 0.004 / 128, np.uint8, 128)],
    "Switch": [2 * a],
    "DetectionPostProcess": [
        _detections((0, 0, 0.9), (2, 1, 0.5)),
        _detections((0, 0, 0.9), (1, 1, 0.8), (2, 1, 0.5)),
    ],
    "Input": [a],
    "MemCopy": [a],
    "MemImport": [a.ravel()],
    "Map": [a[::-1]],
    "Debug": [a + 1],
    "Fused": [(a + b) * v.c + a],
    "PreCompiled": [-a],
}
