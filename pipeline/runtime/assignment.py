"""Gives each node to the first back end that will run it."""

from collections.abc import Sequence

from memory import InvalidArgumentError
from workloads.backend import Backend
from workloads.errors import UnsupportedError
from workloads.nodes import Node
from workloads.rewrite import Network
from workloads.workload import WorkloadInfo


def backends_from(preferences: Sequence[str | Backend]) -> list[Backend]:
    from workloads.cpu.backend import CpuBackend
    from workloads.reference.backend import ReferenceBackend

    known: dict[str, type[Backend]] = {each.id: each for each in (CpuBackend, ReferenceBackend)}
    chosen = [preferences] if isinstance(preferences, str) else list(preferences)
    if not chosen or any(not isinstance(each, Backend) and each not in known for each in chosen):
        raise InvalidArgumentError(f"backends: expected some of {list(known)}, got {preferences!r}")
    return [each if isinstance(each, Backend) else known[each]() for each in chosen]


def assign(nodes: Sequence[Node], backends: Sequence[Backend]) -> None:
    refusals = []
    for node in nodes:
        if node.backend:
            continue
        info = WorkloadInfo(
            tuple(tensor.info for tensor in node.inputs),
            tuple(tensor.info for tensor in node.outputs),
            tuple(tensor.is_constant for tensor in node.inputs),
        )
        reasons = []
        for backend in backends:
            if not (reason := backend.why_unsupported(node.layer, info)):
                node.backend = backend.id
                break
            reasons.append(f"{backend.id}: {reason}")
        else:
            refusals.append(f"  node {node.name!r} ({node.layer.kind}): {'; '.join(reasons)}")
    if refusals:
        raise UnsupportedError(
            "\n".join(["no back end runs these nodes:", *dict.fromkeys(refusals)])
        )


def assign_and_fuse(network: Network, backends: Sequence[Backend]) -> Network:
    assign(network.nodes, backends)
    for backend in backends:
        network = backend.optimise(network)
    return network
