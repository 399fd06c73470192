"""What `Model.explain` prints."""

from collections.abc import Iterator, Sequence

from memory import TensorHandle
from memory.handles import ARENA
from pipeline.runtime.plan import Plan

_WIDEST = 48


def explain(plan: Plan) -> str:
    rows = [("node", "back end", "layer", "kernel", "output", "memory")]
    for node, workload in plan.workloads.items():
        output = workload.descriptor.outputs[0]
        cells = (
            _elided(node.name),
            node.backend or "-",
            node.kind,
            workload.kernel,
            str(output.info),
        )
        rows.append((*cells, _place(output)))
    summary = (
        f"{len(plan.workloads)} workloads in {len(plan.tasks)} tasks, on up to {plan.seats} "
        f"thread{'s' * (plan.seats > 1)}. Each run's arena is {_size(plan.arena_bytes)}, "
        f"for {_size(plan.unshared_bytes)} of tensors."
    )
    return "\n".join([*_table(rows), "", summary])


def _elided(name: str) -> str:
    """Converters join the names of all that they fuse, to hundreds of characters."""
    half = _WIDEST // 2 - 2
    return name if len(name) <= _WIDEST else f"{name[:half]}...{name[-half:]}"


def _place(handle: TensorHandle) -> str:
    base, offset = handle.address
    return f"arena+{offset}" if base == ARENA else "output"


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    # A model's names are text, never terminal commands.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()
