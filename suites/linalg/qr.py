"""QR factorisation."""

from functools import partial

from jax import lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import BOTH, SINGLE, usual
from jax_conformance.suites.linalg._matrices import Shape


@harnesses(
    "qr",
    *usual(square=False),
    grid(dtype=SINGLE, shape=[(13, 6), (6, 13)], full_matrices=BOTH, pivoting=BOTH),
)
def qr(
    dtype: str, shape: Shape, batch: Shape = (), full_matrices: bool = True, pivoting: bool = False
) -> Harness:
    options = {"full_matrices": full_matrices, "pivoting": pivoting}
    return contracts.qr(partial(lax.linalg.qr, **options), dtype, (*batch, *shape), **options)
