"""Elementwise expressions, and the copies that move data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from memory import Shape
from workloads.cpu.kernels.elementwise import Map, MapArguments
from workloads.cpu.kernels.epilogue import Expression, Step
from workloads.cpu.kernels.kernel import Call
from workloads.cpu.kernels.transposition import Transposition, TranspositionArguments
from workloads.cpu.lowering.registry import any_type, lowers
from workloads.cpu.lowering.site import Port, Site
from workloads.layers import Broadcast, Concat, Copy, Merge, Pad, Reshape, Slice, Strided, Transpose
from workloads.layers.movement import View
from workloads.views import coalesced, through


def lower_expression(site: Site) -> list[Call]:
    """The site's epilogue, with no head before it."""
    if not site.epilogue.steps:
        return copy(site, site.operands[0], site.out)
    return [_map(site)]


def _map(site: Site) -> Call:
    shape, strides = coalesced(site.out.shape, site.result_strides)
    if not shape or strides[0][-1] != 1:  # the output's lanes must be adjacent
        shape, strides = (*shape, 1), [(*each, 1) for each in strides]
    if len(shape) == 1:
        shape, strides = (1, *shape), [(0, *each) for each in strides]
    *planes, rows, columns = shape
    types = [port.dtype for port in (site.out, *site.operands)]
    widest = max(dtype.itemsize for dtype in types + [step.dtype for step in site.epilogue.steps])
    lanes = min(site.target.vector_bytes // widest, max(4, 1 << (columns - 1).bit_length()))
    vectors = 4 if columns >= 8 * lanes and not site.epilogue.is_scalar else 1
    arguments = MapArguments(
        planes=tuple(planes), rows=rows, columns=columns, results=site.results(strides)
    )
    gathers = sum(each[-1] not in (0, 1) for each in strides)
    time = site.epilogue_nanoseconds(lanes) + math.prod(shape) * (gathers * 0.4 + 1 / columns)
    grain = columns if math.prod(shape) >= 8 * columns else lanes * 4
    return Call(Map(site.epilogue, lanes, vectors), arguments, math.prod(shape), time, grain)


def copy(site: Site, source: Port, target: Port) -> list[Call]:
    if 0 in target.shape:
        return []
    source, target = source.as_bits(), target.as_bits()
    shape, (reading, writing) = coalesced(target.shape, [source.strides, target.strides])
    if 1 in reading[:-1] and writing[-1] == 1 and reading[-1] not in (0, 1):
        return [_transposition(site, source, target, shape, reading, writing)]
    return [_map(replace(site, outputs=[target], epilogue=Expression(), operands=[source]))]


def _transposition(
    site: Site, source: Port, target: Port, shape: Shape, reading: Shape, writing: Shape
) -> Call:
    axis = reading.index(1)
    order = [*(a for a in range(len(shape) - 1) if a != axis), axis, len(shape) - 1]
    shape, reading, writing = (tuple(each[a] for a in order) for each in (shape, reading, writing))
    *planes, rows, columns = shape
    lanes = site.target.lanes(source.dtype)
    side = min(lanes, 16)
    # A short side leaves registers for a full vector along the other.
    kernel = Transposition(
        rows=_tile_side(rows, lanes if columns <= 4 else side),
        columns=_tile_side(columns, lanes if rows <= 4 else side),
    )
    arguments = TranspositionArguments(
        planes=tuple(planes),
        rows=rows,
        columns=columns,
        x=source.operand(reading, fixed=int(reading[-1] == kernel.rows)),
        out=target.operand(writing, fixed=2 if writing[-2] == kernel.columns else 1),
    )
    strips = math.prod(planes) * -(-rows // kernel.rows)
    return Call(kernel, arguments, strips, math.prod(shape) / side * 2)


def _tile_side(extent: int, most: int) -> int:
    return most if extent >= most else extent if extent <= 16 else 1 << extent.bit_length() - 1


@lowers(Copy, Reshape, Transpose, Slice, Broadcast, why_not=any_type)
def strided(layer: Strided, site: Site) -> list[Call]:
    (x,) = site.inputs
    return copy(site, x.seen(layer.view(x.shape)), site.out)


def _part(port: Port, ranges: Sequence[range]) -> Port:
    view = through(port.view, [Slice(tuple(ranges))])
    assert view
    return port.seen(view)


@lowers(Merge)
def merge(layer: Merge, site: Site) -> list[Call]:
    """It is kept out of expressions, since it alone runs with a dead input."""
    condition, *branches = site.inputs
    everywhere = condition.seen(View(site.out.shape, (0,) * len(site.out.shape)))
    choice = Expression((Step("where", (0, 1, 2), site.out.dtype),))
    return [_map(replace(site, epilogue=choice, operands=[everywhere, *branches]))]


@lowers(Concat, why_not=any_type)
def concat(layer: Concat, site: Site) -> list[Call]:
    calls, start = [], 0
    for part in site.inputs:
        ranges = list(map(range, part.shape))
        ranges[layer.axis] = range(start, start := start + part.shape[layer.axis])
        calls += copy(site, part, _part(site.out, ranges))
    return calls


@lowers(Pad, why_not=any_type)
def pad(layer: Pad, site: Site) -> list[Call]:
    x, value = site.inputs
    inside = [
        range(before, before + n) for (before, _), n in zip(layer.padding, x.shape, strict=True)
    ]
    calls = copy(site, x, _part(site.out, inside))
    for ranges in _margins(inside, site.out.shape):
        margin = _part(site.out, ranges)
        calls += copy(site, value.seen(View(margin.shape, (0,) * len(ranges))), margin)
    return calls


def _margins(inside: list[range], shape: Shape) -> Iterator[list[range]]:
    for axis, extent in enumerate(shape):
        for side in (range(inside[axis].start), range(inside[axis].stop, extent)):
            yield [*inside[:axis], side, *map(range, shape[axis + 1 :])]
