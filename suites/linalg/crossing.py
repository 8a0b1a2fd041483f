"""Derivatives of the functions that only a contract judges elsewhere, and which functions have none."""

from functools import partial
from typing import Any

import numpy as np

from jax_conformance import Crossing
from jax_conformance.suites._calls.arguments import ORDINARY, Array, Drawing, whole
from jax_conformance.suites._calls.building import declared
from jax_conformance.suites._calls.rows import each, normwise


def _dominant(d: Drawing) -> np.ndarray:
    """As a matrix it is well conditioned, needs no pivoting, and has eigenvalues that lie apart."""
    order = round(np.prod(d.shape) ** 0.5)
    return (d.values() / 8 + np.diag(np.arange(2, 2 + 2 * order, 2)).reshape(d.shape)).astype(d.dtype)


def _lower_factor(function: Any, a: Any) -> Any:
    return a.__array_namespace__().tril(function(a @ a.conj().T, lower=True)[0])


dominant = partial(Array, draw=_dominant)
unique = partial(normwise, aspect="unique", dtypes=["float32", "complex64"], values=ORDINARY, empty=None)
of_numpy, of_scipy = (partial(unique, module=f"{package}.linalg") for package in ("numpy", "scipy"))

FUNCTIONS = declared(
    [
        of_numpy("eigvals", dominant("mm"), call=lambda f, a: a.__array_namespace__().sort(f(a) + 0j)),
        of_numpy("matrix_norm vector_norm", "mn", options=each(ord=[1, 2])),
        of_numpy("tensorinv", dominant("236")),
        of_numpy("tensorsolve", dominant("236"), "23"),
        of_scipy("cho_factor", dominant("mm"), call=_lower_factor),
        of_scipy("lu_factor", dominant("mm"), call=lambda f, a: f(a)[0]),
        of_scipy(
            "lu_solve",
            dominant("mm"),
            whole("m", 2, 3),
            "mk",
            call=lambda f, lu, pivots, b: f((lu, pivots), b),
        ),
        of_scipy("solve_triangular", dominant("mm"), "mk"),
        of_scipy("expm_frechet", "kk", "kk", domain=(-0.5, 0.5)),
    ],
    __name__,
)
CROSSING = Crossing(
    {
        "grad": {
            "matrix_rank lu_pivots_to_permutation": "its result is not a float",
            "hadamard helmert hilbert invhilbert invpascal pascal dft": "it takes no array",
            "qdwh eigh_tridiagonal rsf2csf": "it has no rule, so a tangent only follows its iteration",
            "schur funm sqrtm solve_sylvester hessenberg tridiagonal cholesky_update householder_product "
            "ormqr qr_multiply symmetric_product": "JAX defines no derivative",
        }
    }
)
