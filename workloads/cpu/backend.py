"""The back end and its workloads."""

from collections.abc import Sequence

import numpy as np

from memory.allocation import address_of
from memory.constants import ConstantStore
from memory.dtypes import FLOAT32
from workloads.backend import Backend, Progress, WorkloadFactory
from workloads.cpu.compiler import linker
from workloads.cpu.fusion import fuse
from workloads.cpu.kernels.kernel import Call
from workloads.cpu.layers import Fused
from workloads.cpu.lowering import LOWERINGS
from workloads.cpu.lowering.elementwise import lower_expression
from workloads.cpu.lowering.registry import why_not_numbers
from workloads.cpu.lowering.site import Port, Site
from workloads.cpu.simd.targets import Target, chosen_target
from workloads.layers import Layer, Pointwise, Quantize, Requantize, Switch
from workloads.layers.movement import View
from workloads.rewrite import Network
from workloads.workload import NativeCall, NativeWorkload, QueueDescriptor, Workload, WorkloadInfo


class CpuWorkload(NativeWorkload):
    def __init__(self, descriptor: QueueDescriptor, calls: Sequence[Call], target: Target) -> None:
        super().__init__(descriptor)
        self.kernel_calls, self._target = calls, target
        self.calls = [NativeCall(c.units, c.nanoseconds, c.grain, c.scratch) for c in calls]
        self._blocks: list[np.ndarray] = []

    @property
    def kernel(self) -> str:
        return ", ".join(dict.fromkeys(call.kernel.label for call in self.kernel_calls))

    def post_allocation_configure(self) -> None:
        self._blocks = [np.array(call.arguments.words(), np.int64) for call in self.kernel_calls]
        for native, call, block in zip(self.calls, self.kernel_calls, self._blocks, strict=True):
            native.entry = linker.entry_points(call.unit, self._target)["run"]
            native.arguments = address_of(block)


class CpuFactory(WorkloadFactory):
    def __init__(self, target: Target) -> None:
        self._target = target
        self._constants = ConstantStore()

    def create_workload(self, descriptor: QueueDescriptor) -> Workload:
        layer, outputs = descriptor.layer, list(map(Port.of, descriptor.outputs))
        inputs = list(map(Port.of, descriptor.inputs))
        if not isinstance(layer, Fused):
            site = Site(inputs, outputs, self._target, self._constants)
            return CpuWorkload(descriptor, LOWERINGS[type(layer)].lower(layer, site), self._target)
        table = View(outputs[0].shape, (0,) * len(outputs[0].shape))
        ports = [
            Port(port.handle, view or table, port.dtype, is_table=view is None)
            for port, view in zip(inputs, layer.views, strict=True)
        ]
        own, operands = ports[: layer.head_inputs], ports[layer.head_inputs :]
        site = Site(own, outputs, self._target, self._constants, layer.expression, operands)
        head = layer.head
        calls = LOWERINGS[type(head)].lower(head, site) if head else lower_expression(site)
        return CpuWorkload(descriptor, calls, self._target)

    def after_workloads_created(
        self, workloads: Sequence[Workload], progress: Progress | None = None
    ) -> None:
        ours = (workload for workload in workloads if isinstance(workload, CpuWorkload))
        linker.load((c.unit for w in ours for c in w.kernel_calls), self._target, progress)


class CpuBackend(Backend):
    id = "cpu"

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or chosen_target()

    def why_unsupported(self, layer: Layer, info: WorkloadInfo) -> str | None:
        if isinstance(layer, Switch):
            return None  # it moves nothing
        if isinstance(layer, Quantize | Requantize) and (
            info.inputs[1].dtype != FLOAT32 or info.outputs[0].dtype.itemsize > 2
        ):
            return "it quantises only float32, to 8 or 16 bits"
        if isinstance(layer, Pointwise):
            return why_not_numbers(layer, info)
        lowering = LOWERINGS.get(type(layer))
        return lowering.why_not(layer, info) if lowering else "it has no kernel for this layer"

    def optimise(self, network: Network) -> Network:
        return fuse(network, self.id)

    def create_factory(self) -> WorkloadFactory:
        return CpuFactory(self.target)
