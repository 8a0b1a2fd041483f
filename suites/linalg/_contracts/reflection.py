"""Contracts of the operations that are made of Householder reflectors."""

import numpy as np

from jax_conformance import Harness, Spec, at_most
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import Function, contract, draws, result, working
from jax_conformance.suites.linalg._matrices import Shape
from jax_conformance.suites.linalg._residuals import (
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
