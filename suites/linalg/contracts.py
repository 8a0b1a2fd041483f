"""Each operation's contract, for any function that claims to compute it.

A contract is called as `contracts.eigh(fn, dtype, shape, **options)` and returns a `Harness`. `shape` is
that of the main matrix, after any batch axes. The options say what `fn` does. See docs/tolerances.md.
Use `dataclasses.replace` on the harness to add a `budget` or to drop inputs.
"""

from jax_conformance.suites.linalg._contracts.elimination import cholesky, cholesky_update, lu
from jax_conformance.suites.linalg._contracts.equations import (
    cho_solve,
    inv,
    lu_solve,
    solve,
    triangular_solve,
    tridiagonal_solve,
)
from jax_conformance.suites.linalg._contracts.functions import (
    cond,
    det,
    expm,
    matrix_power,
    norm,
    slogdet,
    symmetric_product,
)
from jax_conformance.suites.linalg._contracts.nonsymmetric import eig, schur, solve_sylvester, sqrtm
from jax_conformance.suites.linalg._contracts.rank import lstsq, matrix_rank, pinv
from jax_conformance.suites.linalg._contracts.reflection import (
    hessenberg,
    householder_product,
    ormqr,
    qr,
    tridiagonal,
)
from jax_conformance.suites.linalg._contracts.spectral import eigh, eigh_tridiagonal, polar, qdwh, svd

__all__ = [
    "cho_solve",
    "cholesky",
    "cholesky_update",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigh_tridiagonal",
    "expm",
    "hessenberg",
    "householder_product",
    "inv",
    "lstsq",
    "lu",
    "lu_solve",
    "matrix_power",
    "matrix_rank",
    "norm",
    "ormqr",
    "pinv",
    "polar",
    "qdwh",
    "qr",
    "schur",
    "slogdet",
    "solve",
    "solve_sylvester",
    "sqrtm",
    "svd",
    "symmetric_product",
    "triangular_solve",
    "tridiagonal",
    "tridiagonal_solve",
]
