"""Where a run's time and memory go."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import median, median_low
from typing import NamedTuple

from memory import TensorHandle
from memory.handles import ARENA
from pipeline.graph.program import Program
from pipeline.graph.specialise import Segment
from pipeline.runtime.arithmetic import multiply_accumulates
from pipeline.runtime.assignment import Fallbacks
from pipeline.runtime.debugging import require_positive
from pipeline.runtime.job import Arrays
from pipeline.runtime.passage import Passage
from pipeline.runtime.plan import Plan
from pipeline.runtime.probes import only_rearranges
from pipeline.runtime.stages import Settings, Stage, Stages
from pipeline.runtime.stopwatch import Lap, Stopwatch
from workloads.nodes import Node, Tensor, in_order
from workloads.rewrite import Network

_WARMING_RUNS = 2


@dataclass(frozen=True)
class WorkloadProfile:
    name: str
    nodes: tuple[str, ...]
    """The file's nodes that it stands for."""
    backend: str
    layer: str
    kernel: str
    output: str
    macs: int
    """The multiply-accumulates that it makes."""
    seconds: float = 0
    """For how long some worker was in it."""
    busy_seconds: float = 0
    """Added up over the workers."""

    @property
    def gmacs_per_second(self) -> float:
        return self.macs / self.seconds / 1e9 if self.seconds else 0.0


class Span(NamedTuple):
    """A worker's share of a workload, in seconds from the start of the run."""

    workload: int
    worker: int
    """The calling thread is 0."""
    start: float
    end: float


class Buffer(NamedTuple):
    """Bytes of the arena, from the first workload that writes them to the last that reads them."""

    offset: int
    nbytes: int
    first: int
    last: int


@dataclass(frozen=True)
class Profile:
    """Times are medians over the runs."""

    seconds: float
    runs: int
    threads: int
    macs: int
    """Those of the file's own nodes, which Winograd's algorithm undercuts."""
    workloads: list[WorkloadProfile]
    timeline: list[Span]
    """Of the run that took the median time."""
    buffers: list[Buffer]
    arena_bytes: int


def profile(program: Program, settings: Settings, given: Arrays, runs: int) -> Profile:
    require_positive(runs=runs)
    stages = _TimedStages(program, settings)
    timed = [stages.run(given) for _ in range(_WARMING_RUNS + runs)][_WARMING_RUNS:]
    seconds = median_low(taken for taken, _ in timed)
    elapsed, busy = defaultdict(list), defaultdict(list)
    for _, spans in timed:
        by_workload = defaultdict(list)
        for span in spans:
            by_workload[span.workload].append(span)
        for index, own in by_workload.items():
            elapsed[index].append(_covered(own))
            busy[index].append(sum(span.end - span.start for span in own))
    workloads = [
        replace(row, seconds=median(elapsed[index]), busy_seconds=median(busy[index]))
        if index in elapsed
        else replace(row, macs=0)  # on a branch that was not taken
        for index, row in enumerate(stages.rows)
    ]
    plans = [stage.plan for stage in stages.prepared()]
    return Profile(
        seconds,
        runs,
        max(plan.seats for plan in plans),
        stages.macs,
        workloads,
        dict(timed)[seconds],
        stages.buffers,
        max(plan.arena_bytes for plan in plans),
    )


def _covered(spans: list[Span]) -> float:
    """The length of the spans' union. They are in order of their starts."""
    total = reached = 0.0
    for span in spans:
        total += max(0, span.end - max(reached, span.start))
        reached = max(reached, span.end)
    return total


class _TimedStages(Stages):
    """The model's usual plans, with a stopwatch on every step."""

    def __init__(self, program: Program, settings: Settings) -> None:
        super().__init__(program, settings)
        self.rows: list[WorkloadProfile] = []
        self.buffers: list[Buffer] = []
        self.macs = 0
        self._stopwatch = Stopwatch()

    def run(self, given: Arrays) -> tuple[float, list[Span]]:
        run, start = Passage(self, dict(given), {}, 0, None), time.monotonic_ns()
        run.finish_here()
        return (time.monotonic_ns() - start) / 1e9, list(_spans(self._stopwatch.take(), start))

    def _tracked(self, segment: Segment) -> dict[str, Tensor]:
        return {name: each.tensor for name, each in segment.named.items()}

    def _stage(
        self, program: Program, segment: Segment, main: Network, fallbacks: Fallbacks
    ) -> Stage:
        stage = super()._stage(program, segment, main, fallbacks)
        plan, covered, first = stage.plan, _nodes_covered(segment, main, stage.plan), len(self.rows)
        self.macs += sum(map(_macs, Network(segment.outputs).nodes))
        for label, workload in plan.workloads.items():
            layer, info = workload.descriptor.layer, workload.descriptor.info
            macs = multiply_accumulates(
                layer, [i.shape for i in info.inputs], info.outputs[0].shape
            )
            nodes = tuple(covered.get(label.identity, [label.name]))
            described = label.backend or "-", label.kind, workload.kernel, str(info.outputs[0])
            self.rows.append(WorkloadProfile(label.name, nodes, *described, macs))
        rows = {workload: index for index, workload in enumerate(plan.workloads.values(), first)}
        for step in plan.steps:
            self._stopwatch.wrap(step, rows[step.workload])
        self.buffers += _buffers(plan, [rows[step.workload] for step in plan.steps])
        return stage


def _macs(node: Node) -> int:
    return multiply_accumulates(node.layer, [t.shape for t in node.inputs], node.outputs[0].shape)


def _spans(laps: list[Lap], start: int) -> Iterator[Span]:
    workers = {threading.get_ident(): 0}
    for lap in sorted(laps, key=lambda lap: lap.start):
        worker = workers.setdefault(lap.thread, len(workers))
        yield Span(lap.tag, worker, (lap.start - start) / 1e9, (lap.end - start) / 1e9)


def _buffers(plan: Plan, rows: Iterable[int]) -> Iterator[Buffer]:
    users: dict[TensorHandle, list[int]] = defaultdict(list)
    for row, access in zip(rows, plan.accesses(), strict=True):
        for handle in (*access.reads, *access.writes):
            users[handle.root].append(row)
    for root, used_by in users.items():
        if root.constant is None and root.info.size and root.address.base == ARENA:
            yield Buffer(root.address.offset, root.info.nbytes, min(used_by), max(used_by))


def _nodes_covered(segment: Segment, main: Network, plan: Plan) -> Mapping[int, list[str]]:
    """The names of the file's nodes that each workload stands for, by its label's identity.

    A node belongs to the workload that writes its tensor. If fusion removed that tensor, it
    belongs where its readers do.
    """
    working, running = {label.identity for label in plan.workloads}, set(main.nodes)
    homes: dict[str, dict[int, None]] = defaultdict(dict)
    covered: dict[int, list[str]] = defaultdict(list)
    multiplying = {node.origin for node in Network(segment.outputs).nodes if _macs(node)}
    products, by_id = {id(n) for n in main.nodes if _macs(n)}, {id(n): n for n in main.nodes}
    for name, named in reversed(segment.named.items()):
        if named.tensor.is_constant:
            continue
        writer = _writer(main.taps[name], running)
        if writer and id(writer) in working:
            homes[name] = dict.fromkeys(_team(writer, working))
        elif writer:  # a reshape or a join that moves nothing: its parts have writers of their own
            homes[name] = dict.fromkeys(_behind(writer, working))
        if named.origin in multiplying and homes[name] and products.isdisjoint(homes[name]):
            # Its kernel also took the first step of a reader, and so writes no named tensor.
            earliest = next(node for key, node in by_id.items() if key in homes[name])
            homes[name] = dict.fromkeys(_behind(earliest, products))
        for source in named.inputs:
            homes[source] |= homes[name]
        for identity in homes[name]:
            covered[identity].append(named.origin.name)
    return {identity: list(dict.fromkeys(reversed(names))) for identity, names in covered.items()}


def _writer(tensor: Tensor, running: set[Node]) -> Node | None:
    """The node of the plan that computes a tensor's values, in whatever layout."""
    while (node := tensor.producer) and node not in running:
        if not only_rearranges(node) and node.layer.kind != "Dequantize":
            return None
        if node.layer.kind == "Dequantize" and node.inputs[0].dtype.itemsize > 2:
            return None  # of sums, which no kernel stores
        tensor = node.inputs[0]
    return node


def _team(last: Node, working: set[int]) -> Iterator[int]:
    """The workloads that one node became, such as Winograd's three steps."""
    for node in in_order(
        last.outputs, lambda t: not t.producer or t.producer.origin != last.origin
    ):
        if id(node) in working:
            yield id(node)


def _behind(node: Node, wanted: set[int]) -> Iterator[int]:
    """The nearest of the wanted nodes on each way back from a node."""
    for each in (*in_order(node.inputs, lambda t: t.is_constant or id(t.producer) in wanted), node):
        yield from (id(t.producer) for t in each.inputs if id(t.producer) in wanted)
