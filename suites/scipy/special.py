"""The elementwise functions of `jax.scipy.special`, with their derivatives."""

from typing import Any

import jax.scipy.special
import mpmath as mp
import numpy as np

from jax_conformance import Harness, Ulp, grid, harnesses
from jax_conformance.suites.scipy import _error, _gamma, _logarithms, _series
from jax_conformance.suites.scipy._rows import grids_of, harness_of, key_of

ROWS = _gamma.ROWS | _error.ROWS | _logarithms.ROWS | _series.ROWS
REAL = [key for key, row in ROWS.items() if not row.is_complex]
COMPLEX = [key for key, row in ROWS.items() if row.is_complex]


def _grids(**axes: Any) -> list[Any]:
    return [
        *grids_of(REAL, dtype=["float32", "float64"], **axes),
        *grids_of(COMPLEX, dtype=["complex64", "complex128"], **axes),
    ]


@harnesses(
    [key.partition("/")[0] for key in ROWS],
    *_grids(),
    *_grids(variant=["grad"], order=[2]),
)
def special_function(primitive: str, dtype: str, form: str = "", order: int = 0) -> Harness:
    return harness_of(f"special.{primitive}", ROWS[key_of(primitive, form)], dtype, order)


@harnesses("bernoulli", grid(dtype=["float32", "float64"], n=[1, 40]))
def bernoulli_numbers(dtype: str, n: int) -> Harness:
    return Harness(
        fn=lambda one: one * jax.scipy.special.bernoulli(n).astype(dtype),
        inputs={"one": lambda rng: (np.ones((), dtype),)},
        reference=lambda one: np.array([float(mp.bernoulli(k)) for k in range(n + 1)]),
        # A product of n factors.
        tolerance=Ulp(4 + 2 * n, signed_zero=False),
    )
