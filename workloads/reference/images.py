"""Reading a camera frame."""

import ctypes
import math

import numpy as np

from memory import Array
from workloads.layers.images import ACROSS, DOWN, Geometry, ReadFrame, Sweep
from workloads.reference.registry import defines


@defines(ReadFrame)
def read_frame(layer: ReadFrame, addresses: Array, numbers: Array) -> Array:
    geometry: Geometry[float] = Geometry(numbers.tolist())
    rows, row_shares = _taps(geometry.sweep(DOWN), layer.height)
    columns, column_shares = _taps(geometry.sweep(ACROSS), layer.width)
    colours = np.array([geometry.colour(channel) for channel in range(len(layer.gains))])
    resized = np.zeros((layer.height, layer.width, len(colours)))
    for y, shares in zip(rows, row_shares, strict=True):
        sources = [_samples(geometry, i, int(addresses[i]), y, columns) for i in range(3)]
        pixels = (np.stack(sources, -1) @ colours[:, :3].T + colours[:, 3]).clip(0, 255)
        resized += np.einsum("ytxc,y,tx->yxc", pixels, shares, column_shares)
    left, top, right, bottom = map(int, geometry.inner)
    levels = np.full(resized.shape, layer.padding, np.float64)
    levels[top:bottom, left:right] = resized[top:bottom, left:right]
    values: Array = levels[None] * layer.gains + layer.biases
    if layer.dtype.kind == "f":
        return values
    return np.asarray(np.rint(values).clip(np.iinfo(layer.dtype).min, np.iinfo(layer.dtype).max))


def _taps(sweep: Sweep[float], count: int) -> tuple[Array, Array]:
    """The pixels that make up each output, and their shares, both as [taps, count]."""
    starts = np.clip(
        sweep.start + np.arange(count) * sweep.pitch, sweep.low, sweep.high - sweep.width
    )
    cells = starts.astype(int) + np.arange(math.ceil(sweep.width) + 1)[:, None]
    covered = np.minimum(starts + sweep.width, cells + 1) - np.maximum(starts, cells)
    return cells.clip(max=int(sweep.high) - 1), covered.clip(0) / sweep.width


def _samples(geometry: Geometry[float], source: int, address: int, y: Array, x: Array) -> Array:
    """One source channel at each of the rows `y` and each of the columns `x`."""
    down, across = (geometry.spacing(source, axis) for axis in (DOWN, ACROSS))
    y, x = y >> int(down.shift), x >> int(across.shift)
    first = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address))
    shape, strides = (y.max() + 1, x.max() + 1), (int(down.stride), int(across.stride))
    return np.asarray(np.lib.stride_tricks.as_strided(first, shape, strides)[y[:, None, None], x])
