"""Sparse constants, which are made dense as they are read."""

import numpy as np

from memory import Array, Shape
from pipeline.errors import ModelError
from pipeline.formats.tflite.flatbuffer import Table
from pipeline.formats.tflite.schema import entry
from workloads.limits import require_table

_INDEX_TYPES = ("<i4", "<u2", "u1")


def densify(values: Array, shape: Shape, sparsity: Table) -> Array:
    """Axes may be cut into blocks, visited in any order, and each either dense or compressed."""
    try:
        dense = np.zeros(shape, values.dtype)
        coordinates = _coordinates(len(shape), sparsity)
        dense[tuple(coordinates)] = values[: coordinates[0].size]
    except (IndexError, KeyError, ValueError):
        raise ModelError(f"its sparse indices do not describe a tensor of {shape}") from None
    return dense


def _coordinates(ndim: int, sparsity: Table) -> list[Array]:
    """Where on each axis every stored value lies."""
    levels = dict(zip(sparsity.numbers(0), sparsity.tables(2), strict=True))
    found: dict[int, Array] = {}
    count = 1
    for axis, level in levels.items():
        if level.scalar(0, "b"):
            children, indices = np.diff(_indices(level, 2)), _indices(level, 4)
        else:
            extent = level.scalar(1, "i")
            require_table(count, extent)
            children, indices = np.full(count, extent), np.tile(np.arange(extent), count)
        if children.sum() != indices.size:
            raise ValueError("the segments do not cover the indices")
        found = {a: np.repeat(earlier, children) for a, earlier in found.items()} | {axis: indices}
        count = indices.size
    for within, axis in enumerate(sparsity.numbers(1), ndim):
        found[axis] = found[axis] * levels[within].scalar(1, "i") + found[within]
    return [found[axis] for axis in range(ndim)]


def _indices(level: Table, field: int) -> Array:
    dtype = entry(_INDEX_TYPES, level.scalar(field, "B") - 1, "sparse index type")
    return level.table(field + 1).array(0, dtype).astype(np.int64)
