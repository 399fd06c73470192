"""Runs a stage from asyncio or trio. The loop is woken once, when the run ends."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic_ns
from typing import TypeAlias, TypeVar

from memory.pool import ArenaPool
from memory.waiting import Turn
from pipeline.runtime.completion import current_inbox, running_trio
from pipeline.runtime.job import Arrays, Job
from pipeline.runtime.passage import Passage
from pipeline.runtime.stages import Stage

Result = TypeVar("Result")
OnLoop: TypeAlias = Callable[[Callable[[], Awaitable[None]]], None]


def run_stage(stage: Stage, run: Passage) -> Awaitable[Arrays | None]:
    """As `Passage.run_here`, without holding up the loop."""
    if stage.plan.is_tiny:
        return _on_loop(stage, run)
    if stage.has_async_nodes:
        return _with_portal(stage.async_jobs, run)
    return _Errand(stage.async_jobs, run).result()


async def _on_loop(stage: Stage, run: Passage) -> Arrays | None:
    """Doing the work here takes the loop less time than handing it over."""
    asked = monotonic_ns() if run.timing else 0
    # Other tasks get their turn, and it can be cancelled.
    await (running_trio() or asyncio).sleep(0)
    jobs = stage.sync_jobs
    if not (job := jobs.try_acquire()):
        return await _Errand(stage.async_jobs, run).result()
    try:
        return run.run_in(job, asked)
    finally:
        jobs.release(job)


async def _with_portal(jobs: ArenaPool[Job], run: Passage) -> Arrays | None:
    from anyio.from_thread import BlockingPortal

    async with BlockingPortal() as portal:
        try:
            return await _Errand(jobs, run, portal.call).result()
        except Exception as error:
            failure = error  # raised outside, where it is not wrapped in a group
            await portal.stop(cancel_remaining=True)
    raise failure


class _Errand:
    """One stage's run on the workers. The loop's callbacks start it and see it out, so its task
    wakes only for the outcome, and may be cancelled at any point.
    """

    _job: Job | None = None
    """Only while the workers have it. Afterwards it may be another run's."""
    _turn: Turn[Job] | None = None
    _results: Arrays | None = None
    _error: Exception | None = None

    def __init__(self, jobs: ArenaPool[Job], run: Passage, on_loop: OnLoop | None = None) -> None:
        self._jobs, self._run, self._on_loop = jobs, run, on_loop
        self._inbox = current_inbox()
        self._asked = monotonic_ns() if run.timing else 0

    async def result(self) -> Arrays | None:
        inbox, jobs = self._inbox, self._jobs
        self._done = inbox.new_signal()
        try:
            if job := jobs.try_acquire():
                self._start(job)
            else:
                self._turn = Turn(partial(inbox.wake, self._take_turn), self._run.patience)
                jobs.reserve(self._turn)
            await self._done
        except BaseException:
            if self._job:
                self._job.cancel()
            elif turn := self._turn:
                self._turn = None
                jobs.abandon(turn)
            raise
        try:
            if self._error:
                raise self._error
            return self._results
        finally:
            self._error = None  # its traceback leads back here

    def _take_turn(self) -> None:
        if turn := self._turn:  # otherwise it was cancelled while this call was on its way
            self._turn = None
            try:
                self._start(turn.take())
            except Exception as error:
                self._error = error
                self._wake()

    def _start(self, job: Job) -> None:
        try:
            self._results = results = job.new_results(self._run.out)
        except BaseException:
            self._jobs.release(job)
            raise
        if threads := self._run.threads:
            job.limit_threads(threads)
        self._job, job.await_on_loop = job, self._on_loop
        self._inbox.submit(job, self._run.values, results, self._run.patience, self._finish)

    def _finish(self) -> None:
        job, self._job = self._job, None
        assert job and self._results is not None
        try:
            self._results = job.outcome(self._results)
            if self._results is not None and (timing := self._run.timing):
                timing.add(self._asked, job.record.started or job.record.ended, job.record.ended)
        except Exception as error:
            self._error = error
        job.await_on_loop = None
        self._jobs.release(job)
        self._inbox.wake(self._wake)

    def _wake(self) -> None:
        if not self._done.done():
            self._done.set_result(None)


async def prepare(run: Passage) -> Stage:
    """Plans are made one at a time. One that has not begun when its run is cancelled is skipped."""
    is_wanted = True
    try:
        return await off_loop(partial(run.prepare, lambda: is_wanted))
    finally:
        is_wanted = False


async def off_loop(function: Callable[[], Result]) -> Result:
    """If the task is cancelled, the work still finishes, and is there for the next caller."""
    from anyio.to_thread import run_sync

    return await run_sync(function, abandon_on_cancel=True)
