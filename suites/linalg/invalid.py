"""Arguments that every backend must refuse."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import jax.scipy.linalg
from jax import lax

from jax_conformance import Harness, Raises, families, grid, harnesses, inputs
from jax_conformance.suites.linalg._matrices import Shape


class Misuse(NamedTuple):
    module: Any
    shapes: tuple[Shape, ...]
    message: str


_OBLONG = ((3, 4),)
_MISUSES = {
    "cholesky": Misuse(lax.linalg, _OBLONG, "square|n, n|broadcast"),
    "cholesky_update": Misuse(lax.linalg, ((3, 3), (4,)), "same size"),
    "eig": Misuse(lax.linalg, _OBLONG, "square|n, n"),
    "eigh": Misuse(lax.linalg, _OBLONG, "square|n, n|broadcast"),
    "hessenberg": Misuse(lax.linalg, _OBLONG, "square|n, n"),
    "householder_product": Misuse(lax.linalg, ((3, 4), (3,)), "at least as many rows"),
    "lu": Misuse(lax.linalg, ((3,),), "rank"),
    "ormqr": Misuse(lax.linalg, ((4, 3), (3,), (5, 2)), "same number of rows"),
    "qdwh": Misuse(lax.linalg, _OBLONG, "M >= N"),
    "qr": Misuse(lax.linalg, ((3,),), "rank"),
    "schur": Misuse(lax.linalg, _OBLONG, "square|n, n"),
    "svd": Misuse(lax.linalg, ((3,),), "rank"),
    "symmetric_product": Misuse(lax.linalg, ((3, 4), (4, 4)), "square matrix"),
    "triangular_solve": Misuse(lax.linalg, ((3, 3), (2, 4)), "[Ii]ncompatible shapes"),
    "tridiagonal": Misuse(lax.linalg, _OBLONG, "square|n, n"),
    "tridiagonal_solve": Misuse(lax.linalg, ((3,), (3,), (3,), (4, 1)), "same|match|equal"),
    "det": Misuse(jnp.linalg, _OBLONG, "n, n"),
    "inv": Misuse(jnp.linalg, _OBLONG, "n, n"),
    "lstsq": Misuse(jnp.linalg, ((3, 2), (4,)), "must match"),
    "slogdet": Misuse(jnp.linalg, _OBLONG, "n, n"),
    "solve": Misuse(jnp.linalg, ((3, 3), (4, 2)), "inconsistent|[Ii]nvalid shapes"),
    "expm": Misuse(jax.scipy.linalg, _OBLONG, "square"),
    "solve_sylvester": Misuse(jax.scipy.linalg, ((3, 3), (2, 2), (2, 3)), "[Ii]ncompatible shapes"),
}


@harnesses(list(_MISUSES), grid(dtype=["float32"]), aspect="invalid_shape")
def bad_shape(primitive: str, dtype: str) -> Harness:
    module, (first, *others), message = _MISUSES[primitive]
    return Harness(
        fn=getattr(module, primitive),
        inputs=families(first, dtype, [inputs.normal], others=others),
        raises=Raises((TypeError, ValueError), message),
    )


@harnesses(
    ["eigh", "svd"], grid(dtype=["float32"], subset=[(-1, 2), (2, 2), (0, 5)]), aspect="invalid_subset"
)
def bad_subset(primitive: str, dtype: str, subset: tuple[int, int]) -> Harness:
    options = {"full_matrices": False} if primitive == "svd" else {}
    return Harness(
        fn=partial(getattr(lax.linalg, primitive), subset_by_index=subset, **options),
        inputs=families((4, 4), dtype, [inputs.normal]),
        # A backend that takes no subset at all refuses these too.
        raises=Raises((TypeError, ValueError, NotImplementedError), "subset_by_index|[Ii]ndex|dimension"),
    )
