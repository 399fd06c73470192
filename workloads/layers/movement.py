"""Layers that move elements and compute nothing."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from memory import InvalidArgumentError, Shape, TensorInfo
from memory.frozen import frozen
from memory.tensor_info import dense_strides
from workloads.layers.base import (
    Layer,
    expect,
    listing,
    require,
    require_axis,
    require_one_type,
    with_extent,
)
from workloads.layers.elementwise import broadcast_shape


class View(NamedTuple):
    """Elements of a dense tensor, picked by strides. All counts are in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in steps)


class Strided(Layer):
    """A layer whose output is a strided view of its one input."""

    @abstractmethod
    def view(self, shape: Shape) -> View:
        """The output as a view of a dense input of this shape."""

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        (x,) = expect(inputs, 1)
        return [TensorInfo(self.view(x.shape).shape, x.dtype)]

    def output_offset(self, inputs: Sequence[TensorInfo]) -> int | None:
        view = self.view(inputs[0].shape)
        return view.offset * inputs[0].dtype.itemsize if view.is_dense else None


@frozen
class Copy(Strided):
    """The same elements in memory of their own."""

    def view(self, shape: Shape) -> View:
        return View(shape, dense_strides(shape))

    def output_offset(self, inputs: Sequence[TensorInfo]) -> None:
        return None


@frozen
class Reshape(Strided):
    shape: Shape

    def view(self, shape: Shape) -> View:
        fits = math.prod(shape) == math.prod(self.shape) and min(self.shape, default=0) >= 0
        require(fits, f"cannot reshape {shape} to {self.shape}")
        return View(self.shape, dense_strides(self.shape))


@frozen
class Transpose(Strided):
    """Output axis i is input axis `axes[i]`."""

    axes: tuple[int, ...]

    def view(self, shape: Shape) -> View:
        if sorted(self.axes) != list(range(len(shape))):
            raise InvalidArgumentError(f"{self.axes} is not an order of the axes of {shape}")
        strides = dense_strides(shape)
        return View(tuple([shape[a] for a in self.axes]), tuple([strides[a] for a in self.axes]))


@frozen
class Slice(Strided):
    """The indices to keep on each axis."""

    ranges: tuple[range, ...]

    def view(self, shape: Shape) -> View:
        require(len(self.ranges) == len(shape), f"expected a range for each axis of {shape}")
        for kept, extent in zip(self.ranges, shape, strict=True):
            inside = not kept or (0 <= kept[0] < extent and 0 <= kept[-1] < extent)
            require(inside, f"{kept} reaches outside {shape}")
        axes = list(zip(self.ranges, dense_strides(shape), strict=True))
        return View(
            tuple(map(len, self.ranges)),
            tuple(stride * (kept.step if len(kept) > 1 else 1) for kept, stride in axes),
            sum(kept.start * stride for kept, stride in axes),
        )


@frozen
class Broadcast(Strided):
    shape: Shape

    def view(self, shape: Shape) -> View:
        require(min(self.shape, default=0) >= 0, f"cannot broadcast to {self.shape}")
        fits = broadcast_shape([shape, self.shape]) == self.shape
        require(fits, f"cannot broadcast {shape} to {self.shape}")
        return View(self.shape, broadcast_strides(shape, len(self.shape)))


@frozen
class Concat(Layer):
    axis: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require(inputs, "expected at least one input")
        require_one_type(inputs)
        for info in inputs:
            require_axis(self.axis, info)
        if len({with_extent(info, self.axis) for info in inputs}) > 1:
            raise InvalidArgumentError(f"cannot join {listing(inputs)} on axis {self.axis}")
        return [with_extent(inputs[0], self.axis, sum(info.shape[self.axis] for info in inputs))]

    def input_offsets(self, inputs: Sequence[TensorInfo]) -> Sequence[int] | None:
        if math.prod(inputs[0].shape[: self.axis]) != 1:
            return None
        return list(itertools.accumulate((info.nbytes for info in inputs[:-1]), initial=0))


@frozen
class Pad(Layer):
    """Surrounds input 0 with the scalar input 1, by (before, after) elements on each axis."""

    padding: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        require(all(min(pair) >= 0 for pair in self.padding), f"negative padding {self.padding}")

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        x, value = expect(inputs, 2)
        require_one_type(inputs)
        require(value.shape == (), f"expected a scalar to pad with, got {value}")
        require(len(self.padding) == x.ndim, f"expected padding for each axis of {x}")
        shape = (extent + sum(pair) for extent, pair in zip(x.shape, self.padding, strict=True))
        return [TensorInfo(shape, x.dtype)]


@frozen
class Gather(Layer):
    """`np.take` along an axis. Negative indices count from the end; others outside it fail."""

    axis: int

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        x, indices = expect(inputs, 2)
        require_axis(self.axis, x)
        require(indices.dtype.kind in "iu", f"expected integer indices, got {indices}")
        return [with_extent(x, self.axis, *indices.shape)]


def broadcast_strides(shape: Shape, ndim: int) -> Shape:
    """Strides that repeat a dense tensor of `shape` over a larger one of rank `ndim`."""
    own = zip(shape, dense_strides(shape), strict=True)
    return (0,) * (ndim - len(shape)) + tuple(0 if extent == 1 else step for extent, step in own)
