"""The TFLite importer."""

from collections.abc import Callable, Mapping

from pipeline.formats.tflite.operators import COMPUTING
from pipeline.formats.tflite.reader import read_tflite
from pipeline.formats.tflite.translation import STRUCTURAL

OPERATORS: Mapping[str, Callable[..., object]] = {
    **{name: operator.function for name, operator in COMPUTING.items()},
    **STRUCTURAL,
}
"""Every operator that can be imported, by its name in the schema or its custom code."""

__all__ = ["OPERATORS", "read_tflite"]
