"""The `pipeline` command."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from pipeline.cli.commands import app
    from pipeline.cli.terminal import as_program

    with as_program():
        app(arguments, prog_name="pipeline")
