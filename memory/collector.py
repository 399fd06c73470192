"""Python's cycle collector, while a model is read and planned."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 100_000


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """A graph is many small objects, which would set off passes over the program's whole heap."""
    usual, *_ = gc.get_threshold()
    if not 0 < usual < _YOUNG_OBJECTS:  # it is off, or another thread is in here
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _YOUNG_OBJECTS:  # unless the program has set its own since
            gc.set_threshold(usual)
