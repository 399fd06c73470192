"""Operations across the channels of [batch, *spatial, channels]."""

import functools
import operator
from typing import Literal, TypeAlias

from pipeline.graph.ops.shaping import pad, reshape, sliced, transpose
from workloads.layers.base import require
from workloads.nodes import Tensor

BlockOrder: TypeAlias = Literal["DCR", "CRD"]
"""Whether channels count as [row, column, depth] (DCR) or as [depth, row, column] (CRD)."""


def depth_to_space(x: Tensor, block: int, mode: BlockOrder = "DCR") -> Tensor:
    """Spreads each pixel's channels over a square of `block` × `block` pixels."""
    _require_blocks(x, block, mode)
    batch, height, width, channels = x.shape
    depth = channels // block**2
    if mode == "DCR":
        x = transpose(reshape(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    else:
        x = transpose(reshape(x, (batch, height, width, depth, block, block)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (batch, height * block, width * block, depth))


def space_to_depth(x: Tensor, block: int, mode: BlockOrder = "DCR") -> Tensor:
    """The inverse of `depth_to_space`."""
    _require_blocks(x, block, mode)
    batch, height, width, depth = x.shape
    rows, columns = height // block, width // block
    x = reshape(x, (batch, rows, block, columns, block, depth))
    x = transpose(x, (0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshape(x, (batch, rows, columns, depth * block**2))


def _require_blocks(x: Tensor, block: int, mode: BlockOrder) -> None:
    require(x.ndim == 4, f"expected [batch, height, width, channels], got {x.shape}")
    require(block > 0, f"expected a positive block size, got {block}")
    require(mode in ("DCR", "CRD"), f"{mode!r} is not an order of blocks")


def local_response_norm(
    x: Tensor, size: int, *, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    """x / (bias + alpha * Σ x²) ** beta, summing `size` channels from (size - 1) // 2 before."""
    require(size > 0 and x.ndim, f"cannot sum {size} channels of {x.shape}")
    channels = x.shape[-1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = pad(x * x, [*[(0, 0)] * (x.ndim - 1), (before, after)])
    shifted = (sliced(squares, {-1: slice(i, i + channels)}) for i in range(before + after + 1))
    return x * (functools.reduce(operator.add, shifted) * alpha + bias) ** -beta
