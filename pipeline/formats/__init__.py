"""Importers. A format's quirks end here."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

from memory import InvalidArgumentError
from pipeline.errors import ModelError
from pipeline.graph.builder import Graph
from pipeline.graph.program import Program

if TYPE_CHECKING:
    from onnx import ModelProto

Source: TypeAlias = Union[str, os.PathLike[str], bytes, bytearray, memoryview, "ModelProto", Graph]


def read(source: Source) -> Program:
    """A file's format is told by its contents, not by its name."""
    if isinstance(source, Graph):
        return source.program()
    if isinstance(source, bytes | bytearray | memoryview):
        return _read_bytes(bytes(source), None)
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            return _read_bytes(path.read_bytes(), path.absolute())
        except OSError as error:
            raise ModelError(f"cannot read {str(path)!r}: {error.strerror}") from error
        except ModelError as error:
            raise ModelError(f"{str(path)!r}: {error}") from error.__cause__
    if type(source).__name__ != "ModelProto":
        raise InvalidArgumentError(
            f"expected a path, bytes, an onnx.ModelProto or a Graph, got {type(source).__name__}"
        )
    from pipeline.formats.onnx import read_onnx

    return read_onnx(source, None)


def _read_bytes(data: bytes, file: Path | None) -> Program:
    if data[4:8] == b"TFL3":
        from pipeline.formats.tflite import read_tflite

        return read_tflite(data)
    from pipeline.formats.onnx import read_onnx

    return read_onnx(data, file)
