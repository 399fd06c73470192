"""Taps: callbacks that are given a run's intermediate tensors."""

import inspect
import itertools
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import TypeAlias

from memory import Array, InvalidArgumentError, Quantization
from pipeline.graph.program import Program
from pipeline.graph.specialise import Segment, extent_name
from workloads.debug import BoundedDebug
from workloads.layers import Debug, Strided
from workloads.nodes import Node, Origin, Tensor, in_order, standing_for
from workloads.rewrite import Network


@dataclass(frozen=True)
class DebugEvent:
    name: str
    """The tensor's, in the model."""
    array: Array
    """In the model's own layout and type. It is the callback's to keep."""
    node: str
    guid: int
    """Of the node that makes the tensor. It is the same in every run and plan."""
    slot: int
    recomputed: bool
    """Fusion removed this tensor, so it was computed again on a side branch."""
    quantization: Quantization | None


Callback: TypeAlias = Callable[[DebugEvent], object]
"""What it returns is awaited, if it can be."""


@dataclass(frozen=True, eq=False)
class Tap:
    callback: Callback
    patterns: tuple[str, ...]

    def matches(self, name: str) -> bool:
        return any(name == pattern or fnmatchcase(name, pattern) for pattern in self.patterns)

    def require_a_match(self, names: Collection[str]) -> None:
        if not any(map(self.matches, names)):
            some = ", ".join(map(repr, itertools.islice(names, 5)))
            raise InvalidArgumentError(f"no tensor matches {self.patterns}: the first are {some}")


def tapped_tensors(segment: Segment, taps: Sequence[Tap]) -> dict[str, Tensor]:
    """Those that the taps ask for, with the extents of any whose size depends on data."""
    tensors = {}
    for name, named in segment.named.items():
        if not named.tensor.is_constant and any(tap.matches(name) for tap in taps):
            tensors[name] = named.tensor
            if named.bounded:
                tensors[extent_name(name)] = named.bounded.extent
    return tensors


def debug_nodes(
    taps: Sequence[Tap], program: Program, segment: Segment, side: Network, fused: Network
) -> list[Node]:
    """`side` leads from the main network to `tapped_tensors`, and `fused` is what runs for it."""
    nodes = []
    for name in filter(segment.named.__contains__, side.outputs):
        origin, slot, bounded = (named := segment.named[name]).origin, named.slot, named.bounded
        event = partial(
            DebugEvent,
            name,
            node=origin.name,
            guid=origin.guid,
            slot=slot,
            recomputed=_is_recomputed(side.outputs[name], side),
            quantization=program.quantization.get(name),
        )
        tensor = fused.outputs[name]
        with standing_for(Origin(f"debug callback on {name}")):
            for tap in (tap for tap in taps if tap.matches(name)):
                deliver = partial(_deliver, tap.callback, event)
                if bounded:
                    layer = BoundedDebug(deliver, is_async=True, axis=bounded.axis)
                    nodes.append(Node(layer, tensor, fused.outputs[extent_name(name)]))
                else:
                    nodes.append(Node(Debug(deliver, is_async=True), tensor))
    return nodes


def _is_recomputed(tensor: Tensor, side: Network) -> bool:
    """Whether more than a change of layout lies between `tensor` and the main network."""
    return any(not isinstance(node.layer, Strided) for node in in_order([tensor], side.is_leaf))


def _deliver(
    callback: Callback, event: Callable[[Array], DebugEvent], array: Array
) -> Awaitable[None] | None:
    result = callback(event(array))
    return result if inspect.isawaitable(result) else None
