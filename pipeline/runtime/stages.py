"""A model's plans: one for each segment at each set of shapes, prepared when first needed."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from memory import Array, TensorInfo
from memory.pool import ArenaPool
from pipeline.graph.passes import simplify
from pipeline.graph.program import Program
from pipeline.graph.specialise import Segment, ValuesNeededError, extent_name, specialise
from pipeline.runtime.assignment import assign_and_fuse
from pipeline.runtime.debugging import Tap, debug_node, is_recomputed
from pipeline.runtime.job import Job
from pipeline.runtime.plan import Plan
from workloads.backend import Backend, Progress, WorkloadFactory
from workloads.cpu.cores import usable_cores
from workloads.rewrite import Network

MOST_PLANS = 32
"""Kept for each model. Past that, the one used least recently is dropped."""
_ARENA_BUDGET = 16 << 20
_MOST_ARENAS = 32


@dataclass(frozen=True)
class Settings:
    factories: Mapping[Backend, WorkloadFactory]
    threads: int
    progress: Progress | None


@dataclass(eq=False)
class Entry:
    """Where a segment starts."""

    program: Program
    deciding: tuple[str, ...] = ()
    """The inputs whose values, not just shapes, its plan depends on."""

    def key(self, given: Mapping[str, Array]) -> Hashable:
        shapes = [array.shape for array in given.values()]
        return self, *shapes, *[given[name].tobytes() for name in self.deciding]


class Stage:
    """The plan of one segment, with the arenas to run it in."""

    def __init__(self, segment: Segment, plan: Plan) -> None:
        self.plan = plan
        self.following = Entry(segment.rest) if segment.rest else None
        self.bounded = {name: bounded.axis for name, bounded in segment.bounded.items()}
        self.has_async_nodes = any(workload.is_async for workload in plan.workloads.values())
        # Enough for every core, and for small models enough to queue a batch of requests.
        limit = max(usable_cores() + 1, min(_MOST_ARENAS, _ARENA_BUDGET // (plan.arena_bytes + 1)))
        # Apart, so that `run_sync` on a loop's thread never waits for that loop.
        self.sync_jobs = ArenaPool(partial(Job, plan, is_sync=True), limit)
        self.async_jobs = ArenaPool(partial(Job, plan, is_sync=False), limit)

    def hand_on(self, given: Mapping[str, Array], results: dict[str, Array]) -> dict[str, Array]:
        """The next segment's inputs, or the model's outputs."""
        for name, axis in self.bounded.items():
            extent = results.pop(extent_name(name)).item()
            results[name] = results[name][(slice(None),) * axis + (slice(extent),)].copy()
        if not self.following:
            return results
        known = {**given, **results}
        return {name: known[name] for name in self.following.program.inputs}


class Stages:
    def __init__(self, program: Program, settings: Settings, taps: Sequence[Tap] = ()) -> None:
        self.first = Entry(program)
        self._settings, self.taps = settings, taps
        self._cache: OrderedDict[Hashable, Stage] = OrderedDict()
        self._locks: dict[int, threading.Lock] = {}

    def prepared(self) -> list[Stage]:
        return list(self._cache.values())

    def find(self, entry: Entry, given: Mapping[str, Array]) -> Stage | None:
        key = entry.key(given)
        try:
            self._cache.move_to_end(key)
            return self._cache[key]
        except KeyError:
            return None

    def prepare(
        self, entry: Entry, given: Mapping[str, Array], *, has_values: bool = True
    ) -> Stage:
        # By process, since a fork may come while another thread holds the lock.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if stage := self.find(entry, given):
                return stage
            segment = _specialise(entry, given, has_values=has_values)
            stage = self._cache[entry.key(given)] = Stage(
                segment, self._plan(entry.program, segment)
            )
            if len(self._cache) > MOST_PLANS:
                self._cache.popitem(last=False)
            return stage

    def prepare_shapes(self, blanks: Mapping[str, Array]) -> Stage | None:
        """The first stage for inputs shaped like these, unless it depends on their values."""
        if self.first.deciding:
            return None
        try:
            return self.prepare(self.first, blanks, has_values=False)
        except ValuesNeededError:
            return None

    def _plan(self, program: Program, segment: Segment) -> Plan:
        backends = list(self._settings.factories)
        tapped = {
            name: named.tensor
            for name, named in segment.named.items()
            if not named.tensor.is_constant and any(tap.matches(name) for tap in self.taps)
        }
        main = assign_and_fuse(simplify(Network(segment.outputs, tapped)), backends)
        side = Network(main.taps, settled=frozenset(main.nodes))
        recomputed = {name for name, tensor in side.outputs.items() if is_recomputed(tensor, side)}
        taps = [
            debug_node(
                tap,
                name,
                segment.named[name],
                tensor,
                name in recomputed,
                program.quantization.get(name),
            )
            for name, tensor in assign_and_fuse(side, backends).outputs.items()
            for tap in self.taps
            if tap.matches(name)
        ]
        settings = self._settings
        return Plan(
            segment.inputs,
            main.outputs,
            taps,
            settings.factories,
            settings.threads,
            settings.progress,
        )


def _specialise(entry: Entry, given: Mapping[str, Array], *, has_values: bool) -> Segment:
    while True:
        if entry.deciding and not has_values:
            raise ValuesNeededError(entry.deciding)
        described = {
            name: array.copy() if name in entry.deciding else TensorInfo.of(array)
            for name, array in given.items()
        }
        try:
            return specialise(entry.program, described)
        except ValuesNeededError as error:
            entry.deciding += tuple(error.names)
