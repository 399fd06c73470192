"""A bounded pool of arenas. Each concurrent run leases one."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Arena = TypeVar("Arena")


class ArenaPool(Generic[Arena]):
    """Makes arenas as they are needed, up to `limit`. Past that, callers wait their turn."""

    def __init__(self, create: Callable[[], Arena], limit: int) -> None:
        self._create, self.limit = create, limit
        self._reset()
        _pools.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[Arena] = []  # the last one used is the warmest
        self._waiting: deque[Future[Arena]] = deque()
        # Weakly, so that a lease which Ctrl-C has lost does not count for ever.
        self._alive: weakref.WeakSet[Arena] = weakref.WeakSet()

    @property
    def created(self) -> int:
        return len(self._alive)

    @property
    def leased(self) -> int:
        return self.created - len(self._idle)

    def try_acquire(self) -> Arena | None:
        return None if self._waiting else self._idle_or_new()

    def _idle_or_new(self) -> Arena | None:
        try:
            return self._idle.pop()
        except IndexError:
            with self._lock:
                if self.created >= self.limit:
                    return None
                self._alive.add(arena := self._create())
                return arena

    def acquire(self) -> Arena:
        """Blocks until an arena is free."""
        if not self._waiting:
            try:
                return self._idle.pop()
            except IndexError:
                pass
        if (arena := self.try_acquire()) is not None:
            return arena
        turn = self.reserve()
        try:
            return turn.result()
        except BaseException:
            self.abandon(turn)
            raise

    def reserve(self) -> Future[Arena]:
        """Joins the queue, after `try_acquire` has failed. Take the result or `abandon` it."""
        from concurrent.futures import Future

        turn: Future[Arena] = Future()
        self._waiting.append(turn)
        try:
            self._hand_over()
        except BaseException:
            turn.cancel()
            raise
        return turn

    def abandon(self, turn: Future[Arena]) -> None:
        if not turn.cancel():
            self.release(turn.result())
        self._hand_over()

    def release(self, arena: Arena) -> None:
        self._idle.append(arena)
        if self._waiting:
            self._hand_over()

    def trim(self) -> None:
        """Frees the arenas that nobody holds."""
        self._idle.clear()
        self._hand_over()

    def _hand_over(self) -> None:
        # Both lists are only ever pushed and popped, each of which is atomic.
        while self._waiting and (arena := self._idle_or_new()) is not None:
            try:
                turn = self._waiting.popleft()
            except IndexError:
                turn = None
            if turn and turn.set_running_or_notify_cancel():
                turn.set_result(arena)
            else:
                self._idle.append(arena)


_pools: weakref.WeakSet[ArenaPool[Any]] = weakref.WeakSet()


def _forget_leases() -> None:
    """The runs that held them did not come through the fork."""
    for pool in _pools:
        pool._reset()


os.register_at_fork(after_in_child=_forget_leases)
