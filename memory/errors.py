"""The root of the error hierarchy."""


class PipelineError(Exception):
    """Base of every error that this project raises."""


class InvalidArgumentError(PipelineError, ValueError):
    """A shape, type, name or parameter is not what its receiver needs."""
