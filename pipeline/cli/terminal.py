"""Results go to standard output; notes, progress and errors go to standard error."""

import io
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import structlog
from rich.cells import cell_len
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from memory import PipelineError


def printable(text: str) -> str:
    """Spells out control characters, so that a name from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(*lines: str) -> None:
    print("".join(f"{printable(line)}\n" for line in lines), end="", flush=True)


def note(text: str) -> None:
    print(f"note: {printable(text)}", file=sys.stderr)


def columns(rows: Iterable[Sequence[str]]) -> list[str]:
    """Indented lines with their cells aligned."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "".join(
            f"  {cell}{' ' * (width - cell_len(cell))}"
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


@contextmanager
def as_program() -> Iterator[None]:
    """Logs warnings to standard error, and ends on a failure with one line and status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
    try:
        yield
    except (PipelineError, OSError, MemoryError) as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"error: {printable(message)}", file=sys.stderr)
        raise SystemExit(1) from error


class CompileProgress:
    """A `progress=` callback for `pipeline.load`: a bar that shows only while kernels compile."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        self._bar = Progress(
            "Compiling kernels",
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )

    def __call__(self, done: int, total: int) -> None:
        if done >= total:
            self.close()
            return
        if not self._bar.task_ids:
            self._bar.add_task("", completed=done, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def close(self) -> None:
        for task in self._bar.task_ids:
            self._bar.stop()
            self._bar.remove_task(task)
