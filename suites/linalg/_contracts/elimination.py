"""Contracts of the triangular factorisations."""

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, dtypes, holds
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    contract,
    draws,
    hermitian_storage,
    result,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Family, Shape, adjoint
from jax_conformance.suites.linalg._residuals import (
    ELIMINATION,
    Gauge,
    Measures,
    diagonal_of,
    is_finite,
    upper_triangular,
)


def _with_pivot(position: float, value: float) -> Family:
    """Positive definite but for one row and column, which hold only `value`, on the diagonal."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        a, k = matrices.well_conditioned_definite(rng, shape, dtype), round(position * (shape[-1] - 1))
        a[k, :] = a[:, k] = 0
        a[k, k] = value
        return a

    return matrices.one_member(draw, matrices.well_conditioned_definite)


def _barely_indefinite(count: int, dtype: str) -> np.ndarray:
    return np.append(np.ones(count - 1), -(dtypes.eps(dtype) ** 0.5))


_CHOLESKY: Families = {
    **matrices.DEFINITE,
    "geometric": matrices.with_eigenvalues(matrices.geometric),
    "even": matrices.with_eigenvalues(matrices.even),
    "largest": matrices.largest,
    "indefinite": _with_pivot(0, -1),
    "indefinite#2": _with_pivot(0.5, -1),
    "indefinite#3": _with_pivot(1, -1),
    "barely_indefinite": matrices.one_member(
        matrices.with_eigenvalues(_barely_indefinite), matrices.well_conditioned_definite
    ),
    "zero_pivot": _with_pivot(0.5, 0),
    "zero_pivot#2": _with_pivot(1, 0),
    **matrices.non_finite(matrices.well_conditioned_definite, symmetric=True),
}


def _equilibrated(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """D⁻¹AD⁻¹ with a diagonal near 1, and D. Cholesky's errors are invariant under such a scaling."""
    d = np.ldexp(1.0, np.frexp(np.abs(diagonal_of(a)))[1] // 2)[..., None]
    return a / d / d.mT, d


def cholesky(fn: Function, dtype: str, shape: Shape, *, symmetrize_input: bool = True) -> Harness:
    """`fn(a)` gives a lower triangular L with a positive diagonal and LLᴴ = A, or NaN if there is none."""
    n = shape[-1]
    gauge = Gauge(ELIMINATION, working(dtype), n)
    families, read = hermitian_storage(_CHOLESKY, n, lower=True, symmetrize=symmetrize_input)

    def fails(a: np.ndarray, factor: np.ndarray) -> np.ndarray:
        lowest = np.linalg.eigvalsh(_equilibrated(a)[0]).min(-1, initial=1.0)
        # Within rounding of singular, both a factor and a failure are right.
        doubtful = np.abs(lowest) < min(4 * n * gauge.eps, 0.01)
        return (diagonal_of(a).real <= 0).any(-1) | np.where(doubtful, ~is_finite(factor), lowest < 0)

    def judge(a: np.ndarray, factor: np.ndarray) -> Measures:
        yield upper_triangular("structure", factor.mT)
        pivots = diagonal_of(factor)
        is_real = np.abs(pivots.imag) <= n * gauge.eps * pivots.real
        yield holds("diagonal", (pivots.real > 0) & is_real, "not real and positive")
        a, d = _equilibrated(a)
        yield from gauge.factors("residual", a, factor / d, adjoint(factor / d))

    inputs = draws(families, dtype, shape)
    return contract(fn, dtype, shape[:-2], inputs, result(dtype, *shape), judge, read=read, fails=fails)
