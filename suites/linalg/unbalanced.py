"""Badly balanced matrices, D A D⁻¹: the same problem as A, with its variables in unlike units."""

import jax.numpy as jnp
import jax.scipy.linalg
from jax import lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg._contracts import balance
from jax_conformance.suites.linalg._grids import FLOAT32, SINGLE, at_full_precision


@harnesses(
    ["eig", "eigvals"],
    grid(dtype=[*SINGLE, "float64"], n=[5]),
    grid(dtype=FLOAT32, n=[37]),
    grid(dtype=SINGLE, n=[131], tier="full"),
    aspect="unbalanced",
)
def eig(primitive: str, dtype: str, n: int) -> Harness:
    if primitive == "eigvals":
        return balance.eig(lambda a: jnp.linalg.eigvals(a), dtype, n, vectors=False)
    return balance.eig(lambda a: lax.linalg.eig(a), dtype, n, vectors=True)


@harnesses(
    "expm",
    grid(dtype=["float32", "float64"], n=[3]),
    grid(dtype=["complex64", "float64"], n=[9], tier="full"),
    aspect="unbalanced",
)
def expm(dtype: str, n: int) -> Harness:
    # Enough squarings for any of these norms.
    return balance.expm(lambda a: jax.scipy.linalg.expm(a, max_squarings=64), dtype, n)


@harnesses("matrix_power", grid(dtype=FLOAT32, n=[5]), aspect="unbalanced")
def matrix_power(dtype: str, n: int) -> Harness:
    return at_full_precision(balance.matrix_power(lambda a: jnp.linalg.matrix_power(a, 5), dtype, n, power=5))
