import numpy as np
import pytest

from workloads.layers.summary import Summarize
from workloads.nodes import apply


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int16", "int64"])
def test_summaries_agree_with_numpy(bench, dtype):
    is_float = dtype == "float32"
    low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    arrays = [bench.values(size, dtype) for size in (1, 7, 33, 40_001)]
    arrays[-1][::3], arrays[-1][1::7] = high, low
    if is_float:
        arrays[-1][5::11], arrays[-2][:] = np.nan, 3e38
    else:
        arrays.append(np.full(70_000, high, dtype))
    bench.check(*(apply(Summarize(), bench.given(x)) for x in arrays))
    for x, found in zip(arrays, bench.results.values(), strict=True):
        finite = x[np.isfinite(x)].astype(float)
        counts = [np.isnan(x).sum(), (x == low).sum(), (x == high).sum()]
        np.testing.assert_allclose(found, [finite.min(), finite.max(), finite.sum(), *counts], 1e-9)
