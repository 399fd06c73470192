"""The inputs of TFLite's LSTM operators, and the cells that they make."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from memory import TensorInfo
from memory.dtypes import INT8, INT16
from memory.frozen import frozen
from pipeline.formats.tflite.options import Activation
from pipeline.formats.tflite.registry import Call
from pipeline.graph import ops
from workloads.errors import UnsupportedError
from workloads.layers.base import require
from workloads.limits import require_table
from workloads.nodes import Tensor

Part = TypeVar("Part", bound=Tensor | TensorInfo)


@frozen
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
    recurrent = [_diagonal(w) if w and w.ndim == 1 else w for w in gates.recurrent_weights]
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


def _diagonal(vector: Tensor) -> Tensor:
    require_table(vector.size, vector.size)
    return vector * np.eye(vector.size)


def integer_cell(
    gates: Gates[Tensor], call: Call, cell_clip: float, projection_clip: float
) -> ops.QLstmCell:
    x, hidden, cell = call.inputs[0], *call.outputs[-2:]
    if not x or (x.dtype, hidden.dtype, cell.dtype) != (INT8, INT8, INT16):
        raise UnsupportedError("an integer LSTM needs int8 activations and an int16 cell")
    if len(call.intermediates) != 5:
        raise UnsupportedError("an integer LSTM needs the scales of 5 intermediate tensors")
    declared = Gates.of(call.inputs[1:])

    def scaled(parts: Sequence[Tensor | None], infos: Sequence[TensorInfo | None]) -> ops.Scaled:
        return ops.Scaled(stacked(parts), [_parameters(info)[0] for info in infos])

    return ops.QLstmCell(
        scaled(gates.weights, declared.weights),
        scaled(gates.recurrent_weights, declared.recurrent_weights),
        stacked(gates.biases),
        _parameters(x),
        _parameters(hidden),
        _parameters(cell)[0],
        peepholes=scaled(gates.peepholes, declared.peepholes) if any(gates.peepholes) else None,
        layer_norm=scaled(gates.gains, declared.gains) if any(gates.gains) else None,
        gate_scales=[_parameters(info)[0] for info in call.intermediates[:4]],
        projection=scaled([gates.projection], [declared.projection]) if gates.projection else None,
        projection_bias=gates.projection_bias,
        unprojected=_parameters(call.intermediates[4]),
        coupled=gates.coupled,
        cell_clip=cell_clip,
        projection_clip=projection_clip,
    )


def _parameters(info: TensorInfo | None) -> tuple[float, int]:
    found = info.quantization if info else None
    return (found.scales[0], found.zero_points[0]) if found else (1, 0)
