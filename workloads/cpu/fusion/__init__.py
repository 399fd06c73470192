"""The passes that turn this back end's nodes into what its kernels do."""

from functools import partial

from workloads.cpu.fusion.carriers import carry
from workloads.cpu.fusion.chains import chain
from workloads.cpu.fusion.channels import regroup_channels
from workloads.cpu.fusion.grouping import group
from workloads.cpu.fusion.joins import join
from workloads.cpu.fusion.legalise import legalise, own_conversions
from workloads.cpu.fusion.lines import across_short_lines
from workloads.cpu.fusion.panels import use_panels
from workloads.cpu.fusion.pruning import prune
from workloads.cpu.fusion.restating import restate
from workloads.cpu.fusion.tables import tabulate
from workloads.cpu.fusion.volumes import flatten_volumes
from workloads.cpu.fusion.winograd import use_winograd
from workloads.cpu.simd import Target
from workloads.rewrite import Network, Rule, rewrite


def fuse(
    network: Network, backend: str, target: Target, *, may_grow_weights: bool = True
) -> Network:
    network = restate(network, backend)
    for rule in (flatten_volumes, partial(tabulate, target)):
        network = rewrite(network, rule, backend)
    network = regroup_channels(carry(prune(network, backend, target), backend, target), backend)
    winograd: list[Rule] = [partial(use_winograd, target)] if may_grow_weights else []
    rules: list[Rule] = [legalise, across_short_lines, *winograd, partial(use_panels, target)]
    for each in (*rules, own_conversions):
        network = rewrite(network, each, backend)
    return rewrite(chain(group(network, backend), backend), join, backend)
