"""Errors about sources, and about the optional packages that read them."""

from collections.abc import Iterator
from contextlib import contextmanager

from memory import PipelineError


class SourceError(PipelineError):
    """A picture, video, array or label file cannot be read."""


class MissingExtraError(PipelineError, ImportError):
    """An optional package is not installed."""


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Wraps imports of the packages that `extra` installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs the package {error.name}: pip install 'workload-pipeline[{extra}]'"
        ) from error
