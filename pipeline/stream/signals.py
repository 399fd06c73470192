"""Waking tasks of asyncio or trio, from their own loop or from a thread that must not wait."""

from collections.abc import Callable

from pipeline.runtime import completion


class Signal:
    """Made on the loop whose tasks wait for it."""

    def __init__(self) -> None:
        self._inbox = completion.current_inbox()
        self._waiters: list[completion.Signal] = []

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._waiters.append(waiter := self._inbox.new_signal())
            try:
                if not condition():  # a thread may have looked for a waiter just too soon
                    await waiter
            finally:
                self._waiters.remove(waiter)

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def notify_from_thread(self) -> None:
        if self._waiters:
            self._inbox.call_soon(self.notify)
