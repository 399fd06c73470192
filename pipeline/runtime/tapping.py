"""A run that taps have joined."""

import itertools
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack

import numpy as np

from pipeline.runtime.debugging import Tap
from pipeline.runtime.job import Arrays
from pipeline.runtime.probes import RUN, Probe
from pipeline.runtime.stages import Stage
from workloads.errors import ExecutionError

_next_run = itertools.count(1).__next__


class TappedRun:
    """It gathers the tapped tensors of each stage, and calls back when the last has run."""

    def __init__(self, taps: Sequence[Tap]) -> None:
        self.joined = tuple([tap for tap in taps if tap.joins_run()])
        self._number = _next_run()
        self._gathered: list[tuple[Sequence[Probe], Arrays]] = []

    def give_number(self, inputs: Arrays) -> None:
        for tap in self.joined:
            if tap.live:
                inputs[RUN] = np.array(self._number)

    def gather(self, probes: Sequence[Probe], results: Arrays) -> None:
        arrays = {key: results.pop(key) for probe in probes for key in probe.keys}
        self._gathered.append((probes, arrays))

    def steady(self, stage: Stage) -> "SteadyStage | None":
        is_steady = self.joined and all(tap.is_steady for tap in self.joined)
        return SteadyStage(stage, self.joined) if is_steady else None

    def call_back(self) -> None:
        _call_back(self._number, self._gathered)

    async def call_back_async(self) -> None:
        try:
            for probes, arrays in self._gathered:
                for probe in probes:
                    if pending := probe.call(self._number, *map(arrays.pop, probe.keys)):
                        await pending
        except Exception as cause:
            raise _failure(probe, cause) from cause

    def end(self) -> None:
        for tap in self.joined:
            tap.leave_run()


class SteadyStage:
    """A model's only stage, with taps that join every run: a shorter way than a `Passage`."""

    def __init__(self, stage: Stage, taps: Sequence[Tap]) -> None:
        self._stage, self._taps = stage, taps

    def run_here(self, given: Arrays, patience: int) -> Arrays | None:
        """As `Stage.run_here`, and calls back. Also None if a tap has just been removed."""
        stage, joined = self._stage, []
        try:
            for tap in self._taps:
                if not tap.joins_run():
                    return None
                joined.append(tap)
            if results := stage.run_here(
                given, patience, stage.lend() if stage.recyclers else None
            ):
                _call_back(_next_run(), [(stage.probes, results)])
            return results
        finally:
            for tap in joined:
                tap.leave_run()


def _call_back(run: int, gathered: Sequence[tuple[Sequence[Probe], Arrays]]) -> None:
    """Takes each probe's arrays out of those of its stage."""
    loop = None
    try:
        for probes, arrays in gathered:
            for probe in probes:
                if pending := probe.call(run, *map(arrays.pop, probe.keys)):
                    loop = loop or _OwnLoop()
                    loop.wait_for(pending)
    except Exception as cause:
        raise _failure(probe, cause) from cause
    finally:
        if loop:
            loop.close()


def _failure(probe: Probe, cause: Exception) -> ExecutionError:
    return ExecutionError(f"the debug callback on {probe.about[0]} failed: {cause!r}")


class _OwnLoop(ExitStack):
    """For what a callback leaves to be awaited, as this thread's loop may be waiting."""

    def __init__(self) -> None:
        from anyio.from_thread import start_blocking_portal

        super().__init__()
        self._portal = self.enter_context(start_blocking_portal())

    def wait_for(self, pending: Awaitable[None]) -> None:
        try:
            self._portal.call(_awaited, pending)
        except BaseException as error:  # such as Ctrl-C, which must cancel what is pending
            self.__exit__(type(error), error, error.__traceback__)
            raise


async def _awaited(pending: Awaitable[None]) -> None:
    await pending
