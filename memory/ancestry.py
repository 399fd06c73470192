"""Which steps of a graph come before which, in memory that grows only as the graph does."""

from collections.abc import Collection

_REMEMBERED = 1024
_MASK = (1 << _REMEMBERED) - 1


class Ancestry:
    """It may deny a distant ancestor on one of several branches. It never claims a false one."""

    def __init__(self) -> None:
        self._recent: list[int] = []
        """For each step, bit n says whether the step n places earlier is it or an ancestor."""
        self._floors: list[int] = []
        """For each step, all those below this number are it or ancestors."""

    def add(self, predecessors: Collection[int]) -> None:
        """The next step."""
        step, recent = len(self._recent), 1
        for earlier in predecessors:
            if step - earlier < _REMEMBERED:
                recent |= self._recent[earlier] << step - earlier
        floor = max((self._floors[earlier] for earlier in predecessors), default=0)
        while floor <= step and (recent & _MASK) >> step - floor & 1:
            floor += 1
        self._recent.append(recent & _MASK)
        self._floors.append(floor)

    def leads_to(self, earlier: int, step: int) -> bool:
        """Whether `earlier` is `step` or one of its ancestors."""
        is_recent = earlier <= step and self._recent[step] >> step - earlier & 1
        return bool(is_recent) or earlier < self._floors[step]
