"""A run that taps have joined."""

import itertools
from collections.abc import Awaitable, Iterator, Sequence

import numpy as np

from memory import Array
from pipeline.runtime.debugging import Tap
from pipeline.runtime.job import Arrays
from pipeline.runtime.probes import RUN, Probe
from workloads.errors import ExecutionError

_next_run = itertools.count(1).__next__


class TappedRun:
    """It gathers the tapped tensors of each stage, and calls back when the last has run."""

    def __init__(self, taps: Sequence[Tap]) -> None:
        self.joined = tuple([tap for tap in taps if tap.joins_run()])
        self._number = _next_run()
        self._gathered: list[tuple[Probe, list[Array]]] = []

    def give_number(self, inputs: Arrays) -> None:
        for tap in self.joined:
            if tap.live:
                inputs[RUN] = np.array(self._number)

    def gather(self, probes: Sequence[Probe], results: Arrays) -> None:
        self._gathered += [(probe, [*map(results.pop, probe.keys)]) for probe in probes]

    def _calls(self) -> Iterator[Awaitable[None]]:
        """Makes the calls, and yields what they leave to be awaited."""
        self._gathered.reverse()
        while self._gathered:
            self._calling, arrays = self._gathered.pop()
            if pending := self._calling.call(self._number, *arrays):
                yield pending

    def _failure(self, cause: Exception) -> ExecutionError:
        return ExecutionError(f"the debug callback on {self._calling.about[0]} failed: {cause!r}")

    def call_back(self) -> None:
        """Whatever must be awaited gets a loop of its own, as this thread's may be waiting."""
        calls = self._calls()
        try:
            if first := next(calls, None):
                from anyio.from_thread import start_blocking_portal

                with start_blocking_portal() as portal:
                    for pending in itertools.chain([first], calls):
                        portal.call(_awaited, pending)
        except Exception as cause:
            raise self._failure(cause) from cause

    async def call_back_async(self) -> None:
        try:
            for pending in self._calls():
                await pending
        except Exception as cause:
            raise self._failure(cause) from cause

    def end(self) -> None:
        for tap in self.joined:
            tap.leave_run()


async def _awaited(pending: Awaitable[None]) -> None:
    await pending
