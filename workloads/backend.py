"""The contract between the runtime and whoever computes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

from workloads.layers import Layer
from workloads.rewrite import Network
from workloads.workload import QueueDescriptor, Workload, WorkloadInfo

Progress: TypeAlias = Callable[[int, int], None]
"""Called with the number of kernels compiled so far and the number to compile."""


class WorkloadFactory(ABC):
    """Makes the workloads of one model, for all of its plans."""

    @abstractmethod
    def create_workload(self, descriptor: QueueDescriptor) -> Workload:
        """For a layer that the back end accepted, or that its `optimise` made."""

    def after_workloads_created(  # noqa: B027
        self, workloads: Sequence[Workload], progress: Progress | None = None
    ) -> None:
        """The place for work that is cheaper done for a whole plan, such as compiling."""


class Backend(ABC):
    id: ClassVar[str]

    @abstractmethod
    def why_unsupported(self, layer: Layer, info: WorkloadInfo) -> str | None:
        """None if it can run the layer on these tensors, and otherwise the reason."""

    def optimise(self, network: Network) -> Network:
        """Fuses the nodes that were assigned to it, with `rewrite(network, rule, self.id)`."""
        return network

    @abstractmethod
    def create_factory(self) -> WorkloadFactory: ...
