"""The inputs of TFLite's LSTM operators, and the float cell that they make."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from memory import TensorInfo
from pipeline.formats.tflite.options import Activation
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.nodes import Tensor

Part = TypeVar("Part", bound=Tensor | TensorInfo)


@dataclass(frozen=True)
class Gates(Generic[Part]):
    """Tensors, or their declarations, for the input, forget, candidate and output gates in turn."""

    weights: Sequence[Part | None]
    recurrent_weights: Sequence[Part | None]
    peepholes: Sequence[Part | None]
    biases: Sequence[Part | None]
    gains: Sequence[Part | None]
    projection: Part | None
    projection_bias: Part | None

    @classmethod
    def of(cls, inputs: Sequence[Part | None]) -> "Gates[Part]":
        """From the operator's inputs after the first. An empty tensor is one that is absent."""
        present = [part if part and part.size else None for part in inputs]
        given = present + [None] * (23 - len(present))
        require(
            all(given[1:4] + given[5:8] + given[12:15]),
            "expected weights and a bias for the forget, candidate and output gates",
        )
        peepholes = [*given[8:10], None, given[10]]
        return cls(given[:4], given[4:8], peepholes, given[11:15], given[19:23], *given[15:17])

    @property
    def coupled(self) -> bool:
        """Whether the input gate is 1 - the forget gate."""
        return self.weights[0] is None


def stacked(parts: Sequence[Tensor | None]) -> Tensor:
    """One tensor for all gates, with zeros for those that have none."""
    model = next(part for part in parts if part)
    return ops.concat([part or ops.constant(np.zeros(model.shape, model.dtype)) for part in parts])


def float_cell(
    gates: Gates[Tensor], activation: Activation, cell_clip: float, projection_clip: float
) -> ops.LstmCell:
    # A vector of recurrent weights is the diagonal of their matrix.
    recurrent = [w * np.eye(w.size) if w and w.ndim == 1 else w for w in gates.recurrent_weights]
    return ops.LstmCell(
        stacked(gates.weights),
        stacked(recurrent),
        stacked(gates.biases),
        peepholes=stacked(gates.peepholes) if any(gates.peepholes) else None,
        layer_norm=stacked(gates.gains) if any(gates.gains) else None,
        projection=gates.projection,
        projection_bias=gates.projection_bias,
        coupled=gates.coupled,
        cell_clip=cell_clip if cell_clip > 0 else None,
        projection_clip=projection_clip if projection_clip > 0 else None,
        candidate_activation=activation,
        output_activation=activation,
    )
