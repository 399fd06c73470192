"""Errors about computing."""

from memory import PipelineError


class UnsupportedError(PipelineError):
    """The model is sound, but it uses something that cannot run here."""


class ExecutionError(PipelineError):
    """A node failed during a run. The model stays usable."""


class CompileError(PipelineError):
    """A native kernel could not be compiled or linked."""
