"""One run at a time of one plan: an arena, and the records that the scheduler works on."""

from __future__ import annotations

import ctypes
import threading
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, TypeAlias

import numpy as np

from memory import Array, WorkingMemory
from memory.allocation import address_of, allocate
from memory.ceiling import naming_exhaustion
from memory.handles import ARENA
from memory.pool import holding_threads
from pipeline.runtime.inline import execute_inline, failure, fits, this_thread, would_take_threads
from pipeline.runtime.plan import Plan
from pipeline.runtime.scheduler import records
from pipeline.runtime.scheduler.workers import new_record, worker_pool
from pipeline.runtime.tasks import Phase, Step
from workloads.errors import ExecutionError
from workloads.workload import FAULTS

Arrays: TypeAlias = dict[str, Array]

_STEP_BYTES = ctypes.sizeof(records.Step)
_SHORT_PHASE = 2_000_000
"""In nanoseconds, by its workload's estimate."""
_FAILURE = object()
"""The key under which a Python step leaves its error among the run's results."""
_empty = np.empty
_traded: dict[int, Array] = {}
"""By address, the arenas that move from job to job."""


class Job:
    """What a run leases. It must stay leased until native code has left its memory."""

    record: Any
    """A `records.Run`, whose fields in Python are all integers."""

    @naming_exhaustion("hold a run's tensors")
    def __init__(self, plan: Plan, *, is_sync: bool) -> None:
        self._plan, self._takes_threads = plan, would_take_threads(plan)
        self.pool = worker_pool()
        self._arena = allocate(plan.arena_bytes)
        self._spaces = []
        for manager, nbytes in plan.spaces.items():
            self._spaces.append(manager.acquire(max(nbytes, 1)))
            weakref.finalize(self, manager.release, self._spaces[-1]).atexit = False
        self._outputs = [(name, info.shape, info.dtype) for name, info in plan.outputs.items()]
        self._lists: list[Array] = []
        self.await_on_loop: Callable[[Callable[[], Awaitable[None]]], None] | None = None

        described = [*plan.inputs.items(), *plan.outputs.items()]
        self._bindings = (records.Binding * len(described))()
        for binding, (name, info) in zip(self._bindings, described, strict=True):
            binding.name, binding.dtype = id(name), id(info.dtype)  # the plan keeps them alive
            binding.ndim, binding.shape = info.ndim, self._listed(info.shape)
        self._bases = np.array(
            [0, address_of(self._arena), *[0] * len(described), *map(address_of, self._spaces)],
            np.int64,
        )
        self.record = new_record(
            records.Run,
            bindings=ctypes.addressof(self._bindings),
            input_count=len(plan.inputs),
            binding_count=len(described),
            array_type=id(np.ndarray),
            pool=self.pool.address,
            is_tiny=plan.is_tiny,
            needs_threads=plan.has_python_steps or not is_sync,
            task_count=len(plan.tasks),
            bases=address_of(self._bases),
            scratch=address_of(self._arena) + plan.tensor_bytes,
            scratch_bytes=plan.scratch_bytes,
            all_seats=(1 << plan.seats) - 1,
            is_done=1,
        )
        self.address = ctypes.addressof(self.record)
        if not is_sync and not plan.has_python_steps:
            self._offer_arena()
        self._lay_out_tasks()
        self._run_here = self.pool.run_here_for(self.address)
        self.start = self.pool.start_for(self.address)
        if is_sync:
            self._caller = self.pool.new_worker(records.CALLER, run=self.address)
            self.record.caller = ctypes.addressof(self._caller)
        self.pool.runs[self.address] = self
        self.pool.start_threads(native=plan.seats > 1 or not is_sync, python=plan.has_python_steps)

    def _offer_arena(self) -> None:
        """Workers may trade it for another job's, so this job frees the one it has at its end."""
        self.record.family = id(self._plan)
        _traded[address_of(self._arena)], bases = self._arena, self._bases
        weakref.finalize(self, lambda: _traded.pop(bases[ARENA], None)).atexit = False
        del self._arena

    def _listed(self, words: Sequence[int]) -> int:
        self._lists.append(np.array(words, np.int64))
        return address_of(self._lists[-1])

    def _lay_out_tasks(self) -> None:
        plan, listed = self._plan, self._listed
        self._steps = (records.Step * len(plan.steps))()
        for record, step in zip(self._steps, plan.steps, strict=True):
            if call := step.call:
                record.entry, record.arguments = call.entry, call.arguments
                record.units, record.grain = call.units, call.grain
            if step.guards:
                record.guard_count = len(step.guards)
                record.guards = listed([n for h, value in step.guards for n in (*h.address, value)])
        successors = defaultdict(list)
        for index, task in enumerate(plan.tasks):
            for earlier in task.after:
                successors[earlier].append(index)
        self._tasks = (records.Task * len(plan.tasks))()
        for index, task in enumerate(plan.tasks):
            lanes = plan.seats if any(phase.chunks > 1 for phase in task.phases) else 1
            self._tasks[index] = records.Task(
                run=self.address,
                phases=self._lay_out_phases(task.phases, lanes),
                phase_count=len(task.phases),
                lanes=lanes,
                claimed=self._counters(lanes),
                done=self._counters(lanes),
                is_python=plan.steps[task.steps.start].call is None,
                dependencies=len(task.after),
                successors=listed(successors[index]),
                successor_count=len(successors[index]),
            )
        self.record.tasks = ctypes.addressof(self._tasks)

    def _lay_out_phases(self, phases: Sequence[Phase], lanes: int) -> int:
        laid_out, ticket = (records.Phase * len(phases))(), 0
        for record, (steps, chunks) in zip(laid_out, phases, strict=True):
            record.steps = ctypes.addressof(self._steps) + steps.start * _STEP_BYTES
            record.step_count, record.chunks, record.first_ticket = len(steps), chunks, ticket
            record.end_ticket = ticket = ticket - (-chunks // lanes)
            call = self._plan.steps[steps.start].call
            record.is_short = chunks == 1 or (call is not None and call.nanoseconds < _SHORT_PHASE)
        return self._listed(memoryview(bytes(laid_out)).cast("q"))

    def _counters(self, lanes: int) -> int:
        self._lists.append(allocate(ctypes.sizeof(records.Counter) * records.SPACING * lanes))
        return address_of(self._lists[-1])

    def new_results(self, out: Arrays | None = None) -> Arrays:
        """`out` has the caller's own arrays for some of them."""
        results = {}
        try:
            for name, shape, dtype in self._outputs:  # a comprehension would cost a call
                results[name] = out[name] if out and name in out else _empty(shape, dtype)
        except MemoryError:
            with naming_exhaustion("hold a run's outputs"):
                raise
        return results

    def limit_threads(self, threads: int) -> None:
        """For its next run only."""
        self.record.barred_seats = -1 << min(threads, self._plan.seats)

    def run_here(self, given: Arrays, patience: int, out: Arrays | None = None) -> Arrays | None:
        """None if `given` does not fit the plan. Even Ctrl-C waits for the workers to leave."""
        results = self.new_results(out)
        if self._takes_threads and this_thread.is_of_pool:
            return self._run_inline(given, results)
        if self._run_here(given, results, patience):
            return self.outcome(results)
        return results

    def run_alone(self, given: Arrays, patience: int) -> Arrays | None:
        """As `run_here` with no help, but also None if that would take a busy worker's core."""
        if not self.pool.has_spare_core:
            return None
        self.limit_threads(1)
        return self.run_here(given, patience)

    def _run_inline(self, given: Arrays, results: Arrays) -> Arrays | None:
        if not fits(self._plan, given):
            return None
        arrays = [*(given[name] for name in self._plan.inputs), *results.values()]
        execute_inline(self._plan, [self._arena, *arrays, *self._spaces], self._wait_for)
        return results

    def cancel(self) -> None:
        self.pool.cancel(self.pool.address, self.address)

    def outcome(self, results: dict[Any, Any]) -> Arrays | None:
        """The results of the run that has just ended, or its error."""
        status = self.record.status
        if _FAILURE in results:
            raise results.pop(_FAILURE)
        if status == records.MISFIT:
            return None
        if status == records.CANCELLED:
            raise ExecutionError("the run was cancelled")
        if status:
            name = self._step_at(self.record.failed_step).workload.name
            raise ExecutionError(f"node {name!r} failed: {FAULTS.get(status, status)}")
        return results

    def _step_at(self, address: int) -> Step:
        return self._plan.steps[(address - ctypes.addressof(self._steps)) // _STEP_BYTES]

    def execute_step(self, step_address: int) -> None:
        """Executes a Python workload, on one of the pool's Python threads."""
        holding_threads.add(threading.get_ident())  # a callback may run another model
        plan, workload = self._plan, self._step_at(step_address).workload
        this_thread.is_of_pool = True
        given, results = map(_object_at, (self.record.inputs, self.record.outputs))
        arrays = [*map(given.get, plan.inputs), *map(results.get, plan.outputs)]
        try:
            workload.perform(WorkingMemory(self._arena, *arrays, *self._spaces), self._wait_for)
        except BaseException as cause:
            results.setdefault(_FAILURE, failure(workload.name, cause))
            self.cancel()

    def _wait_for(self, pending: Awaitable[None]) -> None:
        """On the caller's loop, or for `run_sync` on a loop of its own."""
        import anyio

        has_started = False

        async def awaiting() -> None:
            nonlocal has_started
            has_started = True
            await pending

        try:
            with self.pool.waiting():
                (self.await_on_loop or anyio.run)(awaiting)
        finally:
            if not has_started and isinstance(pending, Coroutine):
                pending.close()


def _object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value
