"""Windows that keep channels apart: depthwise convolution and pooling."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from memory.dtypes import DataType
from workloads.cpu.kernels.epilogue import Cell, Expression, Results, finish, unravel
from workloads.cpu.kernels.kernel import Kernel
from workloads.cpu.kernels.operators import maximum
from workloads.cpu.kernels.windows import Image, pixel, row_start
from workloads.cpu.simd import Block, Pointer, Vector, native, unrolled, vector_lanes
from workloads.cpu.simd.emitter import emit
from workloads.cpu.simd.integers import dealt_order, dot, interleave
from workloads.layers import Window


class DepthwiseArguments(Block):
    images: tuple[int, ...]
    height: int
    width: int
    """Of the output."""
    channels: int
    image: Image
    weights: Pointer
    """[channel block, plane, group of window rows, window column, channel, row in the group]"""
    bias: Pointer
    results: Results


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Computes `rows` × `columns` pixels of a register's worth of channels at a time.

    It walks the input from left to right and loads each pixel once. Integers are interleaved down
    the window's rows, so that one `dot` does a whole column of it. A unit of work is a row.
    """

    operator: Literal["dot", "max", "sum"]
    rows: int
    columns: int
    window: Window
    total: DataType
    group: int
    planes: int
    """Weights that do not fit their type are a sum of this many that do."""
    epilogue: Expression
    is_dealt: bool
    """Whether whole blocks of the weights, bias and operands are packed in `dealt_order`."""

    @property
    def label(self) -> str:
        name = "depthwise" if self.operator == "dot" else f"{self.operator} pool"
        return f"{name} {self.rows}×{self.columns} {self.total}"

    @property
    def lanes(self) -> int:
        return vector_lanes(self.total)

    @property
    def block(self) -> int:
        """Channels in a register of the input."""
        return self.lanes * self.group

    @native
    def run(self, args: DepthwiseArguments, begin: int, end: int, scratch: Pointer) -> int:
        while begin < end:
            at, first = unravel(begin // args.height, args.images), begin % args.height
            last = min(args.height, first + end - begin)
            for row in range(first, last, self.rows):
                # The last tile each way overlaps its neighbour, rather than being partial.
                y = max(0, min(row, last - self.rows))
                for column in range(0, args.width, self.columns):
                    x = min(column, args.width - self.columns)
                    for channel in range(0, args.channels - self.block + 1, self.block):
                        self.tile(args, at, y, x, channel, self.block)
                    self.edge(args, at, y, x)
            begin += last - first
        return 0

    @unrolled
    def edge(self, args: DepthwiseArguments, at: list[int], y: int, x: int) -> None:
        if rest := args.channels % self.block:
            self.tile(args, at, y, x, args.channels - rest, rest)

    @unrolled
    def tile(
        self, args: DepthwiseArguments, at: list[int], y: int, x: int, channel: int, used: int
    ) -> None:
        (_, stride), (_, gap), (_, (before, after)) = (
            self.window.strides,
            self.window.dilations,
            self.window.padding,
        )
        vectors = -(-used // self.lanes)
        left, span = x * stride - before, (self.columns - 1) * stride + self.window.reach[1]
        starts = {
            row: row_start(args.image, self.window, [*at, y], row, left)
            for _, _, rows in self.row_groups()
            for row in rows
        }
        is_dealt = self.is_dealt and used == self.block
        order = (
            dealt_order(emit.target, args.image.pixels.data.dtype.itemsize) if is_dealt else None
        )
        weights = _Weights(self, args.weights, channel)
        totals: dict[tuple[int, int], list[Vector | None]] = {}
        for offset in range(span):
            taps = [
                (column, tap)
                for column in range(self.columns)
                for tap in range(self.window.size[1])
                if column * stride + tap * gap == offset
            ]
            if not taps:
                continue
            outside = offset < before or offset >= span - after
            loaded = {
                row: (pixel(args.image, start, left, offset, outside) + channel).load(
                    self.block, used
                )
                for row, start in starts.items()
            }
            for row, group, rows in self.row_groups():
                values = self.operands([loaded[each] for each in rows], is_dealt)[:vectors]
                for column, tap in taps:
                    if (row, column) not in totals:
                        totals[row, column] = self.initial(args, channel, vectors)
                    totals[row, column] = [
                        self.combine(total, value, weights.of(group, tap, v))
                        for v, (total, value) in enumerate(
                            zip(totals[row, column], values, strict=True)
                        )
                    ]
            for column in (column for column, tap in taps if tap == self.window.size[1] - 1):
                for row in range(self.rows):
                    cells = [
                        Cell(column, v * self.lanes, min(self.lanes, used - v * self.lanes), total)
                        for v, total in enumerate(totals.pop((row, column)))
                    ]
                    place = [*at, y + row, x, channel]
                    finish(self.epilogue, args.results, place, cells, self.lanes, order)
                weights.release()

    def row_groups(self) -> Iterator[tuple[int, int, range]]:
        """(output row, group, input rows) for each operand that a column of the input gives."""
        stride, gap = self.window.strides[0], self.window.dilations[0]
        for row in range(self.rows):
            seen = range(row * stride, row * stride + self.window.reach[0], gap)
            for group, start in enumerate(range(0, len(seen), self.group)):
                yield row, group, seen[start : start + self.group]

    def operands(self, rows: list[Vector], is_dealt: bool) -> list[Vector]:
        """Rows past the window's end have zero weights, so any row will do for them."""
        filled = rows + rows[-1:] * (self.group - len(rows))
        return rows if self.group == 1 else interleave(filled, deals=not is_dealt)

    def initial(self, args: DepthwiseArguments, channel: int, vectors: int) -> list[Vector | None]:
        if self.operator != "dot":
            return [None] * vectors
        return [(args.bias + (channel + v * self.lanes)).load(self.lanes) for v in range(vectors)]

    def combine(self, total: Vector | None, x: Vector, weights: Iterator[Vector]) -> Vector:
        if total is None:
            return x
        if self.operator != "dot":
            return maximum(total, x) if self.operator == "max" else total + x
        for plane in weights:
            total = dot(total, x, plane)
        return total


class _Weights:
    """The weights of one block of channels, held in registers if they fit."""

    def __init__(self, kernel: Depthwise, weights: Pointer, channel: int) -> None:
        height, self._width = kernel.window.size
        self._kernel, self._groups = kernel, -(-height // kernel.group)
        self._vectors = kernel.planes * self._groups * self._width * kernel.group
        self._start = weights + channel * self._vectors
        self._loaded: dict[int, Vector] = {}

    def of(self, group: int, tap: int, vector: int) -> Iterator[Vector]:
        kernel = self._kernel
        for plane in range(kernel.planes):
            index = ((plane * self._groups + group) * self._width + tap) * kernel.group + vector
            if index not in self._loaded:
                self._loaded[index] = (self._start + index * kernel.block).load(kernel.block)
            yield self._loaded[index]

    def release(self) -> None:
        """Loading them again is cheaper than spilling them."""
        if self._vectors > emit.target.registers - 7:
            self._loaded.clear()
