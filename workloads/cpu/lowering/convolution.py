"""Convolutions and matrix products, on the tile kernel."""

import math
from dataclasses import dataclass, replace

import numpy as np

from memory import Array, Shape, TensorHandle
from memory.dtypes import UINT8, DataType
from workloads.cpu.kernels.convolution import ConvolutionArguments, TileKernel
from workloads.cpu.kernels.epilogue import Operand
from workloads.cpu.kernels.kernel import Call
from workloads.cpu.lowering import packing
from workloads.cpu.lowering.depthwise import depthwise, is_depthwise
from workloads.cpu.lowering.images import image, planar, with_two_spatial_axes
from workloads.cpu.lowering.registry import lowers, why_not_numbers
from workloads.cpu.lowering.site import Port, Site, stride_arguments
from workloads.cpu.lowering.tiles import CYCLES_PER_NANOSECOND, Tile, choose_tile
from workloads.cpu.simd import Fixed
from workloads.layers import Convolution, MatMul, Window
from workloads.views import coalesced
from workloads.workload import WorkloadInfo

_POINTWISE = planar(Window())
_FIRST_LEVEL_BYTES = 24 << 10
_SECOND_LEVEL_BYTES = 256 << 10


@dataclass(frozen=True)
class _Product:
    """A layer as the kernel's loops see it. Strides run over `lines`, pixels and channels."""

    lines: Shape
    """Ending with the output's rows."""
    width: int
    filters: int
    depth: int
    total: DataType
    x: Port
    x_strides: Shape
    x_size: Shape
    result_strides: list[Shape]
    window: Window = _POINTWISE
    zero_point: int = 0

    @property
    def group(self) -> int:
        return self.total.itemsize // self.x.dtype.itemsize

    @property
    def steps(self) -> int:
        return math.prod(self.window.size) * -(-self.depth // self.group)

    def tile(self, site: Site, most_rows: int = 16) -> Tile:
        vectors = -(-self.filters // site.target.lanes(self.total))
        emulated = self.x.dtype == UINT8 and not site.target.has("avx512vnni", "avxvnni", "dotprod")
        spare = 5 if emulated else 1
        return choose_tile(self.width, vectors, self.steps, most_rows, spare, site.target)


def _why_not(layer: Convolution, info: WorkloadInfo) -> str | None:
    if not all(info.constant[1:]):
        return "its weights and bias are not constant"
    if layer.window.ndim > 2:
        return "its window has more than two axes"
    return why_not_numbers(layer, info)


@lowers(Convolution, why_not=_why_not, takes_epilogue=True)
def convolution(layer: Convolution, site: Site) -> list[Call]:
    x, weights, bias = site.inputs
    if is_depthwise(layer, weights.shape):
        return depthwise(layer, site)
    groups, lanes = layer.groups, site.target.lanes(bias.dtype)
    product = _convolution_product(layer, site)
    tile = product.tile(site)
    offset = packing.byte_range_offset(weights.value) if x.dtype == UINT8 else 0
    narrowed = (weights.value - offset if offset else weights.value).astype(
        packing.weight_type(x.dtype), copy=False
    )
    filters = narrowed.reshape(groups, product.filters, -1, product.depth)
    packed = packing.pack_panels(filters, product.group, lanes, tile.vectors)
    centred = packing.centred_bias(
        bias.value, weights.value, layer.zero_point, x.dtype, site.target
    )
    biases = packing.padded(centred.reshape(groups, -1), 1, lanes)

    def by_group(array: Array, panel_stride: int) -> Operand:
        outer = [array.shape[1]] * (groups > 1) + [0] * (len(product.lines) - (groups > 1))
        strides = (*stride_arguments(outer, fixed=0), Fixed(panel_stride))
        return Operand(data=site.constants.store(array), strides=strides)

    panel = lanes * tile.vectors
    bias_operand = by_group(biases, panel)
    weight_operand = by_group(packed, panel * product.steps * product.group)
    return [_call(site, product, tile, weight_operand, bias_operand, weight_offset=offset)]


def _convolution_product(layer: Convolution, site: Site) -> _Product:
    x, weights, bias = site.inputs
    window, depth, filters = (
        planar(layer.window),
        weights.shape[-1],
        weights.shape[0] // layer.groups,
    )
    shape, x_shape = (with_two_spatial_axes(s, layer.window, 1) for s in (site.out.shape, x.shape))
    every = [with_two_spatial_axes(s, layer.window, 0) for s in (x.strides, *site.result_strides)]
    if window.is_pointwise:
        window = _POINTWISE
        (*lines, width), strides = _rows_and_columns(shape[:-1], [each[:-1] for each in every])
    else:
        batch, strides = coalesced(shape[:-3], [each[:-3] for each in every])
        lines, width = [*batch, shape[-3]], shape[-2]
        strides = [(*outer, *each[-3:-1]) for outer, each in zip(strides, every, strict=True)]
    strides = [(*outer, each[-1]) for outer, each in zip(strides, every, strict=True)]
    if layer.groups > 1:
        lines.insert(0, layer.groups)
        channels = [depth] + [filters] * (len(strides) - 1)
        strides = [(each[-1] * n, *each) for each, n in zip(strides, channels, strict=True)]
    elif window.dilations[1] == 1 and not any(window.padding[1]) and every[0][-2:] == (depth, 1):
        # A row of the window is one run of memory, so treat it as one deep tap.
        depth *= window.size[1]
        window = replace(window, size=(window.size[0], 1))
    return _Product(
        tuple(lines),
        width,
        filters,
        depth,
        bias.dtype,
        x,
        strides[0],
        x_shape[-3:-1],
        strides[1:],
        window,
        layer.zero_point,
    )


def _rows_and_columns(shape: Shape, strides: list[Shape]) -> tuple[Shape, list[Shape]]:
    """Coalesced, but to no fewer than two axes."""
    shape, strides = coalesced(shape, strides)
    missing = max(2 - len(shape), 0)
    return (1,) * missing + shape, [(0,) * missing + each for each in strides]


@lowers(MatMul, takes_epilogue=True)
def matmul(layer: MatMul, site: Site) -> list[Call]:
    """The right operand is read where it lies, and no extent is compiled in."""
    a, b = site.inputs
    *batch, rows, columns = site.out.shape

    def batch_strides(port: Port) -> Shape:
        own = zip(port.shape[:-2], port.strides[:-2], strict=True)
        return (0,) * (len(batch) + 2 - len(port.shape)) + tuple(step * (n > 1) for n, step in own)

    every = [batch_strides(b), batch_strides(a), *(each[:-2] for each in site.result_strides)]
    lines, (b_strides, *outer) = coalesced(tuple(batch), every)
    inner = [a.strides, *site.result_strides]
    strides = [(*o, 0, *each[-2:]) for o, each in zip(outer, inner, strict=True)]
    product = _Product(
        (*lines, 1), rows, columns, a.shape[-1], a.dtype, a, strides[0], (1, rows), strides[1:]
    )
    tile = product.tile(site, most_rows=8)  # each row's address takes a register
    panel = site.target.lanes(a.dtype) * tile.vectors
    weights = Operand(data=b.place, strides=(*stride_arguments((*b_strides, 0), 0), Fixed(panel)))
    zeros = TensorHandle.of_constant(np.zeros(columns + panel, a.dtype))
    bias = Operand(data=zeros, strides=(*[Fixed(0)] * len(product.lines), Fixed(panel)))
    return [_call(site, product, tile, weights, bias, weight_pitch=b.strides[-2])]


def _call(
    site: Site,
    product: _Product,
    tile: Tile,
    weights: Operand,
    bias: Operand,
    *,
    weight_offset: int = 0,
    weight_pitch: int | None = None,
) -> Call:
    is_packed, window, lanes = (
        weight_pitch is None,
        product.window,
        site.target.lanes(product.total),
    )
    known = Fixed if is_packed else int
    pixels, panel = math.prod(product.lines) * product.width, lanes * tile.vectors
    panels = -(-product.filters // panel)
    kernel = TileKernel(
        rows=tile.rows,
        vectors=tile.vectors,
        edge_vectors=-(-(product.filters % panel) // lanes),
        window=window,
        total=product.total,
        group=product.group,
        has_weight_offset=weight_offset != 0,
        epilogue=site.epilogue,
        unroll=1 if not is_packed else 2 if tile.rows * tile.vectors > 12 else 4,
    )
    weight_bytes = product.steps * product.filters * product.total.itemsize
    pixel_bytes = product.depth * product.x.dtype.itemsize * math.prod(window.strides)
    # Threads share out whichever is larger, so that each reads only its part of that.
    bands = panels if weight_bytes > 2 * pixels * pixel_bytes and not weight_offset else 1
    if bands > 1:
        grain = block = pixels
    else:
        grain = tile.rows if product.width == pixels else product.width
        room = (
            _FIRST_LEVEL_BYTES // 2 if weight_bytes <= _FIRST_LEVEL_BYTES else _SECOND_LEVEL_BYTES
        )
        block = grain * max(1, room // (pixel_bytes * grain))
    span = (tile.rows - 1) * window.strides[1] + 1
    picture = image(
        product.x,
        product.x_strides,
        product.x_size,
        window,
        span,
        product.depth,
        product.zero_point,
        fixed=2 if is_packed else 1,
    )
    arguments = ConvolutionArguments(
        lines=product.lines,
        width=product.width,
        pixels=pixels,
        image=picture,
        depth=known(product.depth),
        weights=weights,
        weight_pitch=Fixed(0) if weight_pitch is None else weight_pitch,
        weight_offset=weight_offset,
        bias=bias,
        panels=panels,
        last_lanes=known((product.filters - 1) % lanes + 1),
        panels_per_band=panels // bands,
        block=block,
        results=site.results(product.result_strides, fixed=2 if is_packed else 1),
    )
    computing = tile.cycles * math.prod(product.lines) / CYCLES_PER_NANOSECOND
    time = max(computing, weight_bytes / 50) + site.epilogue_nanoseconds(lanes) / 3
    scratch = 4 * (block + 2 * tile.rows) if weight_offset else 0
    return Call(kernel, arguments, bands * pixels, time, grain, scratch)
