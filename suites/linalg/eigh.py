"""The Hermitian eigenproblem."""

from functools import partial
from typing import Any

from jax import lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import BOTH, SINGLE, usual
from jax_conformance.suites.linalg._matrices import Shape


@harnesses(
    "eigh",
    *usual(),
    grid(dtype=SINGLE, n=[9], lower=BOTH, symmetrize_input=BOTH, sort_eigenvalues=BOTH),
)
def eigh(
    dtype: str,
    n: int,
    batch: Shape = (),
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
) -> Harness:
    options: dict[str, Any] = {
        "lower": lower,
        "symmetrize_input": symmetrize_input,
        "sort_eigenvalues": sort_eigenvalues,
    }
    return contracts.eigh(partial(lax.linalg.eigh, **options), dtype, (*batch, n, n), **options)
