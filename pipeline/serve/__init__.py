"""The Open Inference Protocol (KServe v2) over HTTP, as an ASGI app."""

from pipeline import PipelineError

try:
    from pipeline.serve.app import create_app
except ModuleNotFoundError as error:
    raise PipelineError(
        f"serving needs {error.name}: pip install 'workload-pipeline[serve]'"
    ) from error

__all__ = ["create_app"]
