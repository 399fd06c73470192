"""A statically shaped network, made ready to run: workloads, their order, and their memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from memory import Address, TensorHandle
from memory.allocation import ALIGNMENT, round_up
from memory.audit import Access
from memory.handles import ARENA
from memory.planner import Lifetime, plan_memory
from pipeline.runtime.assignment import assign
from pipeline.runtime.storage import Storage
from pipeline.runtime.tasks import Step, cut_into_tasks, predecessors, seats_for
from workloads.backend import Backend, Progress, WorkloadFactory
from workloads.debug import DebugWorkload
from workloads.layers import Copy
from workloads.nodes import Node, Origin, Tensor, in_order, standing_for
from workloads.workload import NativeWorkload, QueueDescriptor, Workload

_TINY_NANOSECONDS = 20_000
"""Less than it costs to hand a run to a worker and hear back."""
_STEP_NANOSECONDS = 20
_PREFETCH_REACH = 48 << 10
"""A core fetches this far past the end of its scratch memory, and would take another's lines."""


class Label(NamedTuple):
    """The node that a workload was made for."""

    position: int
    name: str
    backend: str | None
    kind: str


class Plan:
    """It holds nothing of any run: those bring their own arena, inputs and outputs."""

    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        taps: Sequence[Node],
        factories: Mapping[Backend, WorkloadFactory],
        threads: int,
        progress: Progress | None = None,
    ) -> None:
        """`taps` are `Debug` nodes, in the order that they are to be called."""
        wanted = [*(tap.output for tap in taps), *outputs.values()]
        nodes = in_order(wanted, lambda tensor: tensor.is_constant)
        storage = Storage(nodes)
        outputs, copies = _in_own_buffers(outputs, storage)
        assign(copies, list(factories))
        self.inputs = {name: tensor.info for name, tensor in inputs.items()}
        self.outputs = {name: tensor.info for name, tensor in outputs.items()}

        by_id = {backend.id: factory for backend, factory in factories.items()}
        created: dict[Node, Workload] = {}
        for node in (*nodes, *copies):
            if node not in storage.idle:
                handles = (tuple(map(storage.handle, side)) for side in (node.inputs, node.outputs))
                descriptor = QueueDescriptor(node.layer, next(handles), next(handles), node.name)
                create = by_id[node.backend].create_workload if node.backend else DebugWorkload
                created[node] = create(descriptor)
        for backend, factory in by_id.items():
            own = [workload for node, workload in created.items() if node.backend == backend]
            factory.after_workloads_created(own, progress)

        # No node is kept, since through them a plan would hold every folded weight.
        self.workloads = {
            Label(index, node.name, node.backend, node.layer.kind): workload
            for index, (node, workload) in enumerate(created.items())
        }
        self.steps = _steps([*nodes, *copies], created, set(taps), storage)
        self.seats = seats_for(self.steps, threads)
        self.tasks = cut_into_tasks(self.steps, self.seats)
        self.has_python_steps = any(step.call is None for step in self.steps)
        time = sum(step.call.nanoseconds + _STEP_NANOSECONDS for step in self.steps if step.call)
        self.is_tiny = not self.has_python_steps and self.seats == 1 and time < _TINY_NANOSECONDS
        callers = [storage.handle(t).root for t in (*inputs.values(), *outputs.values())]
        for base, handle in enumerate(callers, ARENA + 1):
            if handle.constant is None:
                handle.place(Address(base, 0))
        self.tensor_bytes, self.unshared_bytes = self._place_in_arena(set(callers))
        scratch = max((step.call.scratch for step in self.steps if step.call), default=0)
        gap = _PREFETCH_REACH if scratch and self.seats > 1 else 0
        self.scratch_bytes = round_up(scratch, ALIGNMENT) + gap
        for workload in self.workloads.values():
            workload.post_allocation_configure()
        self._drop_repacked_constants()

    @property
    def arena_bytes(self) -> int:
        return self.tensor_bytes + self.seats * self.scratch_bytes

    def _drop_repacked_constants(self) -> None:
        inputs: set[TensorHandle] = set()
        read: set[TensorHandle] = set()
        for step in self.steps:
            inputs.update(step.workload.descriptor.inputs)
            read.update(condition for condition, _ in step.guards)
            read.update(() if step.call else step.workload.descriptor.inputs)
        for handle in inputs - read:
            handle.drop_unless_addressed()

    def accesses(self) -> Iterator[Access]:
        for step, after in zip(self.steps, predecessors(self.tasks), strict=True):
            descriptor = step.workload.descriptor
            reads = [*descriptor.inputs, *(condition for condition, _ in step.guards)]
            yield Access([h for h in reads if not h.is_dropped], descriptor.outputs, after)

    def _place_in_arena(self, elsewhere: set[TensorHandle]) -> tuple[int, int]:
        readers: dict[TensorHandle, set[int]] = defaultdict(set)
        writers: dict[TensorHandle, set[int]] = defaultdict(set)
        accesses = list(self.accesses())
        for index, access in enumerate(accesses):
            for users, handles in ((readers, access.reads), (writers, access.writes)):
                for handle in handles:
                    users[handle.root].add(index)
        roots = [root for root in writers if root not in elsewhere]
        lifetimes = [Lifetime(root.info.nbytes, writers[root], readers[root]) for root in roots]
        memory = plan_memory(lifetimes, [access.after for access in accesses])
        for root, offset in zip(roots, memory.offsets, strict=True):
            root.place(Address(ARENA, offset))
        return memory.nbytes, sum(lifetime.nbytes for lifetime in lifetimes)


def _steps(
    nodes: Sequence[Node], workloads: Mapping[Node, Workload], taps: set[Node], storage: Storage
) -> list[Step]:
    steps: list[Step] = []
    writers: dict[Tensor, frozenset[int]] = defaultdict(frozenset)
    last_tap: frozenset[int] = frozenset()
    for node in nodes:
        after = frozenset().union(*(writers[tensor] for tensor in node.inputs))
        if workload := workloads.get(node):
            guards = [(storage.handle(condition), value) for condition, value in node.guards]
            after |= last_tap if node in taps else frozenset()
            for call in workload.calls if isinstance(workload, NativeWorkload) else [None]:
                steps.append(Step(workload, call, after, guards))
                after = frozenset([len(steps) - 1])
            last_tap = after if node in taps else last_tap
        writers |= dict.fromkeys(node.outputs, after)
    return steps


def _in_own_buffers(
    outputs: Mapping[str, Tensor], storage: Storage
) -> tuple[dict[str, Tensor], list[Node]]:
    """Nodes write outputs straight into the caller's arrays, unless those bytes are shared."""
    separate, copies, taken = {}, [], set()
    for name, tensor in outputs.items():
        if tensor.size and (not storage.is_movable(tensor) or storage.root(tensor) in taken):
            with standing_for(Origin(name)):
                copies.append(Node(Copy(), tensor))
            tensor = copies[-1].output
            tensor.is_constant = False  # each caller gets a copy of its own
        taken.add(storage.root(tensor))
        separate[name] = tensor
    return separate, copies
