"""A model's plans: one for each segment at each set of shapes, prepared when first needed."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from memory import Array, TensorInfo
from memory.ceiling import ceiling
from memory.pool import ArenaPool
from memory.waiting import Admission
from pipeline.graph.passes import simplify
from pipeline.graph.program import Program
from pipeline.graph.specialise import Segment, ValuesNeededError, extent_name, specialise
from pipeline.runtime.assignment import Fallbacks, assign_and_fuse
from pipeline.runtime.debugging import Tap, debug_nodes, tapped_tensors
from pipeline.runtime.job import Arrays, Job
from pipeline.runtime.limits import admit, need_of
from pipeline.runtime.plan import Plan
from pipeline.runtime.scheduler.workers import pool_size
from workloads.backend import Backend, Progress, WorkloadFactory
from workloads.rewrite import Network

MOST_PLANS = 32
"""Kept for each model. Past that, the one used least recently is dropped."""
_ARENA_BUDGET = 16 << 20
_MOST_ARENAS = 32
_IDLE_ARENA_BUDGET = 256 << 20
"""Plans used less recently than those that fill this give up their arenas."""


@dataclass(frozen=True)
class Settings:
    factories: Mapping[Backend, WorkloadFactory]
    threads: int
    progress: Progress | None
    admission: Admission = field(default_factory=Admission)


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

    def __init__(self, segment: Segment, plan: Plan, admission: Admission) -> None:
        admit(plan)
        self.plan, self.need = plan, need_of(plan)
        self._as_planned, self._admission = plan, admission
        self.following = Entry(segment.rest) if segment.rest else None
        self.bounded = {name: bounded.axis for name, bounded in segment.bounded.items()}
        self.has_async_nodes = any(workload.is_async for workload in plan.workloads.values())
        self._make_pools()
        alive = weakref.ref(self)  # a cycle would keep the arenas after `close`

        def reschedule() -> None:
            if stage := alive():
                stage._reschedule()

        for workload in plan.workloads.values():
            workload.on_callback_change = reschedule

    def _reschedule(self) -> None:
        """Runs in flight keep the jobs that they have."""
        if (plan := self._as_planned.rescheduled()) is not self.plan:
            self.plan = plan
            self._make_pools()

    def _make_pools(self) -> None:
        plan, admission = self.plan, self._admission
        # Enough for every core, and for small models enough to queue a batch of requests.
        limit = max(pool_size() + 1, min(_MOST_ARENAS, _ARENA_BUDGET // (plan.arena_bytes + 1)))
        # Apart, so that `run_sync` on a loop's thread never waits for that loop.
        self.sync_jobs, self.async_jobs = (
            ArenaPool(partial(Job, plan, is_sync=is_sync), limit, self.need.total, admission)
            for is_sync in (True, False)
        )

    def run_here(self, given: Arrays, patience: int) -> Arrays | None:
        """None if `given` lacks an input, as a dense array of the planned shape and type."""
        jobs = self.sync_jobs
        job = jobs.acquire(patience)
        try:
            return job.run_here(given, patience)
        finally:
            jobs.release(job)

    def hand_on(self, given: Arrays, results: Arrays) -> Arrays:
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
        self.recent: tuple[Stage, Arrays] | None = None
        """The last run's only stage, if shapes alone chose it, and fresh state for those shapes."""
        ceiling.caches.add(self)

    def evictions(self) -> Iterator[None]:
        """Drops an idle plan at each step, starting with the one used least recently."""
        for key in list(self._cache):
            if self._drop_if_idle(key):
                yield

    def _drop_if_idle(self, key: Hashable) -> bool:
        stage = self._cache.get(key)
        if not stage or stage.sync_jobs.is_busy or stage.async_jobs.is_busy:
            return False
        self.recent = None
        return self._cache.pop(key, None) is not None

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
            plan = self._plan(entry.program, segment)
            stage = self._cache[entry.key(given)] = Stage(segment, plan, self._settings.admission)
            if len(self._cache) > MOST_PLANS:
                self._cache.popitem(last=False)
            self._trim_arenas()
            return stage

    def _trim_arenas(self) -> None:
        held = 0
        for stage in reversed(self.prepared()):
            for jobs in (stage.sync_jobs, stage.async_jobs):
                held += jobs.created * stage.plan.arena_bytes
                if held > _IDLE_ARENA_BUDGET:
                    jobs.trim()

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
        tapped = tapped_tensors(segment, self.taps)
        fallbacks: Fallbacks = {}
        main = assign_and_fuse(simplify(Network(segment.outputs, tapped)), backends, fallbacks)
        side = Network(main.taps, settled=frozenset(main.nodes))
        taps = debug_nodes(self.taps, program, segment, side, assign_and_fuse(side, backends))
        settings = self._settings
        return Plan(
            segment.inputs,
            main.outputs,
            taps,
            settings.factories,
            settings.threads,
            settings.progress,
            fallbacks,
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
