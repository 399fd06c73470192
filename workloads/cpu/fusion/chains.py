"""Chains layers whose tensors would not fit in cache, to run them depth first."""

from collections.abc import Sequence

from workloads.cpu.layers import (
    Chain,
    Fused,
    Part,
    WinogradBackward,
    WinogradForward,
    WinogradProducts,
)
from workloads.cpu.rows import head_of, reach, row_count, writes_rows
from workloads.nodes import Node, Tensor, apply, standing_for
from workloads.rewrite import Network, Site, rewrite

_LARGE_TENSOR = 256 << 10
_BAND_BYTES = 160 << 10
_FEWEST_BANDS = 2
_FEWEST_PIXELS = 8
"""In a band. With fewer, fetching the weights once more costs more than the band saves."""
_MOST_WEIGHTS_PER_PIXEL = 48 << 10
_ON_TILES = (WinogradProducts, WinogradBackward)


def chain(network: Network, backend: str) -> Network:
    runs: dict[Node, list[Node]] = {}
    for node in network.nodes:
        if node.backend == backend and writes_rows(node.layer, node.inputs[0].info):
            source = node.inputs[0].producer
            earlier = runs.get(source, []) if source else []
            runs[node] = [*earlier, node] if _extends(earlier, node, network) else [node]
    chains: dict[Node, tuple[list[Node], int]] = {}
    taken: set[Node] = set()
    for node in reversed(network.nodes):
        if node not in taken and len(run := runs.get(node, [])) > 1 and (band := _band(run)):
            chains[node] = run, band
            taken.update(run)

    def rule(node: Node, site: Site) -> Tensor | None:
        if site.original not in chains:
            return None
        run, band = chains[site.original]
        inputs = [site.current(t) for each in run for t in each.inputs[each is not run[0] :]]
        with standing_for(run[0].origin, backend):
            return apply(Chain(_parts(run), node.output.info, band), *inputs)

    return rewrite(network, rule, backend)


def _parts(run: Sequence[Node]) -> tuple[Part, ...]:
    return tuple(Part(n.layer, len(n.inputs) - (n is not run[0]), n.output.info) for n in run)


def _extends(run: Sequence[Node], node: Node, network: Network) -> bool:
    x, layer = node.inputs[0], node.layer
    own = reach(layer, x.info)
    if not run or not own or network.readers[x] != [node] or x in node.inputs[1:]:
        return False
    view = layer.views[0] if isinstance(layer, Fused) else None
    if view and (view.shape != x.shape or not view.is_dense):
        return False
    # Unchained, threads would exchange all of a Winograd convolution's tiles, twice.
    if x.info.nbytes < _LARGE_TENSOR and not isinstance(head_of(layer), _ON_TILES):
        return False
    if isinstance(head_of(run[-1].layer), WinogradBackward) or isinstance(layer, WinogradForward):
        return False
    # Each thread starts by computing the rows that overlap, so allow that only once.
    reaches = [own, *(reach(each.layer, each.inputs[0].info) for each in run[1:])]
    return sum(bool(each and each.overlap) for each in reaches) <= 1


def _band(run: Sequence[Node]) -> int | None:
    """The rows in a band of the last layer's output, or None if bands would not help."""
    rows = row_count(_parts(run)[-1])
    row_bytes = sum(node.output.info.nbytes for node in run[:-1]) // (run[0].output.shape[0] * rows)
    weights = sum(t.info.nbytes for node in run for t in node.inputs if t.is_constant)
    pixels = min(node.output.shape[2] for node in run)
    fewest = max(_FEWEST_PIXELS, weights // _MOST_WEIGHTS_PER_PIXEL)
    most = min(rows, rows * run[0].output.shape[0] // _FEWEST_BANDS)
    least = -(-fewest // pixels)
    return max(least, min(most, _BAND_BYTES // row_bytes)) if least <= most else None
