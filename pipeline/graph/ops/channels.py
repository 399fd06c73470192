"""Shuffles between the axes of [batch, *spatial, channels]."""

import itertools
import operator
from collections.abc import Sequence
from typing import Literal, TypeAlias

from pipeline.graph.ops.layouts import Layout, in_layout
from pipeline.graph.ops.shaping import moveaxis, pad, reshape, transpose
from workloads.layers.base import require
from workloads.nodes import Operand, Tensor

BlockOrder: TypeAlias = Literal["DCR", "CRD"]
"""Whether channels count as [row, column, depth] (DCR) or as [depth, row, column] (CRD)."""


@in_layout
def depth_to_space(
    x: Tensor,
    block: int,
    mode: BlockOrder = "DCR",
    *,
    layout: Layout = "NHWC",
) -> Tensor:
    """Spreads each pixel's channels over a square of `block` × `block` pixels."""
    _require_blocks(x, block, mode)
    batch, height, width, channels = x.shape
    depth = channels // block**2
    if mode == "DCR":
        x = transpose(reshape(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    else:
        x = transpose(reshape(x, (batch, height, width, depth, block, block)), (0, 1, 4, 2, 5, 3))
    return reshape(x, (batch, height * block, width * block, depth))


@in_layout
def space_to_depth(
    x: Tensor,
    block: int,
    mode: BlockOrder = "DCR",
    *,
    layout: Layout = "NHWC",
) -> Tensor:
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


@in_layout
def channel_shuffle(x: Tensor, groups: int, *, layout: Layout = "NHWC") -> Tensor:
    """Deals out the channels of `groups` equal groups in turn, as ShuffleNet does."""
    fits = x.ndim and groups > 0 and x.shape[-1] % groups == 0
    require(fits, f"{groups} groups do not divide the channels of {x.shape}")
    grouped = reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    return reshape(moveaxis(grouped, -1, -2), x.shape)


@in_layout
def space_to_batch(
    x: Tensor,
    blocks: Sequence[int],
    padding: Sequence[Sequence[int]] | None = None,
    value: Operand = 0,
    *,
    layout: Layout = "NHWC",
) -> Tensor:
    """Pads the first spatial axes, and makes an image of each position within their `blocks`."""
    x = pad(x, _margins(x, blocks, padding), value)
    sizes, rest = list(zip(x.shape[1:], blocks, strict=False)), x.shape[1 + len(blocks) :]
    require(not any(n % block for n, block in sizes), f"blocks of {blocks} do not fill {x.shape}")
    outer = [extent // block for extent, block in sizes]
    x = reshape(x, (x.shape[0], *itertools.chain(*zip(outer, blocks, strict=True)), *rest))
    end = 1 + 2 * len(blocks)
    x = transpose(x, (*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.ndim)))
    return reshape(x, (-1, *outer, *rest))


@in_layout
def batch_to_space(
    x: Tensor,
    blocks: Sequence[int],
    crops: Sequence[Sequence[int]] | None = None,
    *,
    layout: Layout = "NHWC",
) -> Tensor:
    """The inverse of `space_to_batch`."""
    margins, count = _margins(x, blocks, crops), len(blocks)
    outer, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    x = reshape(x, (*blocks, -1, *outer, *rest))
    paired = itertools.chain(*((count + 1 + axis, axis) for axis in range(count)))
    x = transpose(x, (count, *paired, *range(1 + 2 * count, x.ndim)))
    x = reshape(x, (x.shape[0], *map(operator.mul, outer, blocks), *rest))
    return pad(x, [(-before, -after) for before, after in margins])


def _margins(
    x: Tensor, blocks: Sequence[int], pairs: Sequence[Sequence[int]] | None
) -> list[Sequence[int]]:
    pairs = [(0, 0)] * len(blocks) if pairs is None else pairs
    fits = len(pairs) == len(blocks) < x.ndim and min(blocks, default=1) > 0
    require(fits, f"expected a positive block and a pair for spatial axes of {x.shape}")
    return [(0, 0), *pairs, *[(0, 0)] * (x.ndim - 1 - len(blocks))]
