"""The queue for an arena: by priority, without starvation, and bounded on request."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

from memory.errors import PipelineError

Arena = TypeVar("Arena")


class OverloadedError(PipelineError):
    """Too many runs are waiting already. Nothing was started, so it is safe to try again."""


class Turn(Generic[Arena]):
    """A place in a queue. `wake` is called, on any thread, once it has an arena or an error."""

    __slots__ = ("arena", "can_starve", "error", "patience", "wake")

    def __init__(
        self, wake: Callable[[], None], patience: int = 0, can_starve: bool = True
    ) -> None:
        self.wake, self.patience = wake, patience
        self.can_starve = can_starve
        """Whether it may wait for the memory that other pools' runs hold."""
        self.arena: Arena | None = None
        self.error: Exception | None = None

    def take(self) -> Arena:
        arena, self.arena = self.arena, None
        if arena is None:
            assert self.error
            raise self.error
        return arena


class Admission:
    """Counts the turns in several queues, such as all of a model's."""

    def __init__(self, most_waiting: int | None = None) -> None:
        self.most_waiting, self.waiting = most_waiting, 0

    def require_room(self) -> None:
        if self.most_waiting is not None and self.waiting >= self.most_waiting:
            raise OverloadedError(f"the model is busy, and its queue of {self.waiting} is full")


class Queue(Generic[Arena]):
    """A line for each patience. The least patient goes first, until it has passed another line
    as many times as that one's patience. Its pool's lock guards it.
    """

    def __init__(self, admission: Admission) -> None:
        self.admission = admission
        self.lines: dict[int, OrderedDict[Turn[Arena], None]] = {}
        """Only those that have somebody in them."""
        self._passed: dict[int, int] = {}

    def turns(self) -> list[Turn[Arena]]:
        return [turn for line in self.lines.values() for turn in line]

    def add(self, turn: Turn[Arena]) -> None:
        if turn.patience in self.lines:
            self.lines[turn.patience][turn] = None
        else:
            self._passed[turn.patience] = 0
            self.lines[turn.patience] = OrderedDict({turn: None})
        self.admission.waiting += 1

    def discard(self, turn: Turn[Arena]) -> None:
        if (line := self.lines.get(turn.patience)) and turn in line:
            self.admission.waiting -= 1
            if len(line) == 1:
                del self.lines[turn.patience]
            else:
                del line[turn]

    def pop(self) -> Turn[Arena]:
        chosen = min(self.lines)
        if len(self.lines) > 1:
            passed = self._passed
            chosen = max((p for p in self.lines if passed[p] >= p), default=chosen)
            for patience in self.lines:
                passed[patience] = 0 if patience == chosen else passed[patience] + 1
        self.discard(turn := next(iter(self.lines[chosen])))
        return turn
