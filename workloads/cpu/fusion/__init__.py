"""The passes that turn this back end's nodes into what its kernels do."""

from workloads.cpu.fusion.bytes import tabulate, unsign
from workloads.cpu.fusion.grouping import group
from workloads.cpu.fusion.legalise import legalise, own_conversions
from workloads.rewrite import Network, rewrite


def fuse(network: Network, backend: str) -> Network:
    for rule in (tabulate, unsign, legalise, own_conversions):
        network = rewrite(network, rule, backend)
    return group(network, backend)
