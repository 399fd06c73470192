"""Layers that move elements."""

import numpy as np

from memory import Array, InvalidArgumentError
from workloads.layers import Broadcast, Concat, Copy, Gather, Pad, Reshape, Slice, Transpose
from workloads.reference.registry import defines


@defines(Copy)
def copy(layer: Copy, x: Array) -> Array:
    return x


@defines(Reshape)
def reshape(layer: Reshape, x: Array) -> Array:
    return x.reshape(layer.shape)


@defines(Transpose)
def transpose(layer: Transpose, x: Array) -> Array:
    return x.transpose(layer.axes)


@defines(Slice)
def slice_(layer: Slice, x: Array) -> Array:
    for axis, kept in enumerate(layer.ranges):
        x = x[(slice(None),) * axis + (slice(kept.start, None, kept.step),)]
    return x[tuple(slice(len(kept)) for kept in layer.ranges)]


@defines(Broadcast)
def broadcast(layer: Broadcast, x: Array) -> Array:
    return np.broadcast_to(x, layer.shape)


@defines(Concat)
def concat(layer: Concat, *parts: Array) -> Array:
    return np.concatenate(parts, layer.axis)


@defines(Pad)
def pad(layer: Pad, x: Array, value: Array) -> Array:
    return np.pad(x, layer.padding, constant_values=value) if x.ndim else x


@defines(Gather)
def gather(layer: Gather, x: Array, indices: Array) -> Array:
    extent = x.shape[layer.axis]
    outside = indices[(indices >= extent) | (indices < -extent)]
    if outside.size:
        raise InvalidArgumentError(f"index {outside[0]} is out of range for an axis of {extent}")
    return np.take(x, indices.astype(np.int64), layer.axis)
