"""What `load(operators=...)` takes."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Handlers: TypeAlias = Mapping[str, Callable[..., Any]]
"""By operator name: functions of a node's input tensors, with its attributes as keywords."""
