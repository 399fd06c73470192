"""A tensor's statistics."""

import numpy as np

from memory import Array
from workloads.layers.summary import Summarize
from workloads.reference.numbers import limits
from workloads.reference.registry import defines


@defines(Summarize)
def summarize(layer: Summarize, x: Array) -> Array:
    (low, high), wide = limits(x.dtype), x.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    exact = x if x.dtype.kind in "iu" else wide
    counts = map(np.count_nonzero, (np.isnan(wide), exact == low, exact == high))
    return np.array(
        [finite.min(initial=np.inf), finite.max(initial=-np.inf), finite.sum(), *counts]
    )
