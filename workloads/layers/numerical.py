"""Rare layers that no others can express."""

from collections.abc import Sequence

from memory import TensorInfo, is_float
from memory.dtypes import DataType
from memory.frozen import frozen
from workloads.layers.base import Layer, expect, require


@frozen
class Determinant(Layer):
    """Of each square matrix in [..., n, n]."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = expect(inputs, 1)
        fits = is_float(x.dtype) and x.ndim >= 2 and x.shape[-1] == x.shape[-2]
        require(fits, f"expected square matrices of floats, got {x}")
        return [TensorInfo(x.shape[:-2], x.dtype)]


@frozen
class Fourier(Layer):
    """The discrete Fourier transform of [..., n, 2], whose last axis is (real, imaginary)."""

    inverse: bool = False

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = expect(inputs, 1)
        fits = is_float(x.dtype) and x.ndim >= 2 and x.shape[-1] == 2
        require(fits, f"expected floats of [..., n, 2], got {x}")
        return [x]


@frozen
class Reinterpret(Layer):
    """The same bits, read as another type of the same size."""

    dtype: DataType

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = expect(inputs, 1)
        require(x.dtype.itemsize == self.dtype.itemsize, f"cannot read {x} as {self.dtype}")
        return [TensorInfo(x.shape, self.dtype)]

    def output_offset(self, inputs: Sequence[TensorInfo]) -> int:
        return 0
