"""A tensor's statistics."""

import math

from memory.dtypes import FLOAT32
from workloads.cpu.kernels.kernel import Call
from workloads.cpu.kernels.summary import Summary, SummaryArguments
from workloads.cpu.lowering.registry import lowers
from workloads.cpu.lowering.site import Site
from workloads.layers.summary import Summarize


@lowers(Summarize)
def summarize(layer: Summarize, site: Site) -> list[Call]:
    (x,), lanes = site.inputs, site.target.lanes(FLOAT32)
    size, dtype = math.prod(x.shape), x.dtype
    lanes *= 2 if dtype.itemsize <= 2 else 1
    arguments = SummaryArguments(x=x.place, size=size, out=site.out.place)
    return [Call(Summary(dtype, lanes), arguments, 1, 3 * size / lanes)]
