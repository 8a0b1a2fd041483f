"""Contracts of the operations that are made of Householder reflectors."""

import numpy as np

from jax_conformance import Harness, Spec, at_most, holds
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Draw,
    Function,
    contract,
    derived,
    draws,
    hermitian_storage,
    real_result,
    result,
    working,
)
from jax_conformance.suites.linalg._matrices import Shape, adjoint
from jax_conformance.suites.linalg._residuals import (
    REDUCTION,
    REFLECTION,
    Gauge,
    Measures,
    diagonal_of,
    magnitude,
    permutes,
    relative,
    upper_triangular,
)


def qr(
    fn: Function, dtype: str, shape: Shape, *, full_matrices: bool = True, pivoting: bool = False
) -> Harness:
    """`fn(a)` gives Q with orthonormal columns and an upper triangular R; with pivoting, also P."""
    batch, (m, n) = shape[:-2], shape[-2:]
    k = m if full_matrices else min(m, n)
    gauge = Gauge(REFLECTION, working(dtype), m)

    def judge(a: np.ndarray, q: np.ndarray, r: np.ndarray, order: np.ndarray | None = None) -> Measures:
        a, r = a / magnitude(a), r / magnitude(a)
        yield upper_triangular("structure", r)
        yield from gauge.orthonormal("orthogonality", q)
        if order is not None:
            yield (valid := permutes("permutation", order))
            if not valid.ok:
                return
            a = np.take_along_axis(a, order[:, None, :], -1)
            yield from _pivoting_rule(r, gauge)
        yield from gauge.residual("residual", a, q @ r)
        # Reflectors are stable column by column: ‖aⱼ − Qrⱼ‖₂ / (m ‖aⱼ‖₂ eps).
        yield gauge.ratio("columns", np.linalg.norm(a - q @ r, axis=-2), np.linalg.norm(a, axis=-2))

    returns = [result(dtype, *batch, m, k), result(dtype, *batch, k, n)]
    returns += [Spec("int32", (*batch, n))] * pivoting
    return contract(fn, dtype, batch, draws(matrices.GENERAL, dtype, shape), returns, judge)


def _pivoting_rule(r: np.ndarray, gauge: Gauge) -> Measures:
    """|rₖₖ| ≥ ‖R[k:, j]‖₂ for j > k, but for the error of norms that were downdated and not recomputed."""
    remaining = np.sqrt(np.cumsum(np.abs(r[:, ::-1]) ** 2, axis=-2))[:, ::-1][:, : r.shape[-1]]
    pivots = np.abs(diagonal_of(r))[..., None]
    excess = relative(np.maximum(remaining - pivots, 0), pivots + gauge.eps**2)
    yield at_most("pivoting", excess / gauge.eps**0.5, gauge.thresholds.ratio)


def reflector_product(stored: np.ndarray, taus: np.ndarray) -> np.ndarray:
    """Π (I − τₖvₖvₖᴴ), square, as I − VTVᴴ with T = (I + τ · triu(VᴴV, 1))⁻¹ τ."""
    m, k = stored.shape[-2], taus.shape[-1]
    v, tau = np.tril(stored[..., :k], -1) + np.eye(m, k), taus[..., None]
    return np.eye(m) - v @ np.linalg.solve(np.eye(k) + tau * np.triu(adjoint(v) @ v, 1), tau * adjoint(v))


def _reflectors(dtype: str, shape: Shape, count: int, *others: Shape) -> dict[str, Draw]:
    """The first `count` reflectors of QR factorisations. R and the later ones stay in place, as junk."""

    def factorised(a: np.ndarray, *rest: np.ndarray) -> tuple[np.ndarray, ...]:
        stored, taus = np.linalg.qr(a, mode="raw")
        return stored.mT, taus[..., :count], *rest

    names = "normal", "whole", "identity", "permutation", "nearly_identity", "graded_rows", "zero_column#2"
    inputs = derived(
        draws({name: matrices.GENERAL[name] for name in names}, dtype, shape, *others), factorised
    )
    if "nearly_identity" in inputs:
        below = np.tri(shape[-2], shape[-1], -1, dtype=bool)
        inputs |= derived(
            {"unread_nan": inputs["normal"]}, lambda a, *rest: (np.where(below, a, np.nan), *rest)
        )
    return inputs


def householder_product(fn: Function, dtype: str, shape: Shape, *, reflectors: int | None = None) -> Harness:
    """`fn(a, taus)` gives the leading columns of the product of the reflectors stored below A's diagonal."""
    m, n = shape[-2:]
    gauge = Gauge(REFLECTION, working(dtype), m)

    def judge(stored: np.ndarray, taus: np.ndarray, q: np.ndarray) -> Measures:
        yield from gauge.residual("values", reflector_product(stored, taus)[..., :n], q)

    inputs = _reflectors(dtype, shape, n if reflectors is None else reflectors)
    return contract(
        fn, dtype, shape[:-2], inputs, result(dtype, *shape), judge, read=lambda a: np.tril(a, -1)
    )


def ormqr(
    fn: Function, dtype: str, shape: Shape, *, width: int, left: bool = True, transpose: bool = False
) -> Harness:
    """`fn(a, taus, c)` gives QC or CQ, or the same with Qᴴ. `width` is the free dimension of C."""
    batch, m = shape[:-2], shape[-2]
    c_shape = (*batch, m, width) if left else (*batch, width, m)
    gauge = Gauge(REFLECTION, working(dtype), m)
    inputs = _reflectors(dtype, shape, min(shape[-2:]), c_shape)
    if "nearly_identity" in inputs:
        for name, size in matrices.SCALES.items():
            inputs |= derived({name: inputs["normal"]}, lambda a, taus, c, by=size: (a, taus, c * by(dtype)))

    def judge(stored: np.ndarray, taus: np.ndarray, c: np.ndarray, product: np.ndarray) -> Measures:
        q = reflector_product(stored, taus)
        q, c, product = adjoint(q) if transpose else q, c / magnitude(c), product / magnitude(c)
        yield from gauge.residual("values", q @ c if left else c @ q, product)

    return contract(fn, dtype, batch, inputs, result(dtype, *c_shape), judge, read=lambda a: np.tril(a, -1))


def _similar(
    gauge: Gauge, a: np.ndarray, reduced: np.ndarray, stored: np.ndarray, taus: np.ndarray
) -> Measures:
    """‖A − QTQᴴ‖ / (n ‖A‖ eps), for the Q whose reflectors lie below the subdiagonal."""
    q = np.zeros_like(stored) + np.eye(gauge.n)
    q[:, 1:, 1:] = reflector_product(stored[:, 1:, :-1], taus)
    yield from gauge.orthonormal("orthogonality", q)
    yield from gauge.residual("residual", a / magnitude(a), q @ (reduced / magnitude(a)) @ adjoint(q))


def hessenberg(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives H = QᴴAQ with Q's reflectors below its subdiagonal, and their scalar factors."""
    batch, n = shape[:-2], shape[-1]
    gauge = Gauge(REDUCTION, working(dtype), n)

    def judge(a: np.ndarray, packed: np.ndarray, taus: np.ndarray) -> Measures:
        return _similar(gauge, a, np.triu(packed, -1), packed, taus)

    returns = result(dtype, *shape), result(dtype, *batch, max(n - 1, 0))
    return contract(fn, dtype, batch, draws(matrices.NONSYMMETRIC, dtype, shape), returns, judge)


def tridiagonal(fn: Function, dtype: str, shape: Shape, *, lower: bool = True) -> Harness:
    """`fn(a)` gives T = QᴴAQ packed with Q's reflectors, T's two real diagonals, and the scalar factors."""
    batch, n = shape[:-2], shape[-1]
    gauge = Gauge(REDUCTION, working(dtype), n)
    families, read = hermitian_storage(matrices.HERMITIAN, n, lower=lower, symmetrize=False)

    def judge(a: np.ndarray, packed: np.ndarray, d: np.ndarray, e: np.ndarray, taus: np.ndarray) -> Measures:
        if not lower:
            # Back to front, the upper form is the lower one.
            a, packed = np.flip(a, (1, 2)), np.flip(packed, (1, 2))
            d, e, taus = d[:, ::-1], e[:, ::-1], taus[:, ::-1]
        # The imaginary part of a Hermitian diagonal is by convention never read.
        yield holds("diagonal", diagonal_of(packed).real == d, "d is not the diagonal")
        yield holds("off-diagonal", diagonal_of(packed, -1) == e, "e is not the off-diagonal")
        yield from _similar(gauge, a, matrices.from_bands(e, d, e), packed, taus)

    short = (*batch, max(n - 1, 0))
    returns = (
        result(dtype, *shape),
        real_result(dtype, *batch, n),
        real_result(dtype, *short),
        result(dtype, *short),
    )
    inputs = draws(families, dtype, shape)
    return contract(
        fn, dtype, batch, inputs, returns, judge, read=read, defined=np.tril if lower else np.triu
    )
