"""From layers to kernel calls: choosing tiles, packing weights and laying out arguments."""

from workloads.cpu.lowering import convolution, depthwise, elementwise, gathering, lines, selection
from workloads.cpu.lowering.registry import LOWERINGS

__all__ = [
    "LOWERINGS",
    "convolution",
    "depthwise",
    "elementwise",
    "gathering",
    "lines",
    "selection",
]
