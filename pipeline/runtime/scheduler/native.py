"""Executing runs. Workers stay inside `work`, and so never take the GIL."""

from pipeline.runtime.scheduler.dataflow import admit, claim, leave, rouse, settle, take
from pipeline.runtime.scheduler.locking import SPIN_NANOSECONDS, lock, sleep, spin, unlock, wake
from pipeline.runtime.scheduler.records import (
    CALLER,
    CANCELLED,
    PYTHON,
    Mailbox,
    Pool,
    Run,
    Step,
    Task,
    Worker,
)
from workloads.cpu.simd import native
from workloads.cpu.simd.structs import bytes_at, null
from workloads.cpu.simd.system import (
    atomic_load,
    atomic_store,
    call,
    field_address,
    flush_subnormals,
    nanoseconds,
    set_float_mode,
)

_CALLER_SLICE = 20_000_000
"""A caller returns to Python this often, in nanoseconds, so that Ctrl-C works."""
_NEVER = 1 << 62


@native
def _is_live(step: Step, run: Run) -> bool:
    for index in range(step.guard_count):
        guard = step.guards + 3 * index
        condition = bytes_at(run.bases[guard[0]] + guard[1])
        if (condition[0] != 0) != (guard[2] != 0):
            return False
    return True


@native
def _execute_chunk(task: Task, chunk: int, scratch: int) -> None:
    run = task.run
    for index in range(task.step_count):
        step = task.steps[index]
        if atomic_load(run, "status"):
            return
        if _is_live(step, run):
            begin, end = 0, step.units
            if task.chunks > 1:
                grains = (step.units + step.grain - 1) // step.grain
                begin = grains * chunk // task.chunks * step.grain
                end = min(end, grains * (chunk + 1) // task.chunks * step.grain)
            fault = call(step.entry, step.arguments, begin, end, run.bases, scratch)
            if fault:
                run.failed_step = step
                atomic_store(run, "status", fault)


@native
def _execute(worker: Worker, deadline: int) -> None:
    task, chunk = worker.task, worker.chunk
    run = task.run
    while chunk >= 0:
        _execute_chunk(task, chunk, run.scratch + worker.seat * run.scratch_bytes)
        if task.chunks == 1 or atomic_load(run, "status") or nanoseconds() > deadline:
            return
        chunk = claim(task, worker.seat)


@native
def execute_alone(run: Run) -> None:
    """The whole of a run of native tasks, without the pool."""
    mode = flush_subnormals()
    run.status = 0
    for index in range(run.task_count):
        for chunk in range(run.tasks[index].chunks):
            _execute_chunk(run.tasks[index], chunk, run.scratch)
    set_float_mode(mode)


@native
def _work(pool: Pool, worker: Worker) -> int:
    """Called with the lock held, and releases it."""
    mode = flush_subnormals()
    now = idle_since = nanoseconds()
    deadline = now + _CALLER_SLICE if worker.role == CALLER else _NEVER
    is_finished = False
    while True:
        if worker.task:
            leave(pool, worker)
        is_finished = worker.run.is_done != 0 if worker.role == CALLER else pool.is_stopping != 0
        if is_finished or now > deadline:
            rouse(pool)
            unlock(pool)
            break
        has_task = take(pool, worker)
        rouse(pool)
        if has_task:
            unlock(pool)
            if worker.role != PYTHON:
                _execute(worker, deadline)
            elif _is_live(worker.task.steps, worker.task.run):
                break
            now = idle_since = nanoseconds()
            lock(pool)
        else:
            if worker.role != PYTHON and now - idle_since < SPIN_NANOSECONDS:
                spin(pool, worker, idle_since)
            else:
                sleep(pool, worker, (deadline - now) // 1000 + 1)
                idle_since = nanoseconds()
            now = nanoseconds()
    set_float_mode(mode)
    return 1 if is_finished else 0


@native
def work(worker: Worker) -> int:
    """Returns 1 when the pool stops or a caller's run is done. Otherwise a caller returns after
    its slice, and a Python worker with a task to execute before it calls again.
    """
    lock(worker.pool)
    return _work(worker.pool, worker)


@native
def submit_and_work(worker: Worker) -> int:
    lock(worker.pool)
    admit(worker.pool, worker.run)
    return _work(worker.pool, worker)


@native
def submit(pool: Pool, run: Run) -> None:
    lock(pool)
    admit(pool, run)
    rouse(pool)
    unlock(pool)


@native
def cancel(pool: Pool, run: Run) -> int:
    lock(pool)
    if not run.is_done and not run.status:
        atomic_store(run, "status", CANCELLED)
        settle(pool, run)
    unlock(pool)
    return 0


@native
def collect(pool: Pool, mailbox: Mailbox) -> int:
    """Empties the mailbox, and returns the address of the first of its runs, which are linked."""
    lock(pool)
    first = field_address(mailbox, "first")[0]
    mailbox.first = null(Run)
    unlock(pool)
    return first  # type: ignore[no-any-return]


@native
def stop(pool: Pool) -> int:
    """Makes every worker return, and cancels the runs that cannot do without them."""
    lock(pool)
    pool.is_stopping, pool.has_news = 1, 1
    while pool.native_sleepers:
        wake(pool, pool.native_sleepers)
    while pool.python_sleepers:
        wake(pool, pool.python_sleepers)
    run = pool.first
    while run:
        following = run.next
        if run.needs_threads:
            atomic_store(run, "status", CANCELLED)
            settle(pool, run)
        run = following
        if pool.to_signal:  # it has room for one
            unlock(pool)
            lock(pool)
            run = pool.first
    unlock(pool)
    return 0
