"""Fixed points from the regions of a domain, for sweeps that judge each element by its own size.

Such a sweep meets many known faults, whose edges a random point would cross in one run and not in the next.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator

from jax_conformance import dtypes
from jax_conformance.harness.model.declarations import stable_hash
from jax_conformance.suites.lax.elementwise._regions import Region

# A region to draw from, or a list of values for each argument, of which every combination is taken.
Points = Region | tuple[Sequence[complex], ...]


class _Stratified(Generator):
    """One value from each of `size` equal parts of the interval, so that few points leave no wide gap."""

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * (self.permutation(size) + self.random(size)) / size


def _arguments(name: str, points: Points, dtype: str, count: int, size: int, rng: Generator) -> Any:
    if callable(points):
        operands = points(_Stratified(PCG64(stable_hash(name))), count, dtype)
    else:
        rows = list(itertools.product(*points))
        if len(rows) > size:
            raise ValueError(f"{name} has {len(rows)} combinations, and an input holds {size}")
        operands = tuple(np.array(column, np.result_type(*column, 0.0)) for column in zip(*rows, strict=True))

    def argument(operand: np.ndarray) -> np.ndarray:
        return dtypes.cast(np.resize(operand, size), dtype if dtypes.is_inexact(operand.dtype) else "int32")

    return tuple(map(argument, operands))


def fixed_inputs(regions: Mapping[str, Points], dtype: str, count: int, size: int) -> dict[str, Any]:
    """Each input has `size` elements, which repeat the `count` that are drawn."""
    return {name: partial(_arguments, name, points, dtype, count, size) for name, points in regions.items()}
