"""What `Model.explain` prints."""

from collections.abc import Iterator, Sequence

from memory import TensorHandle
from memory.handles import ARENA
from pipeline.runtime.plan import Plan

_WIDEST = 48
_NODES_LISTED = 3


def explain(plan: Plan) -> str:
    rows = [("node", "back end", "layer", "kernel", "output", "memory")]
    for node, workload in plan.workloads.items():
        output = workload.descriptor.outputs[0]
        cells = (
            elided(node.name),
            node.backend or "-",
            node.kind,
            workload.kernel,
            str(output.info),
        )
        rows.append((*cells, _place(output, plan)))
    summary = (
        f"{len(plan.workloads)} workloads in {len(plan.tasks)} tasks, on up to {plan.seats} "
        f"thread{'s' * (plan.seats > 1)}. Each run's arena is {_size(plan.arena_bytes)}, "
        f"for {_size(plan.unshared_bytes)} of tensors."
    )
    for manager, nbytes in plan.spaces.items():
        summary += f" It also takes {_size(nbytes)} of {_text(manager.name)} memory."
    return "\n".join([*_table(rows), "", *_fallbacks(plan), summary])


def _fallbacks(plan: Plan) -> Iterator[str]:
    for (refuser, reason, taker), every in plan.fallbacks.items():
        names = list(dict.fromkeys(every))
        some = ", ".join(repr(elided(name)) for name in names[:_NODES_LISTED])
        more = f" and {len(names) - _NODES_LISTED} more" if names[_NODES_LISTED:] else ""
        yield _text(f"{refuser} left {some}{more} to {taker}: {reason}")


def elided(name: str) -> str:
    """Converters join the names of all that they fuse, to hundreds of characters."""
    half = _WIDEST // 2 - 2
    return name if len(name) <= _WIDEST else f"{name[:half]}...{name[-half:]}"


def _place(handle: TensorHandle, plan: Plan) -> str:
    base, offset = handle.address
    callers = ["input"] * len(plan.inputs) + ["output"] * len(plan.outputs)
    if 0 < base - ARENA <= len(callers):
        return callers[base - ARENA - 1]
    return f"{handle.manager.name}+{offset}"


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def _text(cell: str) -> str:
    """A model's names are text, never terminal commands."""
    return cell if cell.isprintable() else repr(cell)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [list(map(_text, row)) for row in rows]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
