"""An expression over strided operands. With no steps it is the strided copy."""

from dataclasses import dataclass

from workloads.cpu.kernels.epilogue import Cell, Expression, Results, finish, unravel
from workloads.cpu.kernels.kernel import Kernel
from workloads.cpu.simd import Block, Pointer, native, unrolled


class MapArguments(Block):
    planes: tuple[int, ...]
    rows: int
    columns: int
    results: Results


@dataclass(frozen=True)
class Map(Kernel):
    """A unit of work is one element."""

    expression: Expression
    lanes: int
    vectors: int
    """How many to compute in one pass of the loop."""

    @property
    def label(self) -> str:
        name = "map" if self.expression.steps else "copy"
        return f"{name}, scalar" if self.expression.is_scalar else name

    @native
    def run(self, args: MapArguments, begin: int, end: int, scratch: Pointer) -> int:
        line, column = begin // args.columns, begin % args.columns
        remaining = end - begin
        while remaining > 0:
            plane, row = unravel(line // args.rows, args.planes), line % args.rows
            while row < args.rows and remaining > 0:
                stop = min(args.columns, column + remaining)
                remaining -= stop - column
                while self.vectors > 1 and column + self.lanes * self.vectors <= stop:
                    self.whole(args, plane, row, column)
                    column += self.lanes * self.vectors
                while column < stop:
                    self.part(args, plane, row, column, stop - column)
                    column += self.lanes
                line, row, column = line + 1, row + 1, 0
        return 0

    @unrolled
    def whole(self, args: MapArguments, plane: list[int], row: int, column: int) -> None:
        cells = [Cell(0, index * self.lanes, self.lanes) for index in range(self.vectors)]
        finish(self.expression, args.results, [*plane, row, column], cells, self.lanes)

    @unrolled
    def part(self, args: MapArguments, plane: list[int], row: int, column: int, used: int) -> None:
        finish(self.expression, args.results, [*plane, row, column], [Cell(0, 0, used)], self.lanes)
