"""Non-maximum suppression.

The boxes that score enough are copied to scratch, one row for each coordinate. Every pick is then
one pass over those rows, which strikes out its neighbours and finds the best score that is left.
"""

import math
from dataclasses import dataclass

from memory.dtypes import FLOAT32, INT32
from workloads.cpu.kernels.kernel import Kernel
from workloads.cpu.simd import Block, Pointer, Vector, native, select, splat, unrolled
from workloads.cpu.simd.transcendental import exp
from workloads.cpu.simd.values import lowest_bit

_SCORE, _ORIGIN = 4, 5
"""The rows of scratch that follow the four coordinates."""


class SuppressionArguments(Block):
    boxes: Pointer
    scores: Pointer
    most_overlap: Pointer
    least_score: Pointer
    decay: Vector
    """-1 / (2 sigma)"""
    classes: int
    count: int
    limit: int
    picked: Pointer
    picked_scores: Pointer
    counts: Pointer


@dataclass(frozen=True)
class Suppression(Kernel):
    """A unit of work is one class of one image."""

    soft: bool
    lanes: int

    def scratch_bytes(self, count: int) -> int:
        return (_ORIGIN + 1) * (count + self.lanes) * FLOAT32.itemsize

    @native
    def run(self, args: SuppressionArguments, begin: int, end: int, scratch: Pointer) -> int:
        rows = self.rows(args, scratch)
        for unit in range(begin, end):
            candidates, best = self.shortlist(args, unit, rows)
            first, picks = unit * args.limit, 0
            while picks < args.limit and best > args.least_score[0]:
                chosen = self.find(rows, best)
                self.pick(args, rows, chosen, first + picks)
                picks += 1
                best = self.strike_out(args, rows, candidates, chosen)
            args.counts[unit] = picks
            for spare in range(first + picks, first + args.limit):
                args.picked[spare] = 0
                args.picked_scores[spare] = 0
        return 0

    @unrolled
    def rows(self, args: SuppressionArguments, scratch: Pointer) -> list[Pointer]:
        types = [*[FLOAT32] * _ORIGIN, INT32]
        return [scratch.view(t) + row * (args.count + self.lanes) for row, t in enumerate(types)]

    @native
    def shortlist(
        self, args: SuppressionArguments, unit: int, rows: list[Pointer]
    ) -> tuple[int, Vector]:
        """Fills the rows. Returns how many boxes they hold, and the best score."""
        boxes = args.boxes + unit // args.classes * args.count * 4
        scores = args.scores + unit * args.count
        candidates, best = 0, self.struck()
        for start in range(0, args.count, self.lanes):
            found = (scores + start).load(self.lanes, args.count - start, self.struck())
            best = best.at_least(found)
            passing = (found > args.least_score[0]).bits()
            while passing:
                index = start + lowest_bit(passing)
                self.enlist(rows, candidates, boxes + index * 4, scores[index], index)
                candidates, passing = candidates + 1, passing & (passing - 1)
        self.close(rows, candidates)
        return candidates, self.highest(best)

    @unrolled
    def close(self, rows: list[Pointer], candidates: int) -> None:
        """Fills the last vector with boxes that can never be picked."""
        (rows[_SCORE] + candidates).store(self.struck())

    @unrolled
    def enlist(
        self, rows: list[Pointer], place: int, box: Pointer, score: Vector, index: int
    ) -> None:
        one, other = box.load(2), (box + 2).load(2)
        entries = [*one.at_most(other).split(1), *one.at_least(other).split(1), score]
        for row, entry in zip(rows[:_ORIGIN], entries, strict=True):
            row[place] = entry
        rows[_ORIGIN][place] = index

    @native
    def find(self, rows: list[Pointer], score: Vector) -> int:
        start = 0
        while not self.matches(rows, start, score):
            start += self.lanes
        return start + lowest_bit(self.matches(rows, start, score))

    @unrolled
    def matches(self, rows: list[Pointer], start: int, score: Vector) -> int:
        equal: Vector = (rows[_SCORE] + start).load(self.lanes) == score
        return equal.bits()

    @unrolled
    def pick(self, args: SuppressionArguments, rows: list[Pointer], chosen: int, slot: int) -> None:
        args.picked[slot], args.picked_scores[slot] = rows[_ORIGIN][chosen], rows[_SCORE][chosen]
        rows[_SCORE][chosen] = -math.inf

    @native
    def strike_out(
        self, args: SuppressionArguments, rows: list[Pointer], candidates: int, chosen: int
    ) -> Vector:
        """Returns the best score that is left."""
        best, box = self.struck(), self.corners(rows, chosen, 1)
        for start in range(0, candidates, self.lanes):
            best = best.at_least(self.rescore(args, rows, start, box))
        return self.highest(best)

    @unrolled
    def rescore(
        self, args: SuppressionArguments, rows: list[Pointer], start: int, box: list[Vector]
    ) -> Vector:
        overlaps = _overlaps(self.corners(rows, start, self.lanes), box)
        scores = (rows[_SCORE] + start).load(self.lanes)
        if self.soft:
            lowered = scores * exp(overlaps * args.decay * overlaps)
            scores = select(scores > args.least_score[0], lowered, self.struck())
        scores = select(overlaps > args.most_overlap[0], self.struck(), scores)
        (rows[_SCORE] + start).store(scores)
        return scores

    @unrolled
    def corners(self, rows: list[Pointer], start: int, lanes: int) -> list[Vector]:
        return [(row + start).load(lanes) for row in rows[:_SCORE]]

    @unrolled
    def struck(self) -> Vector:
        return splat(-math.inf, FLOAT32, self.lanes)

    @unrolled
    def highest(self, scores: Vector) -> Vector:
        return scores.fold(Vector.at_least)


def _overlaps(a: list[Vector], b: list[Vector]) -> Vector:
    """Intersection over union of boxes that are each (top, left, bottom, right)."""
    height, width = ((a[i + 2].at_most(b[i + 2]) - a[i].at_least(b[i])).at_least(0) for i in (0, 1))
    areas = [(bottom - top) * (right - left) for top, left, bottom, right in (a, b)]
    shared = height * width
    return select(shared > 0, shared / (areas[0] + areas[1] - shared), splat(0, FLOAT32))
