"""The table from layers to their NumPy definitions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from memory import Array, TensorInfo
from workloads.layers import Layer

Definition = TypeVar("Definition", bound=Callable[..., Any])

DEFINITIONS: dict[type[Layer], Callable[..., Any]] = {}


def defines(*layers: type[Layer]) -> Callable[[Definition], Definition]:
    """Registers `function(layer, *arrays)`, which returns an array or a tuple of them."""

    def register(function: Definition) -> Definition:
        DEFINITIONS.update(dict.fromkeys(layers, function))
        return function

    return register


def evaluate(layer: Layer, inputs: Sequence[Array], outputs: Sequence[TensorInfo]) -> list[Array]:
    """Computes a layer. A definition may work in a wider type; it is rounded here, once."""
    with np.errstate(all="ignore"):
        results = DEFINITIONS[type(layer)](layer, *inputs)
        return [
            np.asarray(result).astype(info.dtype, copy=False)
            for result, info in zip(
                results if isinstance(results, tuple) else (results,), outputs, strict=True
            )
        ]
