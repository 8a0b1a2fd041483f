"""Grids and sizes that the structured primitives share. A grid here is float32 unless it names a dtype."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from jax_conformance import grid

Shape = tuple[int, ...]

smoke = partial(grid, dtype=["float32"], tier="smoke")
standard = partial(grid, dtype=["float32"])
full = partial(grid, dtype=["float32"], tier="full")

# Lengths on and past the sizes of vectors, tiles and blocks. The last is past any 16-bit count.
LADDER = (1, 2, 7, 32, 129, 1025, 4096, 5003, 66001)
FINE_LADDER = tuple(2**power + step for power in (3, 4, 6, 8, 9, 11, 13, 15) for step in (-1, 0, 1))
HIGH_RANK = (3, 1, 2, 2, 8, 8, 8)
# For the variants: both axes divide by the mesh, and the layouts split each alone and both together.
MATRIX = (8, 12)
MATRIX_LAYOUTS = ("y", "_y", "xy")
GRADS = ("grad", "eager_grad")


def rows(lengths: Sequence[int]) -> list[Shape]:
    return [(3, length) for length in lengths]


def columns(lengths: Sequence[int]) -> list[Shape]:
    return [(length, 3) for length in lengths]


def every_variant(layouts: Sequence[str] = MATRIX_LAYOUTS, *, grad: bool = True, **axes: Any) -> list[Any]:
    """An eager gradient compiles each of its operations apart, so it waits for the full tier."""
    return [
        standard(variant=["eager", "vmap", "export"], **axes),
        standard(variant=["sharded"], layout=layouts, **axes),
        *([standard(variant=["grad"], **axes), full(variant=["eager_grad"], **axes)] if grad else []),
    ]
