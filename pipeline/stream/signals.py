"""Waking a task of asyncio or trio, from its own loop or from a thread that must not wait."""

import contextlib
from collections.abc import Callable
from typing import Any

import anyio
import anyio.lowlevel


class Signal:
    """Made on the loop whose tasks wait for it."""

    def __init__(self) -> None:
        loop: Any = anyio.lowlevel.current_token().native_token
        self._call_soon = getattr(loop, "call_soon_threadsafe", None) or loop.run_sync_soon
        self._event: anyio.Event | None = None

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            event = self._event = self._event or anyio.Event()
            if not condition():  # a thread may have looked for the event just before it was there
                await event.wait()

    def notify(self) -> None:
        if event := self._event:
            self._event = None
            event.set()

    def notify_from_thread(self) -> None:
        if self._event:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._call_soon(self.notify)
