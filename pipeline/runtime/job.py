"""One run at a time of one plan: an arena, and the records that the scheduler works on."""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import numpy as np

from memory import Array, WorkingMemory
from memory.allocation import address_of, allocate
from memory.handles import ARENA
from pipeline.runtime.plan import Plan
from pipeline.runtime.scheduler import records
from pipeline.runtime.scheduler.workers import new_record, worker_pool
from workloads.errors import ExecutionError
from workloads.workload import FAULTS

_STEP_BYTES = ctypes.sizeof(records.Step)


class Job:
    """What a run leases. Between `bind` and `results`, native code may be using its memory."""

    def __init__(self, plan: Plan, *, is_sync: bool) -> None:
        self._plan = plan
        self.pool = worker_pool()
        self._arena = allocate(plan.arena_bytes)
        self._inputs = list(enumerate(plan.inputs, ARENA + 1))
        first_output = ARENA + 1 + len(plan.inputs)
        self._outputs = [
            (base, name, info.shape, info.dtype)
            for base, (name, info) in enumerate(plan.outputs.items(), first_output)
        ]
        self._bases = allocate(8 * (first_output + len(plan.outputs))).data.cast("q")
        self._bases[ARENA] = address_of(self._arena)
        self._given: Mapping[str, Array] = {}
        self._results: dict[str, Array] = {}
        self._error: ExecutionError | None = None
        self.await_on_loop: Callable[[Callable[[], Awaitable[None]]], None] | None = None

        record: Any = new_record(
            records.Run,
            task_count=len(plan.tasks),
            bases=ctypes.addressof(ctypes.c_char.from_buffer(self._bases)),
            scratch=address_of(self._arena) + plan.tensor_bytes,
            scratch_bytes=plan.scratch_bytes,
            seats=(1 << plan.seats) - 1,
            is_done=1,
        )
        self.record, self.address = record, ctypes.addressof(record)
        self._lay_out_tasks()
        if is_sync:
            self._caller = self.pool.new_worker(records.CALLER)
            self._caller.run = self.address
            self._caller_address = ctypes.addressof(self._caller)
            self.record.caller = self._caller_address
        self.pool.runs[self.address] = self
        has_python = any(step.call is None for step in plan.steps)
        self.pool.start_threads(native=plan.seats > 1 or not is_sync, python=has_python)

    def _lay_out_tasks(self) -> None:
        plan = self._plan
        self._lists: list[Array] = []

        def listed(words: list[int]) -> int:
            self._lists.append(np.array(words, np.int64))
            return address_of(self._lists[-1])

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
            self._tasks[index] = records.Task(
                run=self.address,
                steps=ctypes.addressof(self._steps) + task.steps.start * _STEP_BYTES,
                step_count=len(task.steps),
                chunks=task.chunks,
                is_python=plan.steps[task.steps.start].call is None,
                dependencies=len(task.after),
                successors=listed(successors[index]),
                successor_count=len(successors[index]),
            )
        self.record.tasks = ctypes.addressof(self._tasks)

    def bind(self, given: Mapping[str, Array], patience: int) -> None:
        """Points the run at the caller's inputs and at new outputs."""
        bases, results = self._bases, {}
        for base, name in self._inputs:
            bases[base] = address_of(given[name])
        for base, name, shape, dtype in self._outputs:
            results[name] = array = np.empty(shape, dtype)
            bases[base] = address_of(array)
        self._given, self._results = given, results
        self.record.patience = patience

    def run_here(self) -> None:
        """Works on the run until it is done. If interrupted, waits for the workers to leave it."""
        pool = self.pool
        try:
            if not pool.submit_and_work(self._caller_address):
                while not pool.work(self._caller_address):
                    pass  # Python handles signals here
        except BaseException:
            self._drain()
            raise

    def _drain(self) -> None:
        while not self.record.is_done:
            try:
                self.cancel()
                self.pool.work(self._caller_address)
            except KeyboardInterrupt:
                continue  # the first one is on its way to the caller
        self._forget()

    def cancel(self) -> None:
        self.pool.cancel(self.pool.address, self.address)

    def results(self) -> dict[str, Array]:
        """The outputs of the run that has just ended, or its error."""
        results, error, status = self._results, self._error, self.record.status
        self._forget()
        if error:
            raise error
        if status == records.CANCELLED:
            raise ExecutionError("the run was cancelled")
        if status:
            name = self._step_at(self.record.failed_step).workload.name
            raise ExecutionError(f"node {name!r} failed: {FAULTS.get(status, status)}")
        return results

    def _forget(self) -> None:
        self._given = self._results = self._error = self.await_on_loop = None  # type: ignore[assignment]

    def _step_at(self, address: int) -> Any:
        return self._plan.steps[(address - ctypes.addressof(self._steps)) // _STEP_BYTES]

    def execute_step(self, step_address: int) -> None:
        """Executes a Python workload, on one of the pool's Python threads."""
        workload = self._step_at(step_address).workload
        inputs = (self._given[name] for _, name in self._inputs)
        memory = WorkingMemory(self._arena, *inputs, *self._results.values())

        async def awaiting() -> None:
            await workload.execute(memory)

        try:
            if not workload.is_async:
                workload.execute(memory)
            elif self.await_on_loop:
                self.await_on_loop(awaiting)
            else:
                import anyio

                anyio.run(awaiting)
        except BaseException as cause:
            if not self._error:
                self._error = ExecutionError(f"node {workload.name!r} failed: {cause!r}")
                self._error.__cause__ = cause
            self.cancel()
