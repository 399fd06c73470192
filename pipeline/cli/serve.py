"""`pipeline serve`."""

import contextlib
import logging
import os
import re
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import structlog
import typer

import pipeline
from pipeline import warming
from pipeline.cli import options
from pipeline.cli.warm import Constants, Loader, Shapes

_TOKEN_VARIABLE = "PIPELINE_TOKEN"
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def serve(
    models: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]MODEL...", help="Files, named by default without suffix."),
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(help=f"Require this bearer token. Or set {_TOKEN_VARIABLE}.")
    ] = None,
    max_body: Annotated[str, typer.Option(metavar="SIZE", help="The largest request.")] = "64M",
    max_requests: Annotated[int, typer.Option(min=1, help="At once. One more gets 429.")] = 256,
    memory_limit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="On weights and arenas. By default, half of memory."),
    ] = None,
    drain: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="For requests to finish after SIGTERM.")
    ] = 25,
    shapes: Shapes = None,
    values: Constants = None,
    threads: options.Threads = None,
    backends: options.Backends = None,
) -> None:
    """Serve models over HTTP with the Open Inference Protocol."""
    from pipeline.serve import create_app
    from pipeline.serve.server import run_server

    paths = _by_name(models)
    loader = Loader(list(paths.values()), shapes, values)
    pipeline.set_memory_limit(parse_size(memory_limit) if memory_limit else _usable_memory() // 2)
    token = os.environ.get(_TOKEN_VARIABLE) if token is None else token

    def load(path: Path) -> pipeline.Model:
        model = loader.load(path, backends, threads=threads)
        for chosen in loader.shape_sets(model):
            warming.warm(model, chosen)
        return model

    app = create_app(
        {name: partial(load, path) for name, path in paths.items()},
        token=token,
        max_body_bytes=parse_size(max_body),
        max_requests=max_requests,
    )
    _log_as_json()
    run_server(app, host, port, drain_seconds=drain, has_token=token is not None)


def _log_as_json() -> None:
    steps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*steps, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()  # for uvicorn's warnings
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=steps))
    logging.basicConfig(handlers=[handler])


def _by_name(models: list[str]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for text in models:
        name, equals, file = text.partition("=")
        if not equals or Path(text).exists():
            name, file = Path(text).stem, text
        if name in paths:
            raise pipeline.InvalidArgumentError(f"two models are named {name!r}: use NAME=MODEL")
        paths[name] = Path(file)
    return paths


def parse_size(text: str) -> int:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMG])I?)?B?", text.upper())):
        raise pipeline.InvalidArgumentError(f"expected a size such as 512M or 2G, got {text!r}")
    return int(float(found[1]) * (1 << 10 * " KMG".index(found[2] or " ")))


def _usable_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(Path(file).read_text()))
    return min(limits)
