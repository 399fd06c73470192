"""Layers whose meaning lies outside the graph: with a back end, or with nobody yet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from memory import TensorInfo
from workloads.layers.base import Layer, require


@dataclass(frozen=True, eq=False)
class Opaque(Layer):
    """It is told its outputs, since it cannot infer them."""

    outputs: tuple[TensorInfo, ...]

    def infer(self, inputs: Sequence[TensorInfo]) -> Sequence[TensorInfo]:
        require(inputs and self.outputs, "expected at least one input and one output")
        return self.outputs


@dataclass(frozen=True, eq=False)
class PreCompiled(Opaque):
    """Stands for a subgraph. Only the back end that made `compiled` knows what it is."""

    compiled: Any


@dataclass(frozen=True, eq=False)
class StandIn(Opaque):
    """An operator known only by name, which runs if some plug-in accepts it."""

    name: str

    @property
    def kind(self) -> str:
        return self.name
