"""Cuts a plan's steps into the tasks that the scheduler hands out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from memory import TensorHandle
from pipeline.runtime.scheduler.workers import MOST_WORKERS
from workloads.workload import NativeCall, Workload

# In nanoseconds, by the workloads' own rough estimates.
_SMALLEST_SHARED_RUN = 25_000
_SMALLEST_CHUNK = 2_500
_USUAL_CHUNK = 20_000
_LONGEST_SHARED_CHAIN = 15_000
_LONGEST_TASK = 2_000_000  # what cancelling or a more urgent run may have to wait for
_CHUNKS_PER_SEAT = 4
_MOST_REPEATED = 0.02


@dataclass(frozen=True)
class Step:
    """One native call of a workload, or with no call the whole of a Python workload."""

    workload: Workload
    call: NativeCall | None
    after: frozenset[int]
    guards: Sequence[tuple[TensorHandle, bool]]


@dataclass
class Task:
    steps: range
    chunks: int
    after: set[int] = field(default_factory=set)


def seats_for(steps: Sequence[Step], threads: int) -> int:
    """Waking a second worker would cost a tiny run more than it saves."""
    total = sum(step.call.nanoseconds for step in steps if step.call)
    return threads if total >= _SMALLEST_SHARED_RUN else 1


def cut_into_tasks(steps: Sequence[Step], seats: int) -> list[Task]:
    """A large step is a task of several chunks, and a chain of small ones is a single task."""
    tasks: list[Task] = []
    task_of: list[int] = []
    longest = _LONGEST_TASK if seats == 1 else _LONGEST_SHARED_CHAIN
    # A fixed order lets memory be reused most, and costs one worker nothing.
    is_serial = seats == 1 and all(step.call for step in steps)
    room = 0.0
    for index, step in enumerate(steps):
        chunks = _chunks(step.call, seats) if step.call else 1
        time = step.call.nanoseconds if step.call and chunks == 1 else float("inf")
        waits_for_python = any(steps[earlier].call is None for earlier in step.after)
        if time <= room and not waits_for_python:
            tasks[-1].steps = range(tasks[-1].steps.start, index + 1)
        else:
            tasks.append(Task(range(index, index + 1), chunks))
            if is_serial and index:
                tasks[-1].after.add(task_of[-1])
            room = -1 if waits_for_python else longest
        room -= time
        task_of.append(len(tasks) - 1)
        tasks[-1].after |= {task_of[earlier] for earlier in step.after} - {len(tasks) - 1}
    return tasks


def _chunks(call: NativeCall, seats: int) -> int:
    time, wanted = call.nanoseconds, 1
    if seats > 1 and time >= 2 * _SMALLEST_CHUNK:
        # Several for each seat, so that a worker that is late or slow holds nobody up.
        usual = max(_USUAL_CHUNK, call.startup / _MOST_REPEATED)
        each = min(_CHUNKS_PER_SEAT, max(1, int(time / seats / usual)))
        wanted = min(seats * each, int(time / _SMALLEST_CHUNK))
    wanted = max(wanted, int(time / _LONGEST_TASK / seats) * seats)
    return max(1, min(wanted, -(-call.units // call.grain), MOST_WORKERS))


def predecessors(tasks: Sequence[Task]) -> list[set[int]]:
    """For each step, those that the scheduler finishes directly before it."""
    return [
        {step - 1} if step > task.steps.start else {tasks[other].steps[-1] for other in task.after}
        for task in tasks
        for step in task.steps
    ]
