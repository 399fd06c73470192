"""From a program and its inputs' shapes to statically shaped nodes.

Shape arithmetic folds away here. Where a shape or a branch depends on data, the segment ends, and
what is left is a program again.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from memory import Array, InvalidArgumentError, PipelineError, TensorInfo
from memory.frozen import frozen
from pipeline.errors import ModelError
from pipeline.graph import ops
from pipeline.graph.program import Bounded, Inline, Operation, Program
from workloads.errors import UnsupportedError
from workloads.limits import count_nodes, limiting_nodes
from workloads.nodes import NotConstantError, Origin, Tensor, constant, in_order, standing_for


@frozen
class Named:
    """A tensor that the user's model names."""

    tensor: Tensor
    origin: Origin
    slot: int
    bounded: Bounded | None
    kind: str
    inputs: tuple[str, ...]
    """This and `kind` are those of the operation that makes it."""


@dataclass
class Segment:
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor] = field(default_factory=dict)
    named: dict[str, Named] = field(default_factory=dict)
    bounded: dict[str, Bounded] = field(default_factory=dict)
    """Outputs to be cut down after the run. Each one's extent is the output `extent_name(it)`."""
    rest: Program | None = None


class ValuesNeededError(PipelineError):
    """The segment can be built only once the values of these inputs are given too."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__(f"the graph's shape depends on the values of {sorted(names)}")
        self.names = names


def extent_name(output: str) -> str:
    return f"{output}\0extent"


@limiting_nodes()
def specialise(program: Program, given: Mapping[str, TensorInfo | Array]) -> Segment:
    """The first segment of `program`, given each input's description or else its value."""
    segment = Segment(
        {n: Tensor(info) for n, info in given.items() if isinstance(info, TensorInfo)}
    )
    values = {**program.constants, **{n: v for n, v in given.items() if n not in segment.inputs}}
    tensors = {name: constant(value) for name, value in values.items()} | segment.inputs  # type: ignore[arg-type]
    pending = deque(program.operations)
    while pending and segment.bounded.keys().isdisjoint(pending[0].inputs):
        operation = pending[0]
        try:
            results = _build(operation, tensors)
        except NotConstantError as error:
            if deciding := _deciding_inputs(error.tensor, operation, tensors, segment):
                raise ValuesNeededError(deciding) from None
            break
        pending.popleft()
        if isinstance(results, Inline):
            count_nodes(len(results.operations))
            pending.extendleft(reversed(results.operations))
        else:
            _record(operation, results, tensors, segment)
    _close(segment, program, tensors, pending)
    return segment


def _build(
    operation: Operation, tensors: Mapping[str, Tensor]
) -> Inline | Sequence[Tensor | Bounded | None]:
    if missing := [name for name in operation.inputs if name and name not in tensors]:
        raise ModelError(f"{operation} reads {missing[0]!r}, which nothing produces")
    try:
        with standing_for(operation.origin):
            built = operation.build(*(tensors[name] if name else None for name in operation.inputs))
    except (InvalidArgumentError, UnsupportedError, ModelError) as error:
        raise type(error)(f"{operation}: {error}") from None
    except (ArithmeticError, LookupError, ValueError) as error:
        shapes = ", ".join(str(tensors[name].info) for name in operation.inputs if name)
        raise ModelError(f"{operation} cannot be applied to {shapes}: {error}") from error
    return [built] if isinstance(built, Tensor | Bounded) else built


def _record(
    operation: Operation,
    results: Sequence[Tensor | Bounded | None],
    tensors: dict[str, Tensor],
    segment: Segment,
) -> None:
    for slot, name in enumerate(operation.outputs):
        if not name:
            continue
        result = results[slot] if slot < len(results) else None
        if result is None:
            raise UnsupportedError(f"{operation}: output {slot} ({name!r}) is not supported")
        if isinstance(result, Bounded) and result.extent.is_constant:
            result = ops.sliced(result.tensor, {result.axis: slice(result.extent.value.item())})
        if isinstance(result, Bounded):
            segment.bounded[name] = result
            result = result.tensor
        tensors[name] = result
        bounded, inputs = segment.bounded.get(name), tuple(filter(None, operation.inputs))
        segment.named[name] = Named(result, operation.origin, slot, bounded, operation.kind, inputs)


def _deciding_inputs(
    needed: Tensor, operation: Operation, tensors: Mapping[str, Tensor], segment: Segment
) -> list[str]:
    """The inputs whose values settle `needed`, if it is better to fold them than to split here."""
    behind = {needed}.union(*(node.inputs for node in in_order([needed])))
    inputs = {name: t for name, t in segment.inputs.items() if t in behind and not t.is_constant}
    operands = {tensors[name] for name in operation.inputs if name}
    if all(t.size == 1 for t in inputs.values()):
        return list(inputs)  # a setting, such as a sample rate
    computed = any(t.producer and not t.is_constant for t in operands & behind)
    return [] if computed else list(inputs)


def _close(
    segment: Segment, program: Program, tensors: Mapping[str, Tensor], pending: Sequence[Operation]
) -> None:
    """Makes outputs of all that the caller or the operations still pending will read."""
    wanted = [*program.outputs, *(variable.update for variable in program.variables.values())]
    if pending:
        read = dict.fromkeys([*wanted, *(name for op in pending for name in op.inputs)])
        live = {name: tensors[name] for name in read if name in tensors}
        carried = [name for name, t in live.items() if not t.is_constant]
        segment.rest = replace(
            program,
            inputs={name: live[name].info for name in carried},
            outputs={name: program.outputs.get(name, TensorInfo(())) for name in wanted},
            variables={},
            constants={name: t.value for name, t in live.items() if t.is_constant},
            operations=list(pending),
        )
        wanted = [name for name in carried if name not in segment.inputs]
    for name in wanted:
        if name not in tensors:
            raise ModelError(f"nothing produces the output {name!r}")
        if tensors[name].guards:
            raise ModelError(f"{name!r} lies on one branch of a switch: merge it with the other")
        segment.outputs[name] = tensors[name]
    segment.bounded = {n: b for n, b in segment.bounded.items() if n in segment.outputs}
    segment.outputs |= {extent_name(name): b.extent for name, b in segment.bounded.items()}
