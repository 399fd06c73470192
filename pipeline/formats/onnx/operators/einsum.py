"""Einsum, as transposes and matrix products."""

import math
import string
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from pipeline.formats.onnx.operators.common import in_float32
from pipeline.formats.onnx.registry import operator
from pipeline.graph import ops
from workloads.layers.base import require
from workloads.limits import require_table
from workloads.nodes import Tensor

_BROADCAST_LABELS = "".join(map(chr, range(0x100, 0x140)))
"""For the axes that an ellipsis stands for. No equation can use them."""


class Term(NamedTuple):
    tensor: Tensor
    labels: str

    @property
    def extents(self) -> dict[str, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def grouped(self, *groups: str) -> Tensor:
        """The tensor with one axis for each group of labels."""
        ordered = ops.transpose(self.tensor, map(self.labels.index, "".join(groups)))
        return ops.reshape(ordered, (math.prod(self.extents[a] for a in g) for g in groups))

    def without(self, labels: Collection[str]) -> "Term":
        """Summed over those of `labels` that it has."""
        axes = [axis for axis, label in enumerate(self.labels) if label in labels]
        return Term(ops.reduce("sum", self.tensor, axes), _except(self.labels, labels))


@operator("Einsum", 12)
@in_float32
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    sources, arrow, target = equation.replace(" ", "").partition("->")
    texts = sources.split(",")
    require(len(texts) == 1 + len(others), f"{equation!r} does not take {1 + len(others)} inputs")
    terms = [_term(x, text) for x, text in zip((first, *others), texts, strict=True)]
    everything = "".join(term.labels for term in terms)
    if not arrow:
        target = "..." + "".join(a for a in sorted(string.ascii_letters) if sources.count(a) == 1)
    target = target.replace("...", _among(_BROADCAST_LABELS, everything))
    fits = len(set(target)) == len(target) and set(target) <= set(everything)
    require(fits, f"the output of {equation!r} repeats an axis, or has one that no input has")

    result = terms[0]
    for index, term in enumerate(terms[1:], 2):
        result = _contracted(result, term, target + "".join(t.labels for t in terms[index:]))
    return result.without(_except(result.labels, target)).grouped(*target)


def _term(x: Tensor, text: str) -> Term:
    """Labels the axes of `x`, and takes the diagonal of those that share a label."""
    letters = text.replace("...", "", 1)
    hidden = max(x.ndim - len(letters), 0)
    labels = text.replace("...", _BROADCAST_LABELS[len(_BROADCAST_LABELS) - hidden :])
    fits = len(labels) == x.ndim and set(letters) <= set(string.ascii_letters)
    require(fits, f"{text!r} does not label the axes of {x.shape}")
    distinct = "".join(dict.fromkeys(labels))
    if distinct == labels:
        return Term(x, labels)
    extents = Term(x, labels).extents
    require(tuple(map(extents.get, labels)) == x.shape, f"{x.shape} has no diagonal {text!r}")
    require_table(x.ndim, *extents.values())
    grid = np.indices([extents[label] for label in distinct])
    return Term(ops.gather_nd(x, np.stack([grid[distinct.index(a)] for a in labels], -1)), distinct)


def _contracted(a: Term, b: Term, needed: str) -> Term:
    """The product of two terms, summed over every label that is not `needed` later."""
    # An axis of 1 broadcasts, which is the same as not having it.
    a = a.without([label for label, n in a.extents.items() if n == 1 != b.extents.get(label, 1)])
    b = b.without([label for label, n in b.extents.items() if n == 1 != a.extents.get(label, 1)])
    a, b = (x.without(_except(x.labels, y.labels + needed)) for x, y in ((a, b), (b, a)))
    shared, extents = _among(a.labels, b.labels), a.extents | b.extents
    fits = all(a.extents[label] == extents[label] for label in shared)
    require(fits, f"the shared axes of {a.tensor.shape} and {b.tensor.shape} differ")
    batch, inner = _among(shared, needed), _except(shared, needed)
    rows, columns = _except(a.labels, shared), _except(b.labels, shared)
    leading = [batch] if batch else []
    product = ops.matmul(a.grouped(*leading, rows, inner), b.grouped(*leading, inner, columns))
    labels = batch + rows + columns
    return Term(ops.reshape(product, (extents[label] for label in labels)), labels)


def _among(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label in others)


def _except(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label not in others)
