"""Two calls of one operation in one compiled program, where a shared workspace or buffer would show."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import FLOAT32, without_infinities

_CONTRACTS: dict[str, Callable[..., Harness]] = {
    "cholesky": contracts.cholesky,
    "eig": contracts.eig,
    "eigh": contracts.eigh,
    "hessenberg": contracts.hessenberg,
    "householder_product": contracts.householder_product,
    "lu": contracts.lu,
    "ormqr": partial(contracts.ormqr, width=4),
    "qr": contracts.qr,
    "schur": contracts.schur,
    "svd": contracts.svd,
    "triangular_solve": partial(contracts.triangular_solve, columns=4),
    "tridiagonal": contracts.tridiagonal,
    "tridiagonal_solve": partial(contracts.tridiagonal_solve, columns=4),
}


@harnesses(
    list(_CONTRACTS),
    grid(dtype=FLOAT32, n=[9]),
    grid(dtype=FLOAT32, n=[9], primitive=["eigh", "lu"], tier="smoke"),
    aspect="twice",
)
def twice(primitive: str, dtype: str, n: int) -> Harness:
    def fn(*args: Array) -> Any:
        first, second = (getattr(lax.linalg, primitive)(*(arg[i] for arg in args)) for i in range(2))
        return jax.tree.map(lambda *pair: jnp.stack(pair), first, second)

    return without_infinities(_CONTRACTS[primitive](fn, dtype, (2, n, n)))
