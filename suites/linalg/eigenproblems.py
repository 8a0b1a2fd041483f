"""Eigenvalues, and the reductions that lead to them."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import (
    BLOCKED,
    BOTH,
    COMPLEX64,
    DOUBLE,
    FLOAT32,
    LAPACK,
    MANY,
    SINGLE,
    basic,
    thorough,
)
from jax_conformance.suites.linalg._matrices import Shape

EIGH_ALGORITHMS = ("qr", "jacobi", "qdwh")
EIG_ALGORITHMS = ("lapack", "cusolver", "magma")


@harnesses(
    "eigh",
    *thorough(switches=(32, 33, 256, 257)),
    grid(dtype=COMPLEX64, n=[9], lower=BOTH, symmetrize_input=[False], sort_eigenvalues=BOTH, tier="smoke"),
    grid(dtype=SINGLE, n=[9], lower=BOTH, symmetrize_input=BOTH, sort_eigenvalues=BOTH),
    grid(dtype=DOUBLE, n=[9], lower=BOTH, symmetrize_input=[False]),
    grid(dtype=COMPLEX64, n=[65], lower=BOTH, symmetrize_input=[False]),
    grid(dtype=FLOAT32, n=[BLOCKED], lower=BOTH, symmetrize_input=[False], sort_eigenvalues=BOTH),
    grid(dtype=FLOAT32, n=[5], batch=[(7,)], lower=[False], symmetrize_input=[False], sort_eigenvalues=BOTH),
    grid(dtype=LAPACK, n=[9], algorithm=EIGH_ALGORITHMS),
    grid(dtype=FLOAT32, n=[67], algorithm=EIGH_ALGORITHMS),
    grid(dtype=FLOAT32, n=[3], batch=[MANY], algorithm=EIGH_ALGORITHMS),
    grid(dtype=FLOAT32, n=[9], subset=[(0, 9), (0, 2), (6, 9)]),
    grid(dtype=FLOAT32, n=[257], algorithm=EIGH_ALGORITHMS, tier="full"),
    grid(dtype=FLOAT32, n=[257], subset=[(100, 120)], tier="full"),
    grid(dtype=["complex128"], n=[515], tier="full"),
)
def eigh(
    dtype: str,
    n: int,
    batch: Shape = (),
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset: tuple[int, int] | None = None,
    algorithm: str | None = None,
) -> Harness:
    options: dict[str, Any] = {
        "lower": lower,
        "symmetrize_input": symmetrize_input,
        "sort_eigenvalues": sort_eigenvalues,
        "subset_by_index": subset,
    }
    implementation = lax.linalg.EighImplementation[algorithm.upper()] if algorithm else None
    fn = partial(lax.linalg.eigh, implementation=implementation, **options)
    return contracts.eigh(fn, dtype, (*batch, n, n), **options)


@harnesses("eigvalsh", *basic(), grid(dtype=COMPLEX64, n=[9], lower=BOTH, symmetrize_input=[False]))
def eigvalsh(
    dtype: str, n: int, batch: Shape = (), lower: bool = True, symmetrize_input: bool = True
) -> Harness:
    fn = partial(jnp.linalg.eigvalsh, UPLO="L" if lower else "U", symmetrize_input=symmetrize_input)
    return contracts.eigh(
        fn, dtype, (*batch, n, n), lower=lower, symmetrize_input=symmetrize_input, compute_vectors=False
    )


@harnesses(
    "eigh_tridiagonal",
    grid(dtype=FLOAT32, n=[21], eigvals_only=[True], tier="smoke"),
    grid(dtype=FLOAT32, n=[1, 2, 67], eigvals_only=[True]),
    grid(dtype=["float64", "complex64"], n=[4], eigvals_only=[True]),
    grid(dtype=FLOAT32, n=[1, 2, 21], eigvals_only=[False]),
    grid(dtype=FLOAT32, n=[4], eigvals_only=BOTH, select=[(1, 2)]),
    grid(dtype=FLOAT32, n=[4], eigvals_only=[True], variant=["vmap"]),
    grid(dtype=LAPACK, n=[21], eigvals_only=[False], tier="full"),
)
def eigh_tridiagonal(
    dtype: str, n: int, eigvals_only: bool, select: tuple[int, int] | None = None
) -> Harness:
    options: dict[str, Any] = {"eigvals_only": eigvals_only, "select_range": select}
    fn = partial(jax.scipy.linalg.eigh_tridiagonal, select="i" if select else "a", **options)
    return contracts.eigh_tridiagonal(fn, dtype, (n, n), **options)


@harnesses(
    "tridiagonal",
    *thorough(smoke=67, switches=(32, 33, 129)),
    grid(dtype=COMPLEX64, n=[9], lower=[False], tier="smoke"),
    grid(dtype=LAPACK, n=[2, 67], lower=[False]),
    grid(dtype=FLOAT32, n=[BLOCKED], lower=[False]),
)
def tridiagonal(dtype: str, n: int, batch: Shape = (), lower: bool = True) -> Harness:
    fn = partial(lax.linalg.tridiagonal, lower=lower)
    return contracts.tridiagonal(fn, dtype, (*batch, n, n), lower=lower)


@harnesses("hessenberg", *thorough(smoke=67, switches=(33, 131)))
def hessenberg(dtype: str, n: int, batch: Shape = ()) -> Harness:
    return contracts.hessenberg(lax.linalg.hessenberg, dtype, (*batch, n, n))


@harnesses(
    "eig",
    # LAPACK's QR iteration changes to many shifts at a time above order 75.
    *thorough(smoke=37, switches=(75, 76, 131)),
    grid(dtype=SINGLE, n=[9], left=BOTH, right=BOTH, tier="smoke"),
    grid(dtype=DOUBLE, n=[9], left=BOTH, right=BOTH),
    grid(dtype=FLOAT32, n=[76], left=BOTH, right=BOTH),
    grid(dtype=SINGLE, n=[9], left=[False], algorithm=EIG_ALGORITHMS),
)
def eig(
    dtype: str, n: int, batch: Shape = (), left: bool = True, right: bool = True, algorithm: str | None = None
) -> Harness:
    fn = partial(
        lax.linalg.eig,
        compute_left_eigenvectors=left,
        compute_right_eigenvectors=right,
        implementation=lax.linalg.EigImplementation[algorithm.upper()] if algorithm else None,
    )
    return contracts.eig(fn, dtype, (*batch, n, n), left=left, right=right)


@harnesses("eigvals", *basic())
def eigvals(dtype: str, n: int, batch: Shape = ()) -> Harness:
    return contracts.eig(jnp.linalg.eigvals, dtype, (*batch, n, n), left=False, right=False)


@harnesses(
    "schur",
    *thorough(smoke=37, switches=(75, 76, 131)),
    grid(dtype=FLOAT32, n=[9], vectors=[False], tier="smoke"),
    grid(dtype=LAPACK, n=[9], vectors=[False]),
    grid(dtype=FLOAT32, n=[76], vectors=[False]),
    grid(dtype=FLOAT32, n=[9], vectors=BOTH, sort_eig_vals=[True]),
)
def schur(
    dtype: str, n: int, batch: Shape = (), vectors: bool = True, sort_eig_vals: bool = False
) -> Harness:
    fn = partial(lax.linalg.schur, compute_schur_vectors=vectors, sort_eig_vals=sort_eig_vals)
    return contracts.schur(fn, dtype, (*batch, n, n), compute_schur_vectors=vectors)
