"""Functions that rearrange the arguments or results of a primitive, under that primitive's contract."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax

from jax_conformance import Harness, Requires, grid, harnesses
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._contracts.common import draws, rounded
from jax_conformance.suites.linalg._grids import (
    BOTH,
    COMPLEX64,
    FLOAT32,
    TALL,
    WIDE,
    without_infinities,
)
from jax_conformance.suites.linalg._matrices import Shape


@harnesses("cho_factor", grid(dtype=COMPLEX64, n=[9], lower=BOTH))
def cho_factor(dtype: str, n: int, lower: bool) -> Harness:
    def turned(a: Array) -> Array:
        return a if lower else a.conj().T

    def fn(a: Array) -> Array:
        return turned(jax.scipy.linalg.cho_factor(turned(a), lower=lower)[0])

    return contracts.cholesky(fn, dtype, (n, n), symmetrize_input=False)


@harnesses("lu_factor", grid(dtype=FLOAT32, shape=[TALL]))
def lu_factor(dtype: str, shape: Shape) -> Harness:
    def fn(a: Array) -> Any:
        packed, swaps = jax.scipy.linalg.lu_factor(a)
        return packed, swaps, lax.linalg.lu_pivots_to_permutation(swaps, len(a))

    return contracts.lu(fn, dtype, shape)


@harnesses(
    "solve_triangular",
    grid(dtype=COMPLEX64, n=[5], trans=["N", "T", "C"]),
    grid(dtype=FLOAT32, n=[5], trans=["N"], lower=[True], unit_diagonal=[True]),
)
def solve_triangular(
    dtype: str, n: int, trans: str, lower: bool = False, unit_diagonal: bool = False
) -> Harness:
    options: dict[str, Any] = {"lower": lower, "unit_diagonal": unit_diagonal}
    return contracts.triangular_solve(
        lambda a, b: jax.scipy.linalg.solve_triangular(a, b, trans, **options),
        dtype,
        (n, n),
        columns=2,
        left_side=True,
        transpose_a=trans != "N",
        conjugate_a=trans == "C",
        **options,
    )


@harnesses(
    "qr_multiply",
    grid(dtype=COMPLEX64, shape=[TALL], mode=["left", "right"], conjugate=[True]),
    grid(dtype=COMPLEX64, shape=[TALL], mode=["left", "right"], tier="full"),
    grid(dtype=FLOAT32, shape=[WIDE], mode=["left", "right"], pivoting=BOTH, tier="full"),
)
def qr_multiply(
    dtype: str, shape: Shape, mode: str, conjugate: bool = False, pivoting: bool = False
) -> Harness:
    def fn(a: Array) -> Any:
        # The product with a permutation shows Q itself.
        size, axis = (min(shape), 1) if mode == "left" else (shape[0], 0)
        c = jnp.roll(jnp.eye(size, dtype=a.dtype), 1, axis)
        product, *rest = jax.scipy.linalg.qr_multiply(a, c, mode, pivoting=pivoting, conjugate=conjugate)
        return jnp.roll(product.conj() if conjugate else product, -1, axis), *rest

    harness = contracts.qr(fn, dtype, shape, full_matrices=False, pivoting=pivoting)
    return replace(harness, requires=Requires(api="jax.scipy.linalg.qr_multiply"))


@harnesses("svdvals", grid(dtype=COMPLEX64, shape=[TALL]))
def svdvals(dtype: str, shape: Shape) -> Harness:
    return without_infinities(contracts.svd(lambda a: jnp.linalg.svdvals(a), dtype, shape, compute_uv=False))


@harnesses("svd", grid(dtype=COMPLEX64, n=[9], compute_uv=BOTH), aspect="hermitian")
def hermitian_svd(dtype: str, n: int, compute_uv: bool) -> Harness:
    def fn(a: Array) -> Any:
        return jnp.linalg.svd(a, compute_uv=compute_uv, hermitian=True)

    harness = contracts.svd(fn, dtype, (n, n), compute_uv=compute_uv)
    return without_infinities(
        replace(harness, inputs=rounded(draws(matrices.HERMITIAN, dtype, (n, n)), dtype))
    )


@harnesses("tensorinv", grid(dtype=FLOAT32))
def tensorinv(dtype: str) -> Harness:
    return contracts.inv(lambda a: jnp.linalg.tensorinv(a.reshape(6, 2, 3), 1).reshape(6, 6), dtype, (6, 6))


@harnesses("tensorsolve", grid(dtype=FLOAT32, axes=[None, (2, 0)]))
def tensorsolve(dtype: str, axes: tuple[int, int] | None) -> Harness:
    def fn(a: Array, b: Array) -> Array:
        tensor = a.reshape(3, 2, 2, 3)
        tensor = jnp.moveaxis(tensor, (2, 3), axes) if axes else tensor
        # A result of any other shape comes out short.
        return jnp.linalg.tensorsolve(tensor, b.reshape(3, 2), axes)[:2, :3].ravel()

    return contracts.solve(fn, dtype, (6, 6))
