"""Reading a camera frame."""

import ctypes
import math

import numpy as np

from memory import Array
from workloads.layers.images import Geometry, ReadFrame, Sweep
from workloads.reference.registry import defines


@defines(ReadFrame)
def read_frame(layer: ReadFrame, addresses: Array, numbers: Array) -> Array:
    geometry: Geometry[float] = Geometry(numbers.tolist())
    sources = np.zeros((layer.height, layer.width, 4))
    sources[..., 3] = 1
    for index in range(int(geometry.sources)):
        down, across = geometry.down(index), geometry.across(index)
        rows = _resized(_samples(int(addresses[index]), down, across), down, layer.height)
        sources[..., index] = _resized(rows.T, across, layer.width).T
    colours = np.array([geometry.colour(channel) for channel in range(len(layer.gains))])
    left, top, right, bottom = map(int, geometry.inner)
    levels = np.full((layer.height, layer.width, len(colours)), layer.padding, np.float64)
    levels[top:bottom, left:right] = (sources[top:bottom, left:right] @ colours.T).clip(0, 255)
    values: Array = levels[None] * layer.gains + layer.biases
    if layer.dtype.kind == "f":
        return values
    return np.asarray(np.rint(values).clip(np.iinfo(layer.dtype).min, np.iinfo(layer.dtype).max))


def _samples(address: int, *sweeps: Sweep[float]) -> Array:
    shape, strides = [math.ceil(s.high) for s in sweeps], [int(s.stride) for s in sweeps]
    first = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address))
    return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)


def _resized(samples: Array, sweep: Sweep[float], count: int) -> Array:
    """Along the first axis."""
    starts = (sweep.start + np.arange(count) * sweep.pitch).clip(
        sweep.low, sweep.high - sweep.width
    )
    total = np.zeros((count, samples.shape[1]))
    for tap in range(math.ceil(sweep.width) + 1):
        cells = starts.astype(int) + tap
        covered = np.minimum(starts + sweep.width, cells + 1) - np.maximum(starts, cells)
        total += covered.clip(0)[:, None] * samples[cells.clip(max=len(samples) - 1)]
    return total / sweep.width
