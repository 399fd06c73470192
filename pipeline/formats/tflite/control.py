"""Operators that run subgraphs. Each is replaced by the operations of the subgraph that runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from memory.frozen import frozen
from pipeline.graph.program import Inline, Operation
from workloads.errors import UnsupportedError
from workloads.layers.base import require
from workloads.limits import count_nodes
from workloads.nodes import Origin, Tensor

MOST_ITERATIONS = 4096


@frozen
class Body:
    """A subgraph as a function. The model's variables follow its own inputs and outputs."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    operations: Sequence[Operation]

    def applied(self, arguments: Sequence[str], suffix: str) -> tuple[list[Operation], list[str]]:
        """Its operations on `arguments`, and the results' names. `suffix` keeps names apart."""
        given = {"": "", **dict(zip(self.inputs, arguments, strict=True))}

        def renamed(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(given.get(name, name + suffix) for name in names)

        operations = []
        for operation in self.operations:
            inputs, outputs = renamed(operation.inputs), renamed(operation.outputs)
            if isinstance(operation.build, Caller):
                operations.append(operation.build.between(inputs, outputs, suffix))
            else:
                operations.append(replace(operation, inputs=inputs, outputs=outputs))
        return operations, list(renamed(self.outputs))


@frozen
class Caller:
    """The `build` of an operation that runs subgraphs. It has to know that operation's names."""

    kind: str
    origin: Origin
    bodies: Sequence[Body]
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    suffix: str = ""

    def between(self, inputs: Sequence[str], outputs: Sequence[str], suffix: str = "") -> Operation:
        bound = replace(self, inputs=tuple(inputs), outputs=tuple(outputs), suffix=suffix)
        inner = tuple(bound._inner_names())
        return Operation(self.kind, self.origin, bound.inputs, bound.outputs, bound, inner)

    def _inner_names(self) -> Iterator[str]:
        """Of a loop, the first iteration's."""
        suffix = self._iteration(0) if self.kind == "WHILE" else self.suffix
        for body in self.bodies:
            count_nodes(len(body.operations))  # each caller around this one lists them again
            for operation in body.applied(body.inputs, suffix)[0]:
                yield from (*operation.inner_names, *operation.outputs)

    def _iteration(self, done: int) -> str:
        return f"{self.suffix}[{done}]"

    def __call__(self, *inputs: Tensor) -> Inline:
        if self.kind == "WHILE":
            return Inline(self._test(self.inputs, 0))
        if self.kind == "IF":
            return self._run(self.bodies[0 if _holds(inputs[0]) else 1], self.inputs[1:])
        return self._run(self.bodies[0], self.inputs)

    def _run(self, body: Body, arguments: Sequence[str]) -> Inline:
        operations, results = body.applied(arguments, self.suffix)
        return Inline([*operations, passing_on(self.kind, self.origin, results, self.outputs)])

    def _test(self, carried: Sequence[str], done: int) -> list[Operation]:
        operations, results = self.bodies[0].applied(carried, self._iteration(done))
        decide = partial(self._continue, carried, done)
        reads = (results[0], *carried)
        return [*operations, Operation(self.kind, self.origin, reads, self.outputs, decide)]

    def _continue(
        self, carried: Sequence[str], done: int, condition: Tensor, *values: Tensor
    ) -> Inline | Sequence[Tensor]:
        if not _holds(condition):
            return values
        if done == MOST_ITERATIONS:
            raise UnsupportedError(f"loops are unrolled, to at most {MOST_ITERATIONS} iterations")
        operations, results = self.bodies[1].applied(carried, self._iteration(done))
        return Inline([*operations, *self._test(results, done + 1)])


def passing_on(
    kind: str, origin: Origin, inputs: Sequence[str], outputs: Sequence[str]
) -> Operation:
    """An operation that only gives tensors further names."""
    return Operation(kind, origin, tuple(inputs), tuple(outputs), lambda *tensors: tensors)


def _holds(condition: Tensor) -> bool:
    require(condition.size == 1, f"expected one element as a condition, got {condition.info}")
    return bool(condition.value.item())
