"""Contracts of the triangular factorisations."""

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Spec, at_most, dtypes, holds
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    contract,
    derived,
    draws,
    hermitian_storage,
    result,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Family, Shape, adjoint
from jax_conformance.suites.linalg._residuals import (
    ELIMINATION,
    REFLECTION,
    Gauge,
    Measures,
    diagonal_of,
    is_finite,
    magnitude,
    norm_1,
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


def cholesky_update(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(r, w)` gives an upper triangular S with SᴴS = RᴴR + w̄wᵀ."""
    gauge = Gauge(REFLECTION, working(dtype), shape[-1])
    factors = {name: matrices.mapped(_upper_factor, family) for name, family in matrices.DEFINITE.items()}
    factors |= {"zero": matrices.zero, **matrices.scaled(factors["condition_2"])}
    inputs = derived(draws(factors, dtype, shape, shape[:-1]), lambda r, w: (r, w * magnitude(r)[..., 0]))
    if "condition_2" in inputs:
        updates = {"no_update": 0, "slight_update": 2.0**-8, "dominant_update": 2.0**12}
        for name, size in {**updates, "sparse_update": np.arange(shape[-1]) % 2, "with_nan": np.nan}.items():
            inputs |= derived({name: inputs["condition_2"]}, lambda r, w, size=size: (r, w * size))

    def judge(r: np.ndarray, w: np.ndarray, s: np.ndarray) -> Measures:
        rows = np.concatenate([r, w[:, None, :]], -2)
        rows, s = rows / magnitude(rows), s / magnitude(rows)
        # Rotations leave rounding errors where they make zeros.
        yield gauge.ratio("structure", norm_1(np.tril(s, -1)), norm_1(rows))
        yield from gauge.residual("residual", adjoint(rows) @ rows, adjoint(np.triu(s)) @ np.triu(s))

    return contract(fn, dtype, shape[:-2], inputs, result(dtype, *shape), judge)


def _upper_factor(a: np.ndarray) -> np.ndarray:
    return adjoint(np.linalg.cholesky(a))


def permutation_of(swaps: np.ndarray, size: int) -> np.ndarray:
    """The order of `size` rows after row k was swapped with row swaps[k], for each k in turn."""
    order = np.broadcast_to(np.arange(size, dtype=np.int32), (*swaps.shape[:-1], size)).copy()
    for k in range(swaps.shape[-1]):
        other = np.take_along_axis(order, swaps[..., k, None], -1)
        np.put_along_axis(order, swaps[..., k, None], order[..., k, None].copy(), -1)
        order[..., k, None] = other
    return order


def unpacked(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """L, with its unit diagonal, and U."""
    m, k = packed.shape[-2], min(packed.shape[-2:])
    return np.tril(packed[..., :k], -1) + np.eye(m, k), np.triu(packed[..., :k, :])


def lu(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives L and U in one array, the row swaps of partial pivoting, and their permutation."""
    batch, (m, n) = shape[:-2], shape[-2:]
    gauge = Gauge(ELIMINATION, working(dtype), min(m, n))

    def judge(a: np.ndarray, packed: np.ndarray, swaps: np.ndarray, order: np.ndarray) -> Measures:
        yield (valid := holds("swaps", (swaps >= np.arange(min(m, n))) & (swaps < m), "out of range"))
        if not valid.ok:
            return
        swapped = permutation_of(swaps, m)
        yield holds("permutation", order == swapped, "not what the swaps make")
        left, right = unpacked(packed)
        # LAPACK compares complex pivots by |re| + |im|, which lets a multiplier reach √2.
        bound = 2**0.5 if dtypes.kind(dtype) == "c" else 1
        yield at_most("pivoting", np.maximum(np.abs(left) / bound - 1, 0) / gauge.eps, 4)
        a = np.take_along_axis(a, swapped[..., None], -2)
        yield from gauge.factors("residual", a / magnitude(a), left, right / magnitude(a))

    returns = result(dtype, *shape), Spec("int32", (*batch, min(m, n))), Spec("int32", (*batch, m))
    return contract(fn, dtype, batch, draws(matrices.GENERAL, dtype, shape), returns, judge)
