"""Channels first, for functions that are written with channels last."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeAlias, get_args

from pipeline.graph.ops.shaping import moveaxis
from workloads.layers.base import require
from workloads.nodes import Tensor, as_tensor

Layout: TypeAlias = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]
"""Only the place of the channels counts, so each serves for any number of spatial axes."""

Parameters = ParamSpec("Parameters")


def in_layout(function: Callable[Parameters, Tensor]) -> Callable[Parameters, Tensor]:
    """Gives effect to the keyword `layout`, on `x`, on any `weights` and on the result."""

    @functools.wraps(function)
    def laid_out(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Tensor:
        layout: Any = keywords.get("layout", "NHWC")
        require(layout in get_args(Layout), f"{layout!r} is not one of {get_args(Layout)}")
        if layout.endswith("C"):
            return function(*arguments, **keywords)
        call = inspect.signature(function).bind(*arguments, **keywords)
        dtype = call.arguments["x"].dtype
        for name in call.arguments.keys() & {"x", "weights"}:
            call.arguments[name] = moveaxis(as_tensor(call.arguments[name], dtype), 1, -1)
        return moveaxis(function(*call.args, **call.kwargs), -1, 1)

    return laid_out
