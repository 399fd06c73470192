"""The vocabulary that native code is written in. Only this package knows an instruction set.

Importing it does not import numba: kernels are chosen and laid out in the user's process, and
compiled in a child.
"""

from workloads.cpu.simd.blocks import Block, Fixed
from workloads.cpu.simd.pointers import Pointer
from workloads.cpu.simd.routines import native, unrolled
from workloads.cpu.simd.targets import Target
from workloads.cpu.simd.values import Vector, fma, join, select, splat, vector_lanes

__all__ = [
    "Block",
    "Fixed",
    "Pointer",
    "Target",
    "Vector",
    "fma",
    "join",
    "native",
    "select",
    "splat",
    "unrolled",
    "vector_lanes",
]
