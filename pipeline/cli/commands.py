"""The table of commands."""

import typer

from pipeline.cli.backends import backends
from pipeline.cli.bench import bench
from pipeline.cli.compare import compare
from pipeline.cli.inspect import inspect
from pipeline.cli.profile import profile
from pipeline.cli.run import run
from pipeline.cli.serve import serve
from pipeline.cli.trace import trace
from pipeline.cli.warm import warm

app = typer.Typer(
    help="Run, inspect and time TFLite and ONNX models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (run, inspect, bench, trace, compare, profile, serve, warm, backends):
    app.command()(command)
