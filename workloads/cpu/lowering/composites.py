"""Layers that stand for several: a head with its epilogue, and a concatenation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workloads.cpu.kernels.kernel import Call
from workloads.cpu.layers import Composite, Fused, Joined, Part
from workloads.cpu.lowering.elementwise import lower_expression, parts_along
from workloads.cpu.lowering.registry import lower, lowers
from workloads.cpu.lowering.site import Port, Site
from workloads.layers.movement import View


@lowers(Fused)
def fused(layer: Fused, site: Site) -> Sequence[Call]:
    table = View(site.out.shape, (0,) * len(site.out.shape))
    ports = [
        Port(port.handle, view or table, port.dtype, view is None, port.ring)
        for port, view in zip(site.inputs, layer.views, strict=True)
    ]
    own, operands = ports[: layer.head_inputs], ports[layer.head_inputs :]
    site = replace(site, inputs=own, epilogue=layer.expression, operands=operands)
    return lower(layer.head, site) if layer.head else lower_expression(site)


def with_inputs(layer: Composite, site: Site) -> Iterator[tuple[Part, list[Port]]]:
    inputs = iter(site.inputs)
    return ((part, list(itertools.islice(inputs, part.inputs))) for part in layer.parts)


@lowers(Joined)
def joined(layer: Joined, site: Site) -> list[Call]:
    calls: list[Call] = []
    places = parts_along(site.out, layer.axis, [part.output.shape for part in layer.parts])
    for (part, inputs), place in zip(with_inputs(layer, site), places, strict=True):
        calls += lower(part.layer, replace(site, inputs=inputs, outputs=[place]))
    return calls
