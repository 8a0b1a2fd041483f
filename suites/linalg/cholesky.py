"""Cholesky factorisation."""

from functools import partial

from jax import lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import LAPACK, usual
from jax_conformance.suites.linalg._matrices import Shape


@harnesses(
    "cholesky",
    *usual(switches=(33, 128, 129, 257)),
    grid(dtype=["complex64"], n=[9], symmetrize_input=[False], tier="smoke"),
    grid(dtype=LAPACK, n=[9], symmetrize_input=[False]),
)
def cholesky(dtype: str, n: int, batch: Shape = (), symmetrize_input: bool = True) -> Harness:
    fn = partial(lax.linalg.cholesky, symmetrize_input=symmetrize_input)
    return contracts.cholesky(fn, dtype, (*batch, n, n), symmetrize_input=symmetrize_input)
