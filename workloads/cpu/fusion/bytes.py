"""Rules for 8-bit tensors."""

from dataclasses import replace

import numpy as np

from memory.dtypes import INT8, UINT8
from workloads.cpu.layers import FlipSign, LookUp
from workloads.layers import (
    Concat,
    Convolution,
    Dequantize,
    Elementwise,
    Gather,
    Pad,
    Pointwise,
    Pool,
    Quantize,
    Requantize,
    Strided,
)
from workloads.nodes import Node, Tensor, apply, constant, in_order
from workloads.rewrite import Site, rebuilt

# Converting and converting back is quicker than a table.
_FEWEST_NODES_FOR_A_TABLE = 3


def tabulate(node: Node, site: Site) -> Tensor | None:
    """Any function from one byte to another is a table."""
    if not isinstance(node.layer, Quantize) or node.output.dtype.itemsize != 1:
        return None

    def is_source(tensor: Tensor) -> bool:
        is_byte = tensor.dtype in (INT8, UINT8) and tensor is not node.output
        return is_byte or not site.producer(tensor, Pointwise)

    nodes = in_order([node.output], is_source)
    leaves = {tensor for each in nodes for tensor in each.inputs if is_source(tensor)}
    sources = [leaf for leaf in leaves if not leaf.is_constant or leaf.size > 1]
    if len(nodes) < _FEWEST_NODES_FOR_A_TABLE or len(sources) != 1:
        return None
    (x,) = sources
    if x.dtype not in (INT8, UINT8) or x.shape != node.output.shape or x.guards != node.guards:
        return None
    values = {x: constant(np.arange(256, dtype=np.uint8).view(x.dtype))}
    for each in nodes:
        values[each.output] = apply(each.layer, *(values.get(t, t) for t in each.inputs))
    return apply(LookUp(), x, constant(values[node.output].value.reshape(256)))


def unsign(node: Node, site: Site) -> Tensor | None:
    """Keeps quantised activations as uint8, which is what the dot product instructions take.

    Each node flips the sign of its inputs and output, and flips that meet cancel.
    """
    layer, x = node.layer, node.inputs[0]

    def is_flipped(tensor: Tensor) -> bool:
        return bool(site.producer(tensor, FlipSign))

    def flipped(tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            return constant((tensor.value.astype(np.int16) + 128).astype(UINT8))
        return tensor.sources[0] if is_flipped(tensor) else apply(FlipSign(), tensor)

    if isinstance(layer, Quantize | Requantize):
        if node.output.dtype != INT8 or not node.inputs[2].is_constant:
            return None
        return flipped(rebuilt(node, *node.inputs[:2], flipped(node.inputs[2])))
    if x.dtype != INT8:
        return None
    if isinstance(layer, Convolution):
        unsigned = replace(layer, zero_point=layer.zero_point + 128)
        return rebuilt(node, flipped(x), *node.inputs[1:], layer=unsigned)
    if not any(map(is_flipped, node.inputs)):
        return None
    if isinstance(layer, Dequantize):
        return rebuilt(node, flipped(x), node.inputs[1], flipped(node.inputs[2]))
    if isinstance(layer, LookUp):
        table = np.roll(node.inputs[1].value, 128)
        if table.dtype == UINT8:
            return rebuilt(node, flipped(x), constant(table))
        return flipped(rebuilt(node, flipped(x), flipped(constant(table))))
    if isinstance(layer, Gather) and is_flipped(x):
        return flipped(rebuilt(node, flipped(x), node.inputs[1]))
    keeps_order = layer in (Elementwise("maximum"), Elementwise("minimum"))
    if (
        keeps_order
        or isinstance(layer, Strided | Concat | Pad)
        or (isinstance(layer, Pool) and layer.operator == "max")
    ):
        return flipped(rebuilt(node, *map(flipped, node.inputs)))
    return None
