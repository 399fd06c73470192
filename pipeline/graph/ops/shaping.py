"""Reshaping, slicing and joining, with NumPy's conventions."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from memory import InvalidArgumentError
from workloads.layers import Broadcast, Concat, Copy, Gather, Pad, Reshape, Slice, Transpose
from workloads.layers.base import require
from workloads.limits import MOST_NODES, require_table
from workloads.nodes import Operand, Tensor, alike, apply, as_tensor


def axis_index(axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    if not -ndim <= axis < ndim:
        raise InvalidArgumentError(f"axis {axis} is out of range for {ndim} dimensions")
    return int(axis) % ndim


def axis_indices(axes: int | Iterable[int], ndim: int) -> tuple[int, ...]:
    """`axes` counted from the front, in ascending order."""
    given = axes if isinstance(axes, Iterable) else [axes]
    return tuple(sorted({axis_index(axis, ndim) for axis in given}))


def copy(x: Tensor) -> Tensor:
    """The same elements, in memory of their own."""
    return apply(Copy(), x)


def reshape(x: Tensor, shape: Iterable[int]) -> Tensor:
    """One extent may be -1, for whatever is left."""
    extents = [int(extent) for extent in shape]
    if extents.count(-1) == 1 and (known := -math.prod(extents)) > 0 and x.size % known == 0:
        extents[extents.index(-1)] = x.size // known
    return x if tuple(extents) == x.shape else apply(Reshape(tuple(extents)), x)


def squeeze(x: Tensor, axes: int | Iterable[int] | None = None) -> Tensor:
    ones = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = ones if axes is None else axis_indices(axes, x.ndim)
    require(set(dropped) <= set(ones), f"cannot squeeze axes {axes} of {x.shape}")
    return reshape(x, (extent for axis, extent in enumerate(x.shape) if axis not in dropped))


def expand_dims(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    shape = list(x.shape)
    for axis in axis_indices(axes, x.ndim + int(np.size(axes))):
        shape.insert(axis, 1)
    return reshape(x, shape)


def transpose(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    """Output axis i is input axis `axes[i]`. The default reverses them."""
    unchanged = tuple(range(x.ndim))
    order = unchanged[::-1] if axes is None else tuple(axis_index(a, x.ndim) for a in axes)
    return x if order == unchanged else apply(Transpose(order), x)


def moveaxis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(axis_index(destination, x.ndim), order.pop(axis_index(source, x.ndim)))
    return transpose(x, order)


def broadcast_to(x: Operand, shape: Iterable[int]) -> Tensor:
    x, extents = as_tensor(x), tuple(int(extent) for extent in shape)
    return x if extents == x.shape else apply(Broadcast(extents), x)


def sliced(x: Tensor, slices: Mapping[int, slice]) -> Tensor:
    """Applies a Python slice to each of the given axes."""
    whole = tuple(map(range, x.shape))
    ranges = list(whole)
    for axis, part in slices.items():
        require(part.step != 0, "a slice's step cannot be zero")
        axis = axis_index(axis, x.ndim)
        ranges[axis] = whole[axis][part]
    return x if tuple(ranges) == whole else apply(Slice(tuple(ranges)), x)


def flip(x: Tensor, axes: int | Iterable[int]) -> Tensor:
    return sliced(x, dict.fromkeys(axis_indices(axes, x.ndim), slice(None, None, -1)))


def split(x: Tensor, sizes: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Parts of the given sizes, or that many equal parts."""
    extent = x.shape[axis_index(axis, x.ndim)]
    require(not isinstance(sizes, int) or sizes <= MOST_NODES, f"cannot split into {sizes} parts")
    parts = [extent // max(sizes, 1)] * sizes if isinstance(sizes, int) else sizes
    if sum(parts) != extent or min(parts, default=0) < 0:
        raise InvalidArgumentError(f"cannot split an axis of {extent} into {sizes}")
    edges = itertools.accumulate(parts, initial=0)
    return [sliced(x, {axis: slice(start, stop)}) for start, stop in itertools.pairwise(edges)]


def concat(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    require(parts, "expected at least one tensor to join")
    tensors = alike(*parts)
    layer = Concat(axis_index(axis, tensors[0].ndim))
    return tensors[0] if len(tensors) == 1 else apply(layer, *tensors)


def stack(parts: Sequence[Operand], axis: int = 0) -> Tensor:
    return concat([expand_dims(part, axis) for part in alike(*parts)], axis)


def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    require(len(repeats) == x.ndim, f"expected a repeat count for each axis of {x.shape}")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = broadcast_to(expand_dims(x, range(0, 2 * x.ndim, 2)), itertools.chain(*pairs))
    return reshape(spread, map(math.prod, pairs))


def take(x: Operand, indices: Operand, axis: int = 0) -> Tensor:
    x, indices = as_tensor(x), as_tensor(indices)
    axis = axis_index(axis, x.ndim)
    node = apply(Gather(axis), x, indices)
    if indices.is_constant and indices.size == 1:
        index = int(indices.value.item())
        if -x.shape[axis] <= index < x.shape[axis]:
            return reshape(sliced(x, {axis: slice(index, index + 1 or None)}), node.shape)
    return node


def pad(
    x: Tensor,
    padding: Sequence[Sequence[int]],
    value: Operand = 0,
    mode: Literal["constant", "reflect", "symmetric", "edge", "wrap"] = "constant",
) -> Tensor:
    """Adds (before, after) elements on each axis, as `np.pad` does. Negative counts crop."""
    require(len(padding) == x.ndim, f"expected (before, after) for each axis of {x.shape}")
    crops = (slice(max(-before, 0), min(after, 0) or None) for before, after in padding)
    x = sliced(x, dict(enumerate(crops)))
    added = tuple((max(int(before), 0), max(int(after), 0)) for before, after in padding)
    if mode == "constant" and any(map(sum, added)):
        return apply(Pad(added), x, reshape(as_tensor(value, x.dtype), ()))
    for axis, pair in enumerate(added):
        if sum(pair):
            require(x.shape[axis], f"cannot {mode}-pad the empty axis {axis}")
            require_table(x.shape[axis] + sum(pair))
            x = take(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis)
    return x


def resized(x: Tensor, extent: int, axis: int = 0) -> Tensor:
    """`x` cut, or padded with zeros, to `extent` along `axis`."""
    return pad(x, [(0, extent - n if a == axis else 0) for a, n in enumerate(x.shape)])
