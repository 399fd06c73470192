"""The rules by which a workload declares the element types that it takes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from numpy.typing import DTypeLike

from memory import TensorInfo, data_type
from workloads.layers.base import listing


class TypeRule(ABC):
    @abstractmethod
    def why_not(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> str | None:
        """None if the tensors keep the rule, and otherwise what was expected."""


class AllAlike(TypeRule):
    """Every input and output has the same type, which is one of these."""

    _subject = "tensors"

    def __init__(self, *allowed: DTypeLike) -> None:
        self._allowed = tuple(map(data_type, allowed))

    def why_not(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> str | None:
        found = {tensor.dtype for tensor in (*inputs, *outputs)}
        if len(found) <= 1 and found <= set(self._allowed):
            return None
        allowed = " or ".join(map(str, self._allowed))
        return f"expected {self._subject} all of {allowed}, got {listing([*inputs, *outputs])}"


class FirstInput(AllAlike):
    """As `AllAlike`, but inputs after the first, such as indices, may have any type."""

    _subject = "the first input and the outputs"

    def why_not(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> str | None:
        return super().why_not(inputs[:1], outputs)


class FixedTypes(TypeRule):
    """Every input has one type, and every output another."""

    def __init__(self, inputs: DTypeLike, outputs: DTypeLike) -> None:
        self._input, self._output = data_type(inputs), data_type(outputs)

    def why_not(self, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo]) -> str | None:
        for role, tensors, wanted in (
            ("inputs", inputs, self._input),
            ("outputs", outputs, self._output),
        ):
            if any(tensor.dtype != wanted for tensor in tensors):
                return f"expected {role} of {wanted}, got {listing(tensors)}"
        return None
