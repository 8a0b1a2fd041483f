"""Quantities whose derivatives are unique, each computed twice: by JAX, and by NumPy or SciPy.

Signs and phases are removed by multiplying each vector by the conjugate of one of its own elements.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import scipy.linalg
from jax import Array, lax
from numpy.random import Generator

from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
)
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.functions import exponential
from jax_conformance.suites.linalg._matrices import Family, Shape, hermitian_part


@dataclass(frozen=True)
class Quantity:
    fn: Callable[..., Any]
    reference: Callable[..., Any]
    # Draws the first argument.
    family: Family = matrices.well_conditioned
    # The shapes of further, normal arguments, given that of the first.
    others: Callable[[Shape], tuple[Shape, ...]] = lambda shape: ()


def _apart(count: int, dtype: str) -> np.ndarray:
    """Vectors' derivatives grow as the gaps between values close."""
    return np.linspace(1, 0.25, count)


separated = matrices.with_singular_values(_apart)
separated_hermitian = matrices.with_eigenvalues(_apart)


def _clear_pivots(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Each choice of a pivot row or column is so clear that a small step does not change it."""
    a = matrices.identity(rng, shape, dtype) * np.geomspace(1, 0.2, shape[-1])
    return rng.permutation(rng.permutation(a + matrices.normal(rng, shape, dtype) / 200), axis=1)


def _distinct_eigenvalues(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Not normal, with one complex pair, and with eigenvalues that `_by_position` tells well apart."""
    t = np.diag(np.arange(shape[-1], dtype=float)) + np.triu(matrices.normal(rng, shape, dtype), 1) / 4
    t[:2, :2] = [[0, -1], [1, 0]]
    q = matrices.unitary(rng, shape, dtype)
    return q @ t @ adjoint(q)


def _phase_free(v: Any) -> Any:
    return v * v[:1].conj()


def _both(
    finish: Callable[..., Any], fn: Callable[..., Any], reference: Callable[..., Any], **fields: Any
) -> Quantity:
    return Quantity(lambda *args: finish(*fn(*args)), lambda *args: finish(*reference(*args)), **fields)


def _lower_hermitian(a: np.ndarray) -> np.ndarray:
    return np.tril(a, -1) + adjoint(np.tril(a, -1)) + np.diag(a.diagonal().real)


def cholesky(symmetrize_input: bool = True) -> Quantity:
    read = hermitian_part if symmetrize_input else _lower_hermitian
    fn = partial(lax.linalg.cholesky, symmetrize_input=symmetrize_input)
    return Quantity(fn, lambda a: np.linalg.cholesky(read(a)), matrices.well_conditioned_definite)


def eigh(symmetrize_input: bool = True) -> Quantity:
    read = hermitian_part if symmetrize_input else _lower_hermitian
    return _both(
        lambda v, w: (_phase_free(v), w),
        partial(lax.linalg.eigh, symmetrize_input=symmetrize_input),
        lambda a: np.linalg.eigh(read(a))[::-1],
        family=separated_hermitian,
    )


def qr(full_matrices: bool = False, pivoting: bool = False) -> Quantity:
    def finish(q: Any, r: Any, *order: Any) -> Any:
        pivots = r.diagonal()
        k = len(pivots)
        # Of the columns that complete Q, only the projector is unique.
        rest = (q[:, None, k:] * q[None, :, k:].conj()).sum(-1)
        return q[:, :k] * pivots, r[:k] * pivots.conj()[:, None], rest

    return _both(
        finish,
        partial(lax.linalg.qr, full_matrices=full_matrices, pivoting=pivoting),
        partial(scipy.linalg.qr, mode="full" if full_matrices else "economic", pivoting=pivoting),
        family=_clear_pivots if pivoting else _leading_columns_apart,
    )


def _leading_columns_apart(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """The leading square of a wide matrix decides Q, so it must be well conditioned by itself."""
    a, k = matrices.normal(rng, shape, dtype) / 2, min(shape)
    a[:, :k] = matrices.well_conditioned(rng, (shape[0], k), dtype)
    return a


def lu() -> Quantity:
    def pivots_first(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return rng.permutation(matrices.identity(rng, shape, dtype) + matrices.normal(rng, shape, dtype) / 10)

    return Quantity(lambda a: lax.linalg.lu(a)[0], lambda a: scipy.linalg.lu_factor(a)[0], pivots_first)


def svd(compute_uv: bool = True) -> Quantity:
    if not compute_uv:
        return Quantity(partial(lax.linalg.svd, compute_uv=False), np.linalg.svdvals, separated)
    return _both(
        lambda u, s, vh: (_phase_free(u), s, vh * u[0][:, None]),
        partial(lax.linalg.svd, full_matrices=False),
        partial(np.linalg.svd, full_matrices=False),
        family=separated,
    )


def _by_position(w: Any, *vectors: Any) -> Any:
    order = (w.real + w.imag / 4).argsort()
    return w[order], *(_phase_free(v[:, order]) for v in vectors)


def eig(vectors: bool = False) -> Quantity:
    sides: dict[str, Any] = {"compute_left_eigenvectors": vectors, "compute_right_eigenvectors": vectors}
    return _both(
        _by_position,
        partial(lax.linalg.eig, enable_eigvec_derivs=vectors, **sides),
        lambda a: scipy.linalg.eig(a, left=True)[: 3 if vectors else 1],
        family=_distinct_eigenvalues,
    )


def _two_columns(shape: Shape) -> tuple[Shape, ...]:
    return ((shape[0], 2),)


def triangular_solve(
    left_side: bool = True, lower: bool = True, adjoint_a: bool = False, unit_diagonal: bool = False
) -> Quantity:
    def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a = np.tril(a) if lower else np.triu(a)
        a = np.where(np.eye(len(a), dtype=bool) & unit_diagonal, 1, a)
        inverse = np.linalg.inv(adjoint(a) if adjoint_a else a)
        return inverse @ b if left_side else b @ inverse

    fn = partial(
        lax.linalg.triangular_solve,
        left_side=left_side,
        lower=lower,
        transpose_a=adjoint_a,
        conjugate_a=adjoint_a,
        unit_diagonal=unit_diagonal,
    )
    return Quantity(
        fn, reference, _heavy_diagonal, lambda shape: ((shape[0], 2) if left_side else (2, shape[0]),)
    )


def _heavy_diagonal(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return 2 * matrices.identity(rng, shape, dtype) + matrices.normal(rng, shape, dtype) / 5


def tridiagonal_solve() -> Quantity:
    def fn(a: Any, b: Any) -> Any:
        return lax.linalg.tridiagonal_solve(
            jnp.pad(a.diagonal(-1), (1, 0)), a.diagonal(), jnp.pad(a.diagonal(1), (0, 1)), b
        )

    return Quantity(
        fn, lambda a, b: np.linalg.solve(np.triu(np.tril(a, 1), -1), b), _heavy_diagonal, _two_columns
    )


def through_custom_linear_solve(a: Array, b: Array, *, symmetric: bool, has_aux: bool) -> Array:
    """Solves for a pytree of two halves. The solvers see a constant A, so only the rule can differentiate."""

    def on_halves(function: Callable[[Array], Array]) -> Callable[[Any], Any]:
        return lambda halves: jnp.array_split(function(jnp.concatenate(halves)), 2)

    def solver(matrix: Array) -> Callable[..., Any]:
        inverse = on_halves(partial(jnp.linalg.solve, lax.stop_gradient(matrix)))
        return lambda _, halves: (inverse(halves), halves[0].sum()) if has_aux else inverse(halves)

    solved = lax.custom_linear_solve(
        on_halves(partial(jnp.matmul, a, precision="highest")),
        jnp.array_split(b, 2),
        solver(a),
        None if symmetric else solver(a.T),
        symmetric=symmetric,
        has_aux=has_aux,
    )
    return jnp.concatenate(solved[0] if has_aux else solved)


def custom_linear_solve(symmetric: bool = False, has_aux: bool = False) -> Quantity:
    def read(a: Any) -> Any:
        return a + a.T if symmetric else a

    return Quantity(
        lambda a, b: through_custom_linear_solve(read(a), b, symmetric=symmetric, has_aux=has_aux),
        lambda a, b: np.linalg.solve(read(a), b),
        _heavy_diagonal,
        lambda shape: (shape[:1],),
    )


def solve(assume_a: str = "gen") -> Quantity:
    read = hermitian_part if assume_a == "pos" else lambda a: a
    return Quantity(
        lambda a, b: jax.scipy.linalg.solve(read(a), b, assume_a=assume_a),
        lambda a, b: np.linalg.solve(read(a), b),
        _heavy_diagonal,
        _two_columns,
    )


def cho_solve() -> Quantity:
    return Quantity(
        lambda c, b: jax.scipy.linalg.cho_solve((c, True), b),
        lambda c, b: np.linalg.solve(np.tril(c) @ adjoint(np.tril(c)), b),
        _heavy_diagonal,
        _two_columns,
    )


def lstsq() -> Quantity:
    return Quantity(
        lambda a, b: jnp.linalg.lstsq(a, b)[0], lambda a, b: np.linalg.lstsq(a, b)[0], separated, _two_columns
    )


def like_numpy(name: str, family: Family = separated, **options: Any) -> Quantity:
    return Quantity(
        partial(getattr(jnp.linalg, name), **options), partial(getattr(np.linalg, name), **options), family
    )


def expm() -> Quantity:
    return Quantity(jax.scipy.linalg.expm, exponential, matrices.mapped(lambda a: a / 2, separated))


def polar() -> Quantity:
    return Quantity(partial(jax.scipy.linalg.polar, method="svd"), scipy.linalg.polar, separated)


def spectral_sum(name: str) -> Quantity:
    """Σ value⁴, which is smooth where values coincide or vanish, although each value is not."""
    each = like_numpy(name)
    read = hermitian_part if name == "eigvalsh" else lambda a: a
    return Quantity(lambda a: (each.fn(a) ** 4).sum(), lambda a: (each.reference(read(a)) ** 4).sum())
