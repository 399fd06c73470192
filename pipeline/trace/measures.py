"""How far one tensor is from another."""

import math
from dataclasses import dataclass

import numpy as np

from memory import Array


@dataclass(frozen=True)
class Difference:
    """In real numbers. Adding two gives the difference over both of their inputs."""

    max_error: float = 0
    """Infinite where the shapes differ, or only one side has a NaN or an infinity."""
    relative_error: float = 0
    """`max_error` over the largest expected value."""
    signal: float = 0
    noise: float = 0
    """This and `signal` are sums of squares."""

    @classmethod
    def between(cls, expected: Array, found: Array) -> "Difference":
        if expected.shape != found.shape:
            return cls(math.inf, math.inf, 0, math.inf)
        a, b = (np.asarray(x, np.float64, order="C").reshape(-1) for x in (expected, found))
        with np.errstate(all="ignore"):
            errors = np.abs(a - b)
            if not np.isfinite(errors).all():
                agrees = (a == b) | (np.isnan(a) & np.isnan(b))
                errors = np.where(agrees, 0, np.where(np.isnan(errors), np.inf, errors))
                a = a[np.isfinite(a)]
            worst, peak = errors.max(initial=0), np.abs(a).max(initial=0)
            relative = worst / peak if worst else 0
            return cls(*map(float, (worst, relative, np.square(a).sum(), np.square(errors).sum())))

    def __add__(self, other: "Difference") -> "Difference":
        return Difference(
            max(self.max_error, other.max_error),
            max(self.relative_error, other.relative_error),
            self.signal + other.signal,
            self.noise + other.noise,
        )

    @property
    def sqnr(self) -> float:
        """The signal-to-noise ratio in decibels. It is infinite where there is no error."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf
