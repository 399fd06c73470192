"""The register tile for a matrix product, chosen from its shape and the target."""

import functools
from typing import NamedTuple

from workloads.cpu.simd import Target

# What the cores that we aim at can do in a cycle, and how long a multiply-add takes.
_PRODUCTS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 1.7
_LATENCY = 5
_CYCLES_PER_TILE = 15
CYCLES_PER_NANOSECOND = 3.3


class Tile(NamedTuple):
    rows: int
    vectors: int
    cycles: float
    """For one line of pixels through every panel."""


@functools.lru_cache(maxsize=1024)
def choose_tile(
    width: int, vectors: int, steps: int, most_rows: int, spare: int, target: Target
) -> Tile:
    """For lines of `width` pixels, `vectors` of output channels and `steps` of depth."""

    def cycles(rows: int, wide: int) -> float:
        def panel(count: int) -> float:
            step = max(
                rows * count / _PRODUCTS_PER_CYCLE, (rows + count) / _LOADS_PER_CYCLE, _LATENCY
            )
            # Each load costs a little even when the multipliers are the limit.
            return (step + 0.06 * (rows + 3 * count)) * steps + rows * count + _CYCLES_PER_TILE

        whole, rest = divmod(vectors, wide)
        return -(-width // rows) * (whole * panel(wide) + (panel(rest) * 1.02 if rest else 0))

    candidates = (
        Tile(rows, wide, cycles(rows, wide))
        for wide in range(1, min(vectors, 8) + 1)
        for rows in range(1, min(width, most_rows) + 1)
        if rows * wide + (wide if rows > 1 else 1) + spare <= target.registers
    )
    return min(candidates, key=lambda tile: tile.cycles)
