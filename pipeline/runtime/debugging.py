"""Taps: callbacks that are given a run's intermediate tensors."""

import inspect
import itertools
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeAlias

from memory import Array, InvalidArgumentError, Quantization
from pipeline.graph.specialise import Named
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


Callback: TypeAlias = Callable[[DebugEvent], Awaitable[None] | None]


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

    @property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, (self.callback, type(self.callback).__call__)))


def is_recomputed(tensor: Tensor, side: Network) -> bool:
    """Whether more than a change of layout lies between `tensor` and the main network."""
    return any(not isinstance(node.layer, Strided) for node in in_order([tensor], side.is_leaf))


def debug_node(
    tap: Tap,
    name: str,
    source: Named,
    tensor: Tensor,
    recomputed: bool,
    quantization: Quantization | None,
) -> Node:
    origin, slot = source.origin, source.slot

    def deliver(array: Array) -> Awaitable[None] | None:
        return tap.callback(
            DebugEvent(name, array, origin.name, origin.guid, slot, recomputed, quantization)
        )

    with standing_for(Origin(f"debug callback on {name}")):
        return Node(Debug(deliver, tap.is_async), tensor)
