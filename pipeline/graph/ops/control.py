"""Branches that run only when they are taken."""

from memory import InvalidArgumentError
from pipeline.graph.ops.shaping import reshape
from workloads.layers import Merge, Switch
from workloads.nodes import Guard, Node, Tensor, apply


def switch(x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
    """`x` as (if false, if true). Nodes that depend on the one not taken never run."""
    if_false, if_true = Node(Switch(), x, reshape(condition, ())).outputs
    return if_false, if_true


def merge(a: Tensor, b: Tensor) -> Tensor:
    """Whichever of two branches of one `switch` was taken."""
    match list(a.guards - b.guards):
        case [Guard(condition, value)] if b.guards - a.guards == {Guard(condition, not value)}:
            return apply(Merge(), condition, *((a, b) if value else (b, a)))
    raise InvalidArgumentError(f"merge: {a!r} and {b!r} are not the two branches of one switch")
