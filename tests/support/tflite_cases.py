"""Seeded random tensors for single-operator TFLite models, and the test that each one gets."""

import zlib

import numpy as np
import pytest

from tests.support.tflite_models import Graph, Op, Tensor, assert_runs_as_in_litert, result

FLOAT = ("float32",)
EIGHT_BIT = ("float32", "uint8", "int8")
SIGNED = ("float32", "int8", "int16")
ALL = ("float32", "uint8", "int8", "int16")


class Draw:
    """Random choices, and tensors of one type. Those of 8 and 16 bits are quantised."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)
        self.quantised = self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    def int(self, low, high):
        """Both ends are included."""
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.int(0, 1))

    def choice(self, *options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, rank=None, least=1, most=5):
        return tuple(self.int(least, most) for _ in range(self.int(1, 4) if rank is None else rank))

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def indices(self, shape, extents):
        return Tensor(np.asarray(self.rng.integers(0, extents, shape), np.int32))

    def flags(self, shape):
        return Tensor(np.asarray(self.rng.random(shape) < 0.5))

    def result(self, low=-4.0, high=4.0):
        """An output whose quantisation, if any, roughly spans this range."""
        if not self.quantised:
            return result(self.dtype)
        low, high = (end * self.rng.uniform(0.8, 1.2) for end in (min(low, 0), max(high, 0)))
        if self.dtype == np.int16:
            return result(self.dtype, max(-low, high) / 32767)
        scale = (high - low) / 255
        return result(self.dtype, scale, np.iinfo(self.dtype).min + round(-low / scale))

    def tensor(self, shape, low=-4.0, high=4.0, like=None):
        """An input with values in this range."""
        if self.dtype == bool:
            return self.flags(shape)
        made, values = like or self.result(low, high), self.rng.uniform(low, high, shape)
        if self.quantised:
            limits = np.iinfo(self.dtype)
            values = np.clip(np.rint(values / made.scale) + made.zero_point, limits.min, limits.max)
        return made.like(values)

    def weights(self, shape, axis=0):
        """Constants of about unit size: asymmetric for uint8, and else mostly per channel."""
        if self.dtype.kind != "i":
            return self.tensor(shape, -1, 1).fixed()
        scales = self.rng.uniform(0.5, 1, shape[axis] if self.int(0, 3) else 1) / 127
        return Tensor(self.rng.integers(-127, 128, shape, np.int8), scales, 0, axis, True)

    def bias(self, count, x, weights):
        values = self.rng.uniform(-1, 1, count)
        if not self.quantised:
            return values.astype(np.float32)
        scale = x.scale * weights.scale
        wide = np.int64 if self.dtype == np.int16 else np.int32
        return Tensor((values / scale).astype(wide), scale, is_constant=True)


def with_narrow_weights(draw, op, channel_axis=0):
    """A float operator, with its weights (input 1) in float16 or in dynamic-range int8."""
    shape = op.inputs[1].shape
    if draw.flag():
        narrow, op.inputs[1] = Draw("float16", draw.rng).weights(shape), result(shape=shape)
        return Graph(Op("DEQUANTIZE", [narrow], op.inputs[1]), op)
    op.inputs[1] = Draw("int8", draw.rng).weights(shape, channel_axis)
    if op.kind == "DEPTHWISE_CONV_2D":  # LiteRT insists on a scale for each channel
        op.inputs[1].scale = np.broadcast_to(op.inputs[1].scale, shape[channel_axis])
    # LiteRT rounds the input to 8 bits too, which loses nothing of zeros and ones.
    (x,) = Graph(op).inputs
    x.array = (x.array > 0).astype(np.float32)
    return op


class Cases:
    """Functions from a `Draw` to an operator. Each is tried for every kind and type it lists."""

    def __init__(self):
        self.listed = []

    def __call__(self, kinds, dtypes=FLOAT, **keywords):
        def register(function):
            self.listed += [(function, k, t, keywords) for k in kinds.split() for t in dtypes]
            return function

        return register

    def test(self, quick=""):
        """A draw on `cpu` compiles, so all are slow but one for each `quick` KIND-type."""
        assert set(quick.split()) <= {f"{kind}-{dtype}" for _, kind, dtype, _ in self.listed}

        def trials(kind, dtype):
            yield "reference", range(4), ()
            yield "reference", range(4, 12), pytest.mark.slow
            if f"{kind}-{dtype}" in quick.split():
                yield "cpu", range(2, 3), ()
            yield "cpu", range(2), pytest.mark.slow

        parameters = [
            pytest.param(
                *(function, kind, dtype, keywords, backend, seeds),
                id=f"{function.__name__}-{kind}-{dtype}-{backend}-{seeds.start}",
                marks=marks,
            )
            for function, kind, dtype, keywords in self.listed
            for backend, seeds, marks in trials(kind, dtype)
        ]

        @pytest.mark.parametrize(
            ("function", "kind", "dtype", "keywords", "backend", "seeds"), parameters
        )
        def test(function, kind, dtype, keywords, backend, seeds):
            for seed in seeds:
                made = function(Draw(dtype, [seed, zlib.crc32(kind.encode())]), kind)
                graph = made if isinstance(made, Graph) else Graph(made)
                assert_runs_as_in_litert(graph, backend=backend, **keywords)

        return test
