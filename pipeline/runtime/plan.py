"""A statically shaped network, made ready to run: workloads, their order, and their memory."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from memory import Address, TensorHandle
from memory.allocation import ALIGNMENT, round_up
from memory.audit import Access
from memory.handles import ARENA
from memory.manager import HOST, MemoryManager
from memory.planner import Lifetime, plan_memory
from pipeline.runtime.assignment import Fallbacks
from pipeline.runtime.crossings import keep_from_caller, with_crossings
from pipeline.runtime.storage import Storage
from pipeline.runtime.tasks import Step, cut_into_tasks, predecessors, seats_for
from workloads.backend import Backend, Progress, WorkloadFactory
from workloads.debug import DebugWorkload
from workloads.layers import Copy
from workloads.nodes import Node, Origin, Tensor, in_order, standing_for
from workloads.transfers import CopyWorkload
from workloads.workload import Workload, WorkloadInfo

_TINY_NANOSECONDS = 20_000
"""Less than it costs to hand a run to a worker and hear back."""
_STEP_NANOSECONDS = 20

_Guards: TypeAlias = Sequence[tuple[TensorHandle, bool]]
_PREFETCH_REACH = 48 << 10
"""A core fetches this far past the end of its scratch memory, and would take another's lines."""


class Label(NamedTuple):
    """The node that a workload was made for."""

    position: int
    name: str
    backend: str | None
    kind: str
    identity: int
    """The node's `id`, for whoever still holds the network."""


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
        fallbacks: Fallbacks | None = None,
    ) -> None:
        """`taps` are `Debug` nodes, in the order that they are to be called."""
        self.fallbacks = fallbacks or {}
        by_id = {backend.id: factory for backend, factory in factories.items()}
        wanted = with_crossings([*(tap.output for tap in taps), *outputs.values()], by_id)
        taps = [token.producer for token in wanted[: len(taps)] if token.producer]
        inputs, outputs = dict(inputs), dict(zip(outputs, wanted[len(taps) :], strict=True))
        nodes = in_order(wanted, lambda tensor: tensor.is_constant)
        storage = Storage(nodes, by_id)
        on_host = [backend for backend, made in factories.items() if made.memory_manager is HOST]
        outputs, copies = _in_own_buffers(outputs, storage, on_host)
        nodes += copies
        self.inputs = {name: tensor.info for name, tensor in inputs.items()}
        self.outputs = {name: tensor.info for name, tensor in outputs.items()}

        created: dict[Node, Workload] = {}
        for node in nodes:
            if node.backend and node not in storage.idle:
                created[node] = by_id[node.backend].create(storage.descriptor(node))
            elif not node.backend:
                own_kind = CopyWorkload if node in copies else DebugWorkload
                created[node] = own_kind(storage.descriptor(node))
        keep_from_caller(inputs, outputs, nodes, created, storage)
        created = {node: created[node] for node in nodes if node in created}
        for backend, factory in by_id.items():
            own = [workload for node, workload in created.items() if node.backend == backend]
            factory.after_workloads_created(own, progress)

        # No node is kept, since through them a plan would hold every folded weight.
        self.workloads = {
            Label(index, node.name, node.backend, node.layer.kind, id(node)): workload
            for index, (node, workload) in enumerate(created.items())
        }
        self._guards = {
            workload: [(storage.handle(condition), value) for condition, value in node.guards]
            for node, workload in created.items()
        }
        steps = _steps(nodes, created, set(taps), self._guards)
        self.seats = seats_for(steps, threads)
        self._schedule(steps)
        callers = [storage.handle(t).root for t in (*inputs.values(), *outputs.values())]
        for base, handle in enumerate(callers, ARENA + 1):
            if handle.constant is None:
                handle.place(Address(base, 0))
        self.spaces, self.unshared_bytes = self._place_in_arenas(callers)
        """The bytes that each run takes in other spaces than the host's, in their bases' order."""
        self.tensor_bytes = self.spaces.pop(HOST)
        scratch = max((step.call.scratch for step in self.steps if step.call), default=0)
        self._gap = _PREFETCH_REACH if scratch > _PREFETCH_REACH // 2 and self.seats > 1 else 0
        self.scratch_bytes = round_up(scratch, ALIGNMENT) + self._gap
        for workload in self.workloads.values():
            workload.post_allocation_configure()
        self._drop_repacked_constants()

    def _schedule(self, steps: list[Step]) -> None:
        self.steps, self.tasks = steps, cut_into_tasks(steps, self.seats)
        self._native = {workload for workload in self._guards if workload.native_calls is not None}
        self.has_python_steps = any(step.call is None for step in steps)
        time = sum(step.call.nanoseconds + _STEP_NANOSECONDS for step in steps if step.call)
        self.is_tiny = not self.has_python_steps and self.seats == 1 and time < _TINY_NANOSECONDS

    def rescheduled(self) -> "Plan":
        """For the workloads' present debug callbacks. In series, the memory plan still holds."""
        if all(workload.native_calls is not None for workload in self._native):
            return self
        steps: list[Step] = []
        for workload, guards in self._guards.items():
            _extend(steps, workload, frozenset(range(len(steps))[-1:]), guards)
        plan = copy.copy(self)
        plan._schedule(steps)
        return plan

    @property
    def arena_bytes(self) -> int:
        return self.tensor_bytes + self.seats * self.scratch_bytes - self._gap

    def _drop_repacked_constants(self) -> None:
        inputs: set[TensorHandle] = set()
        read: set[TensorHandle] = set()
        for step in self._outer_steps().values():
            inputs.update(step.workload.descriptor.inputs)
            read.update(condition for condition, _ in step.guards)
            read.update(() if step.call else step.workload.descriptor.inputs)
        for handle in inputs - read:
            handle.drop_unless_addressed()

    def accesses(self) -> Iterator[Access]:
        for step, after in zip(self.steps, predecessors(self.tasks), strict=True):
            yield Access(*_handles_of(step), after)

    def _outer_steps(self) -> dict[int, Step]:
        """Each workload's first and last. A join has a step for each input, and all list all."""
        around = [None, *(step.workload for step in self.steps), None]
        return {
            i: step
            for i, step in enumerate(self.steps)
            if {around[i], around[i + 2]} != {step.workload}
        }

    def _place_in_arenas(self, callers: list[TensorHandle]) -> tuple[dict[MemoryManager, int], int]:
        readers: dict[TensorHandle, set[int]] = defaultdict(set)
        writers: dict[TensorHandle, set[int]] = defaultdict(set)
        for index, step in self._outer_steps().items():
            for users, handles in zip((readers, writers), _handles_of(step), strict=True):
                for handle in handles:
                    users[handle.root].add(index)
        spaces: dict[MemoryManager, list[TensorHandle]] = {HOST: []}
        theirs = set(callers)
        for root in writers:
            if root not in theirs:
                spaces.setdefault(root.manager, []).append(root)
        sizes = {}
        for index, (manager, roots) in enumerate(spaces.items()):
            lifetimes = [Lifetime(root.info.nbytes, writers[root], readers[root]) for root in roots]
            memory = plan_memory(lifetimes, predecessors(self.tasks))
            for root, offset in zip(roots, memory.offsets, strict=True):
                root.place(Address(ARENA + (index and len(callers) + index), offset))
            sizes[manager] = memory.nbytes
        return sizes, sum(root.info.nbytes for root in spaces[HOST])


def _handles_of(step: Step) -> tuple[Sequence[TensorHandle], Sequence[TensorHandle]]:
    """What it reads, and what it writes."""
    descriptor = step.workload.descriptor
    writes = () if descriptor.layer.is_always_shared else descriptor.outputs
    reads = [*descriptor.inputs, *(condition for condition, _ in step.guards)]
    return [handle for handle in reads if not handle.is_dropped], writes


def _steps(
    nodes: Sequence[Node],
    workloads: Mapping[Node, Workload],
    taps: set[Node],
    guards: Mapping[Workload, _Guards],
) -> list[Step]:
    steps: list[Step] = []
    writers: dict[Tensor, frozenset[int]] = defaultdict(frozenset)
    last_tap: frozenset[int] = frozenset()
    for node in nodes:
        after = frozenset().union(*(writers[tensor] for tensor in node.inputs))
        if workload := workloads.get(node):
            after |= last_tap if node in taps else frozenset()
            after = _extend(steps, workload, after, guards[workload])
            last_tap = after if node in taps else last_tap
        writers |= dict.fromkeys(node.outputs, after)
    return steps


def _extend(
    steps: list[Step], workload: Workload, after: frozenset[int], guards: _Guards
) -> frozenset[int]:
    """Adds a workload's steps, and gives what its readers must wait for."""
    for call in [None] if (calls := workload.native_calls) is None else calls:
        steps.append(Step(workload, call, after, guards))
        after = frozenset([len(steps) - 1])
    return after


def _in_own_buffers(
    outputs: Mapping[str, Tensor], storage: Storage, on_host: Sequence[Backend]
) -> tuple[dict[str, Tensor], list[Node]]:
    """Nodes write outputs straight into the caller's arrays, unless those bytes are shared."""
    separate, copies, taken = {}, [], set()
    for name, tensor in outputs.items():
        if tensor.size and (not storage.is_movable(tensor) or storage.root(tensor) in taken):
            with standing_for(Origin(name)):
                copies.append(Node(Copy(), tensor))
            able = (
                b for b in on_host if not b.why_unsupported(Copy(), WorkloadInfo.of(copies[-1]))
            )
            copies[-1].backend = next((backend.id for backend in able), None)
            tensor = copies[-1].output
            tensor.is_constant = False  # each caller gets a copy of its own
        taken.add(storage.root(tensor))
        separate[name] = tensor
    return separate, copies
