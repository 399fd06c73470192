"""Reads ONNX models. `operators` has one short function for each operator, by family."""

from pipeline.formats.onnx import operators
from pipeline.formats.onnx.reader import read_onnx
from pipeline.formats.onnx.registry import OPERATORS

__all__ = ["OPERATORS", "operators", "read_onnx"]
