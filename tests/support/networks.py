"""Builds small networks, and compares `cpu` with `reference` on them."""

import numpy as np

import pipeline
from memory.audit import audit
from pipeline import ops
from tests.support.guards import SIDES, guard_pages, guarded


class Bench:
    """A graph under construction, with seeded values for its inputs and weights."""

    def __init__(self, seed, backend="cpu"):
        self.random = np.random.default_rng(seed)
        self.graph, self.feeds, self.backend = pipeline.Graph(), {}, backend

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def values(self, shape, dtype="float32"):
        dtype = np.dtype(dtype)
        if dtype.kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(self.random.integers(low, high, shape, dtype, endpoint=True))

    def weights(self, *shape):
        return self.values(shape) / np.float32(np.sqrt(np.prod(shape[1:])))

    def given(self, array):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = guarded(array, "end")
        return self.graph.input(name, np.shape(array), self.feeds[name].dtype)

    def input(self, shape, dtype="float32"):
        return self.given(self.values(shape, dtype))

    def conv(self, x, filters, size=1, groups=1, **options):
        size = (size,) * (x.ndim - 2) if isinstance(size, int) else size
        weights = self.weights(filters, *size, x.shape[-1] // groups)
        options.setdefault("padding", "same")
        return ops.conv(x, weights, self.values(filters), groups=groups, **options)

    def check(self, *outputs, tolerance=1e-5):
        """Integers must be equal, and floats close for their tensor's size. Gives `explain`."""
        for index, tensor in enumerate(outputs):
            self.graph.output(f"output{index}", tensor)
        expected = pipeline.load(self.graph, backends=["reference"]).run_sync(self.feeds)
        model = pipeline.load(self.graph, backends=[self.backend])
        self.results = model.run_sync(self.feeds)
        for name, wanted in expected.items():
            got = self.results[name]
            if wanted.dtype.kind == "f":
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(got, wanted, 0, tolerance * largest, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, strict=True)
        alone = pipeline.load(self.graph, backends=[self.backend], threads=1)
        for name, got in alone.run_sync(self.feeds).items():
            np.testing.assert_array_equal(got, self.results[name], "threads change the result")
        for side in SIDES:
            with guard_pages(side):
                results = pipeline.load(self.graph, backends=[self.backend]).run_sync(self.feeds)
            for name, got in results.items():
                np.testing.assert_array_equal(got, self.results[name], "places change the result")
        for stage in (*model._stages.prepared(), *alone._stages.prepared()):
            assert not list(audit(list(stage.plan.accesses())))
        return model.explain()
