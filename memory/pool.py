"""Bounded pools of arenas, which share the memory under the ceiling. Each run leases an arena."""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic

from memory.ceiling import ceiling
from memory.waiting import Admission, Arena, Queue, Turn

holding_threads: set[int] = set()
"""Threads that other runs need in order to end, so that waiting there for memory could hang."""

# Taking an idle arena and giving it back need no lock: each is one atomic operation on a list.
_lock = threading.RLock()
_pools: weakref.WeakKeyDictionary[ArenaPool[Any], None] = weakref.WeakKeyDictionary()
_starved: list[ArenaPool[Any]] = []
"""Pools that have callers and no room for one arena. They get the memory that comes free."""


class ArenaPool(Generic[Arena]):
    """Makes arenas as they are needed, up to `limit`. Past that, callers wait their turn."""

    def __init__(
        self,
        create: Callable[[], Arena],
        limit: int,
        nbytes: int = 0,
        admission: Admission | None = None,
    ) -> None:
        """`nbytes` is what each arena counts for under the ceiling."""
        self._create, self.limit, self.nbytes = create, limit, nbytes
        self._is_making_room = False
        self._reset(admission or Admission())
        with _lock:
            _pools[self] = None

    def _reset(self, admission: Admission) -> None:
        self._idle: list[Arena] = []  # the last one used is the warmest
        self._queue: Queue[Arena] = Queue(admission)
        self._waiting = self._queue.lines
        # Weakly, so that a lease which Ctrl-C has lost does not count for ever.
        self._alive: weakref.WeakSet[Arena] = weakref.WeakSet()

    @property
    def created(self) -> int:
        return len(self._alive)

    @property
    def leased(self) -> int:
        return self.created - len(self._idle)

    @property
    def has_idle(self) -> bool:
        return bool(self._idle) and not self._waiting

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self.leased or self._is_making_room)

    def try_acquire(self) -> Arena | None:
        if self._waiting:
            return None
        try:
            return self._idle.pop()
        except IndexError:
            with _lock:
                return self._idle_or_new()

    def acquire(self, patience: int = 0) -> Arena:
        """Blocks until an arena is free."""
        if not self._waiting:
            try:
                return self._idle.pop()
            except IndexError:
                pass
        if (arena := self.try_acquire()) is not None:
            return arena
        (ready := threading.Lock()).acquire()
        can_starve = threading.get_ident() not in holding_threads
        turn: Turn[Arena] = Turn(ready.release, patience, can_starve)
        try:
            self.reserve(turn)
            ready.acquire()
            return turn.take()
        except BaseException:
            self.abandon(turn)
            raise

    def reserve(self, turn: Turn[Arena]) -> None:
        """Joins the queue, after `try_acquire` has failed. `take` the arena or `abandon` it."""
        with _lock:
            self._queue.admission.require_room()
            self._queue.add(turn)
        self._hand_over()

    def abandon(self, turn: Turn[Arena]) -> None:
        with _lock:
            self._queue.discard(turn)
            if turn.arena is not None:
                self._idle.append(turn.take())
        self._hand_over()

    def release(self, arena: Arena) -> None:
        self._idle.append(arena)
        if self._waiting or _starved:
            self._hand_over()

    def trim(self) -> None:
        """Frees the arenas that nobody holds."""
        with _lock:
            while self._free_one():
                pass
        self._hand_over()

    def _free_one(self) -> bool:
        try:
            # At once, since whoever has just released it still refers to it.
            self._alive.discard(self._idle.pop())
        except IndexError:
            return False
        return True

    def _idle_or_new(self) -> Arena | None:
        try:
            return self._idle.pop()
        except IndexError:
            if len(self._alive) >= self.limit or not self._has_room():
                return None
        self._alive.add(arena := self._create())
        return arena

    def _has_room(self) -> bool:
        """False if it has to wait for runs to end. Raises if that would not help."""
        if ceiling.limit is None:
            return True
        if _starved and _starved[0] is not self:
            return False
        if not self._alive:
            try:
                self._is_making_room = True
                require_room(self.nbytes)
            finally:
                self._is_making_room = False
        return _free_idle_arenas(self.nbytes)

    def _hand_over(self) -> None:
        served: list[Turn[Any]] = []
        try:
            with _lock:
                while _starved and not _starved[0]._serve(served):
                    del _starved[0]
                if self._serve(served) and self not in _starved:
                    _starved.append(self)
        finally:
            for turn in served:
                turn.wake()

    def _serve(self, served: list[Turn[Any]]) -> bool:
        """Gives out what arenas it can. True if it is starved."""
        while self._waiting:
            arena = error = None
            try:
                if (arena := self._idle_or_new()) is None:
                    break
            except Exception as failure:  # the waiter's to raise, not the releaser's
                error = failure
            served.append(turn := self._queue.pop())
            turn.arena, turn.error = arena, error
        if not self._waiting or self._alive:
            return False
        for turn in self._queue.turns():
            if not turn.can_starve:
                self._queue.discard(turn)
                turn.error = ceiling.refusal(self.nbytes, " beside runs that this thread holds up")
                served.append(turn)
        return bool(self._waiting)


def arena_bytes() -> int:
    with _lock:
        return sum(pool.created * pool.nbytes for pool in _pools)


def require_room(nbytes: int) -> None:
    """Evicts until the weights leave room for one arena of this size, or raises."""

    def fits() -> bool:
        return ceiling.limit is None or ceiling.weight_bytes + nbytes <= ceiling.limit

    with _lock:
        if fits():
            return
        if nbytes <= (ceiling.limit or 0):
            evictions = [cache.evictions() for cache in ceiling.caches]
            while evictions:
                evictions = [each for each in evictions if not fits() and next(each, 1) is None]
            if not fits():
                gc.collect()  # a forgotten model may be part of a cycle
        if not fits():
            raise ceiling.refusal(nbytes)


def _free_idle_arenas(nbytes: int) -> bool:
    """Whether there is then room for `nbytes` more."""
    if ceiling.limit is None:
        return True
    excess = ceiling.weight_bytes + arena_bytes() + nbytes - ceiling.limit
    for pool in list(_pools):
        while excess > 0 and pool._free_one():
            excess -= pool.nbytes
    return excess <= 0


def fit_under_ceiling() -> None:
    """For when the limit or the weights have changed."""
    with _lock:
        _free_idle_arenas(0)
        waiting = [pool for pool in _pools if pool._waiting]
    for pool in waiting:
        pool._hand_over()


def _forget_leases() -> None:
    """The runs that held them did not come through the fork."""
    global _lock
    _lock = threading.RLock()
    _starved.clear()
    holding_threads.clear()
    for pool in _pools:
        pool._queue.admission.waiting = 0
        pool._reset(pool._queue.admission)


os.register_at_fork(after_in_child=_forget_leases)
