"""Compiling a model's kernels before its first real run."""

from collections.abc import Mapping

import numpy as np

from memory import Shape, TensorInfo
from memory.tensor_info import FREE
from pipeline import Model

_TYPICAL_EXTENT = 64


def typical_shape(info: TensorInfo) -> Shape:
    """The first free extent is taken for a batch of one."""
    batch = info.shape.index(FREE) if FREE in info.shape else None
    return tuple(
        1 if axis == batch else _TYPICAL_EXTENT if extent == FREE else extent
        for axis, extent in enumerate(info.shape)
    )


def warm(model: Model, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    """Runs it once, since plans past the first are made only then. Gives the shapes it used."""
    used = {name: shapes.get(name, typical_shape(info)) for name, info in model.inputs.items()}
    model.run_sync({name: np.ones(shape, model.inputs[name].dtype) for name, shape in used.items()})
    return used
