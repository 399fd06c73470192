"""Reads ONNX models."""

from pipeline.formats.onnx.operators import all_operators
from pipeline.formats.onnx.reader import read_onnx

__all__ = ["all_operators", "read_onnx"]
