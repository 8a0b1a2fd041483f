"""Triangular and tridiagonal systems."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged, listed
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    diagonal_of,
    frobenius,
    is_finite,
    magnitude,
    norm_1,
    terms_of,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    SUBSTITUTION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.members import (
    align_failures,
    computed,
    judged,
    largest_of,
)

# LAPACK's ratio for a solution has no factor n, and its tests stop at about this order.
_LAPACK_ORDER = 50


def solution(
    gauge: Gauge,
    a: np.ndarray,
    x: np.ndarray,
    b: np.ndarray,
    growth: float = 0,
    times: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.matmul,
) -> Measures:
    """The backward error of X. A may be stored in bands, column by column, if `times` multiplies those."""
    # Elements of X and of B may be flushed.
    least = (gauge.floor / magnitude(x) + gauge.floor / magnitude(a) / magnitude(x))[:, 0]
    a, x, b = a / magnitude(a), x / magnitude(x), b / magnitude(a) / magnitude(x)
    error = b - times(a, x)
    # ‖b − Ax‖₁ / (‖A‖₁ ‖x‖₁ eps), for each column.
    size = norm_1(a)[:, None] * np.maximum(np.abs(x).sum(-2), least) * max(1, gauge.n / _LAPACK_ORDER)
    yield replace(gauge, n=1).ratio("residual", np.abs(error).sum(-2), size)
    size = np.maximum(size_of_product(a, x), frobenius(a) * least[:, 0] * x.shape[-1] ** 0.5)
    yield gauge.noise("residual", frobenius(error), size, growth)


def size_of_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The terms of AB, or what they would be if the errors were spread evenly over A."""
    return np.maximum(terms_of(a, b), frobenius(a) * frobenius(b) / max(a.shape[-1], 1) ** 0.5)


def has_zero_column(a: np.ndarray) -> np.ndarray:
    return np.asarray((a == 0).all(-2).any(-1))


def _may_overflow(
    gauge: Gauge, solve: Callable[..., np.ndarray], a: np.ndarray, b: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Excuses an X that is not finite, if A is singular to within rounding or the terms of AX may not fit.

    A finite X is always judged by its residual, for a singular system may well have solutions.
    """
    if (answered := is_finite(x)).all():
        return ~answered
    probe = np.broadcast_to(np.random.default_rng(0).standard_normal((gauge.n, 1)), (len(a), gauge.n, 1))
    inverse, size = gauge.n * largest_of(solve(a, probe)), norm_1(a)
    fits = inverse * np.maximum(size, 1) * np.maximum(largest_of(b), 1) < dtypes.huge(gauge.dtype)
    return np.asarray(~answered & ~(fits & (inverse * size * gauge.eps < 1)))


def _as_left_system(
    a: np.ndarray, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> tuple[np.ndarray, bool]:
    """The T with TX = B, or with TXᵀ = Bᵀ on the right side, and whether it is lower triangular."""
    n = a.shape[-1]
    read = np.tri(n, k=-1 if unit_diagonal else 0, dtype=bool)
    a = np.where(read if lower else read.T, a.conj() if conjugate_a else a, np.eye(n))
    return (a.mT, not lower) if transpose_a == left_side else (a, lower)


def _substituted(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    dtype = np.result_type(double(a), double(b))
    trsm = scipy.linalg.get_blas_funcs("trsm", dtype=dtype)
    return computed(lambda a, b: trsm(1, a, b, lower=lower), [a, b], (b.shape[-2:], dtype))[0]


def _triangular_solve(
    a: np.ndarray,
    b: np.ndarray,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> np.ndarray:
    if a.shape[:-2] != b.shape[:-2]:
        # JAX finds this out only when it lowers.
        raise Unjudged("a triangular solve whose operands have different batches")
    a, lower = _as_left_system(a, left_side, lower, transpose_a, conjugate_a, unit_diagonal)
    return _substituted(a, b, lower) if left_side else _substituted(a, b.mT, lower).mT


def _triangular_solve_contract(
    operands: Arrays,
    results: Any,
    *,
    operand_dtypes: Sequence[str],
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
    strict: bool = False,
) -> Measures:
    """op(A) X = B, or X op(A) = B."""
    (a, b), (x,) = operands, listed(results)
    a, lower = _as_left_system(a, left_side, lower, transpose_a, conjugate_a, unit_diagonal)
    b, x = (b, x) if left_side else (b.mT, x.mT)
    gauge = Gauge(SUBSTITUTION, operand_dtypes[0], a.shape[-1], strict)

    def fails(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        if strict:
            return np.asarray((diagonal_of(a) == 0).any(-1))
        return _may_overflow(gauge, lambda a, b: _substituted(a, b, lower), a, b, x)

    return judged(gauge, lambda a, b, x: solution(gauge, a, x, b), [a, b], x, fails=fails)


def _bands(dl: np.ndarray, d: np.ndarray, du: np.ndarray) -> np.ndarray:
    """Three rows that hold each column of the matrix, so that memory grows only with its order."""
    bands = np.zeros((*d.shape[:-1], 3, d.shape[-1]), d.dtype)
    bands[..., 0, 1:], bands[..., 1, :], bands[..., 2, :-1] = du[..., :-1], d, dl[..., 1:]
    return bands


def _banded_product(bands: np.ndarray, x: np.ndarray) -> np.ndarray:
    above, middle, below = (bands[:, row, :, None] * x for row in range(3))
    middle[:, 1:] += below[:, :-1]
    middle[:, :-1] += above[:, 1:]
    return np.asarray(middle)


def _banded_solve(bands: np.ndarray, b: np.ndarray) -> np.ndarray:
    def one(bands: np.ndarray, b: np.ndarray) -> Any:
        return (
            b / bands[1] if len(b) == 1 else scipy.linalg.solve_banded((1, 1), bands, b, check_finite=False)
        )

    return computed(one, [bands, b], (b.shape[-2:], np.result_type(double(bands), double(b))))[0]


def _tridiagonal_solve(dl: np.ndarray, d: np.ndarray, du: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _banded_solve(_bands(dl, d, du), b)


def _tridiagonal_solve_contract(
    operands: Arrays,
    results: Any,
    *,
    operand_dtypes: Sequence[str],
    perturb_singular: bool,
    strict: bool = False,
) -> Measures:
    """AX = B. If A is singular there is no finite answer, or with `perturb_singular` a nearby system's."""
    dl, d, du, b = operands
    gauge = Gauge(SUBSTITUTION, operand_dtypes[0], d.shape[-1], strict)

    def fails(bands: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        if strict:
            return has_zero_column(bands) & (not perturb_singular)
        return _may_overflow(gauge, _banded_solve, bands, b, x)

    def judge(bands: np.ndarray, b: np.ndarray, x: np.ndarray) -> Measures:
        return solution(gauge, bands, x, b, times=_banded_product)

    def is_zero(bands: np.ndarray, b: np.ndarray) -> np.ndarray:
        return largest_of(bands) == 0

    return judged(gauge, judge, [_bands(dl, d, du), b], results, fails=fails, unspecified=is_zero)


RULES: Rules = {
    "triangular_solve": Rule(
        _triangular_solve, bound=None, contract=_triangular_solve_contract, align=align_failures
    ),
    "tridiagonal_solve": Rule(
        _tridiagonal_solve, bound=None, contract=_tridiagonal_solve_contract, align=align_failures
    ),
}
