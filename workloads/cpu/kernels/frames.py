"""From a camera frame to a model's input, one output row at a time.

Only the source pixels that an output blends are read. Each is converted and clipped before it is
blended: at a sharp edge, YUV often lies outside RGB's range, and clipping afterwards differs by
up to 8 levels from converting the whole frame first.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from memory.dtypes import FLOAT32, FLOAT64, INT32, INT64
from workloads.cpu.kernels.kernel import Kernel
from workloads.cpu.simd import Block, Pointer, Vector, fma, join, native, select, splat, unrolled
from workloads.cpu.simd.integers import nearest_integer
from workloads.cpu.simd.structs import bytes_at
from workloads.cpu.simd.values import listed
from workloads.layers.images import ACROSS, DOWN, Geometry, Spacing, Sweep

_WORD = 4


class FrameArguments(Block):
    addresses: Pointer
    geometry: Pointer
    width: int
    room: int
    """The width, rounded up to whole vectors."""
    gains: tuple[Vector, ...]
    biases: tuple[Vector, ...]
    padding: tuple[Vector, ...]
    out: Pointer


class Lines(NamedTuple):
    """The scratch memory: lines with a word for each output column."""

    levels: list[Pointer]
    """The row so far, for each output channel."""
    right_shares: Pointer
    offsets: list[Pointer]
    """For each source channel, of the word of a row that holds both of the column's samples."""
    left_shifts: list[Pointer]
    right_shifts: list[Pointer]


SCRATCH_BYTES_PER_COLUMN = 13 * _WORD


@dataclass(frozen=True)
class Frames(Kernel):
    """A unit of work is one output row. Sizes, strides and formats are all read at run time."""

    lanes: int

    @property
    def label(self) -> str:
        return "read frame"

    @native
    def run(self, args: FrameArguments, begin: int, end: int, scratch: Pointer) -> int:
        by_words, is_interleaved = _pairs_fit_words(args), _chroma_is_interleaved(args)
        for column in range(0, args.width if by_words else 0, self.lanes):
            self.tabulate(args, scratch, column, is_interleaved)
        colours = _colours(args)
        for row in range(begin, end):
            first, stop, left, right = _outline(args, row)
            for y in range(first, stop if by_words else first):
                rows, share = _source_rows(args, y), _row_share(args, row, y)
                if is_interleaved:
                    shared = _with_chroma_as_one(args, rows)
                    for column in range(0, args.width, self.lanes):
                        self.add_pairs(args, scratch, colours, shared, share, y > first, column)
                else:
                    for column in range(0, args.width, self.lanes):
                        self.add_pairs(args, scratch, colours, rows, share, y > first, column)
            for column in range(0, 0 if by_words else args.width, self.lanes):
                levels = self.nothing(args)
                for tap in range(_taps_across(args)):
                    offsets, shares = self.tap(args, column, tap)
                    for y in range(first, stop):
                        weights = shares * _row_share(args, row, y)
                        levels = _add_bytes(
                            levels, colours, _source_rows(args, y), offsets, weights
                        )
                _keep(args, scratch, column, levels)
            for column in range(0, args.width, self.lanes):
                self.finish(args, scratch, left, right, row, column)
        return 0

    @unrolled
    def tabulate(
        self, args: FrameArguments, scratch: Pointer, column: int, is_interleaved: bool
    ) -> None:
        sweep, lines = _geometry(args).sweep(ACROSS), _lines(args, scratch, column)
        start = _start(sweep, self._columns(column))
        left, last = start.astype(INT32), _last(sweep)
        lines.right_shares.store(_share(sweep, start, left + 1))
        for source in range(3):
            spacing, skew, slack = _spacing(args, source, ACROSS), 0, 0
            if source:  # one word serves both, from whichever of them comes first
                slack = select(is_interleaved, 1, 0)
                skew = slack * (args.addresses[source] > args.addresses[3 - source]).astype(INT64)
            # Near the end of a row the word starts early, so as not to read past it.
            offset = _offset(spacing, left).at_most(_offset(spacing, last) + slack - (_WORD - 1))
            lines.offsets[source].store(offset)
            for shifts, x in ((lines.left_shifts, left), (lines.right_shifts, left + 1)):
                shifts[source].store((_offset(spacing, x.at_most(last)) + skew - offset) * 8)

    @unrolled
    def add_pairs(
        self,
        args: FrameArguments,
        scratch: Pointer,
        colours: list[list[Vector]],
        rows: list[Pointer],
        share: Vector,
        is_begun: bool,
        column: int,
    ) -> None:
        lines, lanes = _lines(args, scratch, column), self.lanes
        # Plain loads, since gather instructions are slower than these on most CPUs.
        words = [
            join([(row + offsets[lane]).view(INT32)[0] for lane in range(lanes)])
            for row, offsets in zip(rows, lines.offsets, strict=False)
        ]
        left, right = (
            _converted(
                colours,
                [
                    words[min(i, len(words) - 1)] >> line.load(lanes) & 255
                    for i, line in enumerate(shifts)
                ],
            )
            for shifts in (lines.left_shifts, lines.right_shifts)
        )
        for line, a, b in zip(lines.levels, left, right, strict=False):
            blended = fma(b - a, lines.right_shares.load(lanes), a)
            line.store(fma(blended, share, select(is_begun, line.load(lanes), 0)))

    @unrolled
    def nothing(self, args: FrameArguments) -> list[Vector]:
        return [splat(0, FLOAT32, self.lanes) for _ in args.gains]

    @unrolled
    def tap(self, args: FrameArguments, column: int, tap: int) -> tuple[list[list[Vector]], Vector]:
        sweep = _geometry(args).sweep(ACROSS)
        start = _start(sweep, self._columns(column))
        cells = start.astype(INT32) + tap
        x = cells.at_most(_last(sweep)).astype(INT64)
        offsets = [_offset(_spacing(args, source, ACROSS), x).split(1) for source in range(3)]
        return offsets, _share(sweep, start, cells)

    @unrolled
    def finish(
        self, args: FrameArguments, scratch: Pointer, left: int, right: int, row: int, column: int
    ) -> None:
        columns, lines = self._columns(column), _lines(args, scratch, column).levels
        is_inside = (columns >= left) & (columns < right)
        values = [
            fma(select(is_inside, line.load(self.lanes), padding), gain, bias)
            for line, padding, gain, bias in zip(
                lines, args.padding, args.gains, args.biases, strict=False
            )
        ]
        if args.out.dtype.kind != "f":
            limits = np.iinfo(args.out.dtype)
            values = [nearest_integer(v.at_least(limits.min).at_most(limits.max)) for v in values]
        count = len(values)
        order = np.arange(count * self.lanes).reshape(count, -1).T.ravel().tolist()
        pixels = join([value.astype(args.out.dtype) for value in values]).shuffle(order)
        (args.out + (row * args.width + column) * count).store(
            pixels, (args.width - column) * count
        )

    def _columns(self, first: int) -> Vector:
        return listed(range(self.lanes), INT32) + first


def _geometry(args: FrameArguments) -> Geometry[Any]:
    return Geometry(args.geometry)  # type: ignore[arg-type]


def _lines(args: FrameArguments, scratch: Pointer, column: int) -> Lines:
    count = SCRATCH_BYTES_PER_COLUMN // _WORD
    lines = [scratch.view(INT32) + (index * args.room + column) for index in range(count)]
    *levels, shares = (line.view(FLOAT32) for line in lines[:4])
    return Lines(levels, shares, lines[4:7], lines[7:10], lines[10:])


def _spacing(args: FrameArguments, source: int, axis: int) -> Spacing[Vector]:
    return Spacing(*(x.astype(INT64) for x in _geometry(args).spacing(source, axis)))


def _offset(spacing: Spacing[Vector], pixel: Any) -> Any:
    return (pixel >> spacing.shift) * spacing.stride


def _converted(colours: list[list[Vector]], samples: list[Vector]) -> list[Vector]:
    sources, levels = [sample.astype(FLOAT32) for sample in samples], []
    for *factors, level in colours:
        for source, factor in zip(sources, factors, strict=True):
            level = fma(source, factor, level)
        levels.append(level.at_least(0).at_most(255))
    return levels


def _start(sweep: Sweep[Vector], index: Vector | int) -> Vector:
    start = splat(index, FLOAT64, getattr(index, "lanes", 1)) * sweep.pitch + sweep.start
    return start.at_most(sweep.high - sweep.width).at_least(sweep.low)


def _ceiling(x: Vector) -> Any:
    whole = x.astype(INT64)
    return whole + (whole.astype(FLOAT64) < x).astype(INT64)


def _last(sweep: Sweep[Vector]) -> Any:
    return sweep.high.astype(INT64) - 1


def _share(sweep: Sweep[Vector], start: Vector, cell: Any) -> Vector:
    """The part of the output from `start` that the pixel `cell` makes up."""
    edge = cell.astype(FLOAT64)
    covered = (start + sweep.width).at_most(edge + 1) - start.at_least(edge)
    return (covered.at_least(0) * (1 / sweep.width)).astype(FLOAT32)


@unrolled
def _colours(args: FrameArguments) -> list[list[Vector]]:
    geometry = _geometry(args)
    return [[x.astype(FLOAT32) for x in geometry.colour(c)] for c in range(len(args.gains))]


@unrolled
def _outline(args: FrameArguments, row: int) -> tuple[Any, int, int, int]:
    """An output row's range of source rows, and of inner columns. Padding has none of either."""
    left, top, right, bottom = (edge.astype(INT64) for edge in _geometry(args).inner)
    sweep, is_inside = _geometry(args).sweep(DOWN), (top <= row) & (bottom > row)
    start = _start(sweep, row)
    stop = _ceiling((start + sweep.width).at_most(sweep.high))
    return start.astype(INT64), select(is_inside, stop, 0), left, select(is_inside, right, 0)


@unrolled
def _pairs_fit_words(args: FrameArguments) -> Any:
    """Whether each output blends just two pixels of a row, and one load can fetch both samples."""
    sweep = _geometry(args).sweep(ACROSS)
    fits = sweep.width <= 1
    for spacing in (_spacing(args, source, ACROSS) for source in range(3)):
        fits &= (spacing.stride < _WORD) & (_offset(spacing, _last(sweep)) >= _WORD - 1)
    return fits


@unrolled
def _chroma_is_interleaved(args: FrameArguments) -> Any:
    """As in NV12, where a word holds both samples of the last two channels."""
    is_so = (abs(args.addresses[1] - args.addresses[2]) == 1) & (
        _spacing(args, 1, ACROSS).stride == 2
    )
    for axis in (ACROSS, DOWN):
        for u, v in zip(_spacing(args, 1, axis), _spacing(args, 2, axis), strict=True):
            is_so &= u == v
    return is_so


@unrolled
def _with_chroma_as_one(args: FrameArguments, rows: list[Pointer]) -> list[Pointer]:
    return [rows[0], select(args.addresses[1] < args.addresses[2], rows[1], rows[2])]


@unrolled
def _taps_across(args: FrameArguments) -> int:
    return _ceiling(_geometry(args).sweep(ACROSS).width) + 1


@unrolled
def _source_rows(args: FrameArguments, y: int) -> list[Pointer]:
    return [bytes_at(args.addresses[i] + _offset(_spacing(args, i, DOWN), y)) for i in range(3)]


@unrolled
def _row_share(args: FrameArguments, row: int, y: int) -> Vector:
    sweep = _geometry(args).sweep(DOWN)
    return _share(sweep, _start(sweep, row), y)


@unrolled
def _add_bytes(
    levels: list[Vector],
    colours: list[list[Vector]],
    rows: list[Pointer],
    offsets: list[list[Vector]],
    shares: Vector,
) -> list[Vector]:
    samples = [
        join([row[at] for at in each]).astype(INT32)
        for row, each in zip(rows, offsets, strict=True)
    ]
    found = _converted(colours, samples)
    return [fma(x, shares, level) for x, level in zip(found, levels, strict=True)]


@unrolled
def _keep(args: FrameArguments, scratch: Pointer, column: int, levels: list[Vector]) -> None:
    for line, level in zip(_lines(args, scratch, column).levels, levels, strict=False):
        line.store(level)
