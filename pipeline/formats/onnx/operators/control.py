"""Branches and loops. Each is replaced by the nodes that it runs, so no other has to fit."""

from pipeline.formats.onnx.bodies import Body, Site
from pipeline.formats.onnx.operators.common import scalar
from pipeline.formats.onnx.registry import operator
from pipeline.graph.program import Inline
from workloads.nodes import Tensor


@operator("If")
def if_(condition: Tensor, *, then_branch: Body, else_branch: Body, site: Site) -> Inline:
    return Inline(site.call(then_branch if scalar(condition) else else_branch, (), site.outputs))
