"""What all kernels share: their signature, and a call of one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llvmlite import ir

from workloads.cpu.compiler.unit import Unit
from workloads.cpu.simd import Block, Pointer, native, unrolled
from workloads.cpu.simd.blocks import BlockView, Layout
from workloads.cpu.simd.emitter import ADDRESS, emit


class Kernel:
    """Holds no GIL, allocates nothing, never raises, and touches no byte outside its tensors."""

    @property
    def label(self) -> str:
        """For `explain`. It says "scalar" where the work is not done on vectors."""
        return type(self).__name__.lower()

    def run(self, args: Any, begin: int, end: int, scratch: Pointer) -> int:
        """A native routine that does some units of the work, and returns 0 or a fault."""
        raise NotImplementedError


@dataclass(frozen=True)
class Call:
    """A kernel with its arguments. The other fields are as in `NativeCall`."""

    kernel: Kernel
    arguments: Block
    units: int
    nanoseconds: float
    grain: int = 1
    scratch: int = 0

    @cached_property
    def unit(self) -> "KernelUnit":
        return KernelUnit(self.kernel, self.arguments.layout())


@dataclass(frozen=True)
class KernelUnit(Unit):
    kernel: Kernel
    layout: Layout

    def exports(self) -> Mapping[str, Callable[..., int]]:
        return {"run": self.run}

    def modules(self) -> set[str]:
        return {type(self.kernel).__module__}

    @native
    def run(self, block: Pointer, begin: int, end: int, bases: Pointer, scratch: Pointer) -> int:
        return self.kernel.run(self.view(block, bases), begin, end, scratch)

    @unrolled
    def view(self, block: Pointer, bases: Pointer) -> BlockView:
        pair = ir.Constant(ir.LiteralStructType([ADDRESS, ADDRESS]), ir.Undefined)
        for index, pointer in enumerate((block, bases)):
            pair = emit.builder.insert_value(pair, pointer.code, index)
        return BlockView(pair, self.layout)
