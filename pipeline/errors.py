"""Errors about model files."""

from memory import PipelineError


class ModelError(PipelineError):
    """The model cannot be read, or is not a valid graph."""
