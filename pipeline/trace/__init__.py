"""Seeing inside a model: recorded tensors, comparisons, profiles and reports."""

from pipeline.trace.comparison import Comparison, LayerComparison, compare
from pipeline.trace.dot import to_dot
from pipeline.trace.exports import to_perfetto
from pipeline.trace.measures import Difference
from pipeline.trace.nans import Culprit, first_nan
from pipeline.trace.peers import LiteRT, OnnxRuntime
from pipeline.trace.recording import Trace, TracedTensor, record
from pipeline.trace.report import html_report
from pipeline.trace.storage import TraceError, open_trace, save_trace

__all__ = [
    "Comparison",
    "Culprit",
    "Difference",
    "LayerComparison",
    "LiteRT",
    "OnnxRuntime",
    "Trace",
    "TraceError",
    "TracedTensor",
    "compare",
    "first_nan",
    "html_report",
    "open_trace",
    "record",
    "save_trace",
    "to_dot",
    "to_perfetto",
]
