"""The Fourier transform of audio front ends. A complex tensor is its two parts, real first."""

import numpy as np

from memory import Array
from pipeline.formats.tflite.operators.constants import integers
from pipeline.formats.tflite.registry import operator
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.limits import require_table
from workloads.nodes import Tensor


@operator("RFFT2D")
def rfft_2d(x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Matrix products: at the length of an audio frame, a dense kernel is quick enough."""
    height, width = integers(lengths)
    require(min(height, width) > 0, f"cannot transform over {height} by {width} points")
    x = ops.sliced(x, {-2: slice(height), -1: slice(width)})
    across = _waves(width // 2 + 1, x.shape[-1], width)
    real, imaginary = ops.linear(x, across.real), ops.linear(x, across.imag)
    if height == 1:
        return real, imaginary
    down = _waves(height, x.shape[-2], height)
    return (
        ops.matmul(down.real, real) - ops.matmul(down.imag, imaginary),
        ops.matmul(down.real, imaginary) + ops.matmul(down.imag, real),
    )


def _waves(frequencies: int, samples: int, period: int) -> Array:
    require_table(frequencies, samples)
    turns = np.outer(np.arange(frequencies), np.arange(samples)) / period
    return np.asarray(np.exp(-2j * np.pi * turns))


@operator("REAL")
def real_part(real: Tensor, imaginary: Tensor | None = None) -> Tensor:
    return real


@operator("IMAG")
def imaginary_part(real: Tensor, imaginary: Tensor | None = None) -> Tensor:
    return imaginary or ops.broadcast_to(ops.constant(0, real.dtype), real.shape)


@operator("COMPLEX_ABS")
def complex_abs(real: Tensor, imaginary: Tensor | None = None) -> Tensor:
    return ops.sqrt(real * real + imaginary * imaginary) if imaginary else abs(real)
