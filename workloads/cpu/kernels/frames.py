"""From a camera frame to a model's input, one output row at a time.

Each source channel is resized into a line of floats, reading only the samples that count. Colour
conversion, normalisation and quantisation then work on the lines, at the output's size.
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
from workloads.layers.images import Geometry, Sweep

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
    """One source channel's part of the scratch memory, with a word for each output column."""

    resized: Pointer
    offsets: Pointer
    """Of the word of a source row that holds both of the column's samples."""
    left_shifts: Pointer
    right_shifts: Pointer
    right_shares: Pointer


SCRATCH_BYTES_PER_COLUMN = 3 * len(Lines._fields) * _WORD


@dataclass(frozen=True)
class Frames(Kernel):
    """A unit of work is one output row. Sizes, strides and formats are all read at run time."""

    lanes: int

    @property
    def label(self) -> str:
        return "read frame"

    @native
    def run(self, args: FrameArguments, begin: int, end: int, scratch: Pointer) -> int:
        sources, top, bottom = _outline(args)
        for source in range(sources):
            if _pairs_fit_words(args, source):
                for column in range(0, args.width, self.lanes):
                    self.tabulate(args, scratch, source, column)
        for row in range(begin, end):
            is_inside = top <= row < bottom
            for source in range(sources if is_inside else 0):
                if _pairs_fit_words(args, source):
                    self.resize_by_words(args, scratch, source, row)
                else:
                    self.resize_by_bytes(args, scratch, source, row)
            lines, colours, left, right = _row_settings(args, scratch, is_inside)
            for column in range(0, args.width, self.lanes):
                self.finish(args, lines, colours, left, right, row, column)
        return 0

    @unrolled
    def tabulate(self, args: FrameArguments, scratch: Pointer, source: int, column: int) -> None:
        sweep, lines = _geometry(args).across(source), _lines(args, scratch, source)
        start, stride = _start(sweep, self._columns(column)), sweep.stride.astype(INT32)
        left, last = start.astype(INT32), _last(sweep).astype(INT32)
        right = (left + 1).at_most(last)
        # Near the end of a row the word starts early, so as not to read past it.
        offset = (left * stride).at_most(last * stride - (_WORD - 1))
        (lines.offsets + column).store(offset)
        (lines.left_shifts + column).store((left * stride - offset) * 8)
        (lines.right_shifts + column).store((right * stride - offset) * 8)
        (lines.right_shares + column).store(_share(sweep, start, left + 1))

    @native
    def resize_by_words(
        self, args: FrameArguments, scratch: Pointer, source: int, row: int
    ) -> None:
        first, stop = _source_rows(args, source, row)
        for y in range(first, stop, 2):
            upper = _source_row(args, source, row, y)
            if y + 1 < stop:
                lower = _source_row(args, source, row, y + 1)
                for column in range(0, args.width, self.lanes):
                    self.add_pairs(args, scratch, source, column, y > first, (upper, lower))
            else:
                for column in range(0, args.width, self.lanes):
                    self.add_pairs(args, scratch, source, column, y > first, (upper,))
        return

    @unrolled
    def add_pairs(
        self,
        args: FrameArguments,
        scratch: Pointer,
        source: int,
        column: int,
        is_begun: bool,
        rows: tuple[tuple[Pointer, Vector], ...],
    ) -> None:
        lines = Lines(*(line + column for line in _lines(args, scratch, source)))
        offsets = [lines.offsets[lane] for lane in range(self.lanes)]
        shifts = lines.left_shifts.load(self.lanes), lines.right_shifts.load(self.lanes)
        total = select(is_begun, lines.resized.load(self.lanes), 0)
        for samples, share in rows:
            # Plain loads, since gather instructions are slower than these on most CPUs.
            words = join([(samples + offset).view(INT32)[0] for offset in offsets])
            left, right = ((words >> shift & 255).astype(FLOAT32) for shift in shifts)
            blended = fma(right - left, lines.right_shares.load(self.lanes), left)
            total = fma(blended, share, total)
        lines.resized.store(total)

    @native
    def resize_by_bytes(
        self, args: FrameArguments, scratch: Pointer, source: int, row: int
    ) -> None:
        first, stop = _source_rows(args, source, row)
        for column in range(0, args.width, self.lanes):
            total = splat(0, FLOAT32, self.lanes)
            for tap in range(_taps_across(args, source)):
                offsets, shares = self.tap(args, source, column, tap)
                for y in range(first, stop):
                    total = _add_bytes(total, _source_row(args, source, row, y), offsets, shares)
            (_resized(args, scratch, source) + column).store(total)
        return

    @unrolled
    def tap(
        self, args: FrameArguments, source: int, column: int, tap: int
    ) -> tuple[list[Vector], Vector]:
        sweep = _geometry(args).across(source)
        start = _start(sweep, self._columns(column))
        cells = start.astype(INT32) + tap
        inside = cells.at_most(_last(sweep)).astype(INT64)
        return (inside * sweep.stride.astype(INT64)).split(1), _share(sweep, start, cells)

    @unrolled
    def finish(
        self,
        args: FrameArguments,
        lines: list[Pointer],
        colours: list[list[Vector]],
        left: int,
        right: int,
        row: int,
        column: int,
    ) -> None:
        sources, columns = [(p + column).load(self.lanes) for p in lines], self._columns(column)
        is_inside, values = (columns >= left) & (columns < right), []
        for channel, (*factors, level) in enumerate(colours):
            for source, factor in zip(sources, factors, strict=True):
                level = fma(source, factor, level)
            level = select(is_inside, level.at_least(0).at_most(255), args.padding[channel])
            values.append(fma(level, args.gains[channel], args.biases[channel]))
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


def _lines(args: FrameArguments, scratch: Pointer, source: int) -> Lines:
    types = (FLOAT32, INT32, INT32, INT32, FLOAT32)
    start = scratch.view(INT32) + source * len(types) * args.room
    return Lines(*((start + at * args.room).view(dtype) for at, dtype in enumerate(types)))


def _start(sweep: Sweep[Vector], index: Vector | int) -> Vector:
    start = splat(index, FLOAT64, getattr(index, "lanes", 1)) * sweep.pitch + sweep.start
    return start.at_most(sweep.high - sweep.width).at_least(sweep.low)


def _ceiling(x: Vector) -> Any:
    whole = x.astype(INT64)
    return whole + (whole.astype(FLOAT64) < x).astype(INT64)


def _last(sweep: Sweep[Vector]) -> Any:
    return _ceiling(sweep.high) - 1


def _share(sweep: Sweep[Vector], start: Vector, cell: Any) -> Vector:
    """The part of the output from `start` that the sample `cell` makes up."""
    edge = cell.astype(FLOAT64)
    covered = (start + sweep.width).at_most(edge + 1) - start.at_least(edge)
    return (covered.at_least(0) * (1 / sweep.width)).astype(FLOAT32)


@unrolled
def _outline(args: FrameArguments) -> tuple[int, int, int]:
    geometry = _geometry(args)
    _, top, _, bottom = geometry.inner
    return geometry.sources.astype(INT64), top.astype(INT64), bottom.astype(INT64)


@unrolled
def _pairs_fit_words(args: FrameArguments, source: int) -> bool:
    """Whether each output blends just two samples of a row, which one load can fetch."""
    sweep = _geometry(args).across(source)
    stride = sweep.stride.astype(INT64)
    return (sweep.width <= 1) & (stride < _WORD) & (_last(sweep) * stride >= _WORD - 1)


@unrolled
def _taps_across(args: FrameArguments, source: int) -> int:
    return _ceiling(_geometry(args).across(source).width) + 1


@unrolled
def _source_rows(args: FrameArguments, source: int, row: int) -> tuple[Any, Any]:
    sweep = _geometry(args).down(source)
    start = _start(sweep, row)
    return start.astype(INT64), _ceiling((start + sweep.width).at_most(sweep.high))


@unrolled
def _source_row(args: FrameArguments, source: int, row: int, y: int) -> tuple[Pointer, Vector]:
    """The samples of source row `y`, and their share in the output's `row`."""
    sweep = _geometry(args).down(source)
    samples = bytes_at(args.addresses[source] + y * sweep.stride.astype(INT64))
    return samples, _share(sweep, _start(sweep, row), y)


@unrolled
def _add_bytes(
    total: Vector, row: tuple[Pointer, Vector], offsets: list[Vector], shares: Vector
) -> Vector:
    samples, share = row
    found = join([samples[offset] for offset in offsets])
    return fma(found.astype(INT32).astype(FLOAT32), shares * share, total)


@unrolled
def _resized(args: FrameArguments, scratch: Pointer, source: int) -> Pointer:
    return _lines(args, scratch, source).resized


@unrolled
def _row_settings(
    args: FrameArguments, scratch: Pointer, is_inside: bool
) -> tuple[list[Pointer], list[list[Vector]], int, int]:
    """A grey frame's one line stands for all three, and a row of padding has no inner columns."""
    geometry = _geometry(args)
    last = geometry.sources.astype(INT64) - 1
    lines = [_resized(args, scratch, last.at_most(source)) for source in range(3)]
    colours = [[x.astype(FLOAT32) for x in geometry.colour(c)] for c in range(len(args.gains))]
    left, _, right, _ = (edge.astype(INT64) for edge in geometry.inner)
    return lines, colours, left, select(is_inside, right, 0)
