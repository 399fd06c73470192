"""Graphs written by hand."""

from collections.abc import Iterable
from functools import partial

from numpy.typing import DTypeLike

from memory import InvalidArgumentError, TensorInfo
from pipeline.errors import ModelError
from pipeline.graph.program import Operation, Program
from workloads.layers import Layer
from workloads.nodes import Node, Origin, Tensor, in_order


class Graph:
    """Names the inputs and outputs of a network that is built with `pipeline.ops`.

    graph = pipeline.Graph()
    image = graph.input("image", (1, 224, 224, 3))
    features = ops.relu(ops.conv(image, weights, stride=2, padding="same")).named("stem")
    graph.output("means", ops.mean(features, (1, 2)))
    """

    def __init__(self) -> None:
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}

    def input(self, name: str, shape: Iterable[int], dtype: DTypeLike = "float32") -> Tensor:
        info = TensorInfo(shape, dtype)
        if not info.is_static:
            raise InvalidArgumentError(f"input {name!r}: expected a fixed shape, got {info}")
        self._require_unused(name)
        self.inputs[name] = Tensor(info).named(name)
        return self.inputs[name]

    def output(self, name: str, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise InvalidArgumentError(f"output {name!r}: expected a tensor, got {tensor!r}")
        self._require_unused(name)
        self.outputs[name] = tensor

    def _require_unused(self, name: str) -> None:
        if not isinstance(name, str) or not name or name in self.inputs or name in self.outputs:
            raise InvalidArgumentError(f"expected a new name for an input or output, got {name!r}")

    def program(self) -> Program:
        """The graph in the form that importers give."""
        if not self.outputs:
            raise ModelError("the graph has no outputs: name one with Graph.output")
        nodes = in_order(self.outputs.values())
        names = self._names(nodes)
        leaves = [t for t in names if not t.producer and names[t] not in self.inputs]
        if strays := [tensor for tensor in leaves if not tensor.is_constant]:
            raise ModelError(f"{strays[0]!r} is an input of another graph")

        operations = []
        for node in nodes:
            inputs, outputs = (tuple(names[t] for t in ts) for ts in (node.inputs, node.outputs))
            build = partial(_outputs_of, node.layer)
            operations.append(
                Operation(node.layer.kind, Origin(outputs[0]), inputs, outputs, build)
            )
        operations += [
            Operation("Output", Origin(name), (names[tensor],), (name,), _same)
            for name, tensor in self.outputs.items()
            if names[tensor] != name
        ]
        return Program(
            inputs={name: tensor.info for name, tensor in self.inputs.items()},
            outputs={name: tensor.info for name, tensor in self.outputs.items()},
            operations=operations,
            constants={names[tensor]: tensor.value for tensor in leaves},
        )

    def _names(self, nodes: list[Node]) -> dict[Tensor, str]:
        tensors = [t for node in nodes for t in (*node.inputs, *node.outputs)]
        names = {tensor: name for name, tensor in self.inputs.items()}
        for name, tensor in self.outputs.items():
            names.setdefault(tensor, tensor.name or name)
        names = {t: t.name for t in tensors if t.name} | names
        owners = dict(self.outputs)
        for tensor, name in names.items():
            if owners.setdefault(name, tensor) is not tensor:
                raise ModelError(f"two tensors are named {name!r}")
        for index, tensor in enumerate(t for t in dict.fromkeys(tensors) if t not in names):
            name = f"{tensor.layer.kind.lower() if tensor.layer else 'constant'}_{index}"
            while name in owners:
                name += "_"
            names[tensor] = name
        return names


def _outputs_of(layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
    return Node(layer, *inputs).outputs


def _same(tensor: Tensor) -> Tensor:
    return tensor
