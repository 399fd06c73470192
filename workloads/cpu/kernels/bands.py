"""Runs other kernels in turn on a band of rows, through rolling buffers that stay in cache."""

from __future__ import annotations

from memory.dtypes import UINT8
from memory.frozen import frozen
from workloads.cpu.kernels.kernel import Kernel
from workloads.cpu.simd import Block, Pointer, native, unrolled, vector_lanes
from workloads.cpu.simd.structs import Struct, as_integer, from_word, struct
from workloads.cpu.simd.system import call


@struct
class Link(Struct):
    """One kernel of a chain."""

    entry: int
    arguments: int
    passes: int
    units_per_pass: int
    units_per_row: int
    rows: Pointer
    """For each band, the first row of this kernel's output that is needed, and the end."""
    buffer: int
    """Its offset in the scratch memory."""
    row_bytes: int
    """Or 0 for the last kernel, which writes the real output."""


class BandArguments(Block):
    links: int
    count: int
    outside: Pointer
    """(base, offset) for each tensor that the chain reads or writes in the run's memory."""
    outside_count: int
    shared_scratch: int
    """The offset of the scratch memory that the kernels themselves ask for."""


@frozen
class Bands(Kernel):
    """A unit of work is one band.

    The kernels have their own table of bases, at the start of the scratch memory: zero, one for
    each link's buffer, and one for each tensor outside. A buffer's base moves back as the band
    moves on, so the kernels know nothing of bands.
    """

    @native
    def run(self, args: BandArguments, begin: int, end: int, scratch: Pointer) -> int:
        bases = scratch
        bases[0] = 0
        for index in range(args.outside_count):
            base, offset = args.outside[2 * index], args.outside[2 * index + 1]
            bases[1 + args.count + index] = args.bases[base] + offset
        own = scratch.view(UINT8) + args.shared_scratch
        for band in range(begin, end):
            for index in range(args.count):
                link = self.link(args, index)
                first, last = link.rows[2 * band], link.rows[2 * band + 1]
                buffer, start = scratch.view(UINT8) + link.buffer, first
                if band > begin and link.rows[2 * band - 1] > first:
                    start = link.rows[2 * band - 1]
                    dropped = (first - link.rows[2 * band - 2]) * link.row_bytes
                    self.move_up(buffer, dropped, (start - first) * link.row_bytes)
                bases[1 + index] = as_integer(buffer) - first * link.row_bytes
                for each in range(link.passes):
                    offset = each * link.units_per_pass
                    low, high = start * link.units_per_row, last * link.units_per_row
                    call(link.entry, link.arguments, offset + low, offset + high, bases, own)
        return 0

    @unrolled
    def link(self, args: BandArguments, index: int) -> Link:
        return from_word(args.links, Link)[index]

    @native
    def move_up(self, buffer: Pointer, distance: int, size: int) -> None:
        for offset in range(0, size, vector_lanes(UINT8)):
            (buffer + offset).store((buffer + (distance + offset)).load(vector_lanes(UINT8)))
