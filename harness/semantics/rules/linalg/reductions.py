"""Unitary reductions to Hessenberg and to tridiagonal form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from jax_conformance.harness.model.measures import holds
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    from_bands,
    hermitian_from,
    magnitude,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    REDUCTION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.members import align_choices, computed, judged
from jax_conformance.harness.semantics.rules.linalg.reflectors import reflected


def _similar(
    gauge: Gauge, a: np.ndarray, reduced: np.ndarray, stored: np.ndarray, taus: np.ndarray
) -> Measures:
    """‖A − QTQᴴ‖ / (n ‖A‖ eps), for the Q whose reflectors lie below the subdiagonal."""
    q = np.zeros_like(stored) + np.eye(gauge.n)
    q[:, 1:, 1:] = reflected(stored[:, 1:, :-1], taus, np.eye(taus.shape[-1]))
    yield from gauge.orthonormal("orthogonality", q)
    yield from gauge.residual("residual", a / magnitude(a), q @ (reduced / magnitude(a)) @ adjoint(q))


def _hessenberg(a: np.ndarray) -> Arrays:
    a, n = double(a), a.shape[-1]
    gehrd = scipy.linalg.get_lapack_funcs("gehrd", dtype=a.dtype)
    returns = ((n, n), a.dtype), ((max(n - 1, 0),), a.dtype)
    return computed(lambda a: gehrd(a)[:2] if n > 1 else (a, 0), [a], *returns)


def _hessenberg_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    """H = QᴴAQ with Q's reflectors below its subdiagonal, and their scalar factors."""
    gauge = Gauge(REDUCTION, operand_dtypes[0], operands[0].shape[-1], strict)

    def judge(a: np.ndarray, packed: np.ndarray, taus: np.ndarray) -> Measures:
        return _similar(gauge, a, np.triu(packed, -1), packed, taus)

    return judged(gauge, judge, operands, results)


def _tridiagonal(a: np.ndarray, *, lower: bool) -> Arrays:
    a, n = double(a), a.shape[-1]
    reduce = scipy.linalg.get_lapack_funcs("hetrd" if a.dtype.kind == "c" else "sytrd", dtype=a.dtype)
    returns = ((n, n), a.dtype), ((n,), float), ((n - 1,), float), ((n - 1,), a.dtype)
    return computed(
        lambda a: reduce(a, lower=lower)[:4] if n > 1 else (a.real, a.real[0], 0, 0), [a], *returns
    )


def _with_one_triangle(results: Arrays, lower: bool) -> Arrays:
    return np.tril(results[0]) if lower else np.triu(results[0]), *results[1:]


def _tridiagonal_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], lower: bool, strict: bool = False
) -> Measures:
    """T = QᴴAQ packed with Q's reflectors, T's two real diagonals, and the scalar factors."""
    gauge = Gauge(REDUCTION, operand_dtypes[0], operands[0].shape[-1], strict)

    def judge(a: np.ndarray, packed: np.ndarray, d: np.ndarray, e: np.ndarray, taus: np.ndarray) -> Measures:
        if not lower:
            # Back to front, the upper form is the lower one.
            a, packed = np.flip(a, (1, 2)), np.flip(packed, (1, 2))
            d, e, taus = d[:, ::-1], e[:, ::-1], taus[:, ::-1]
        # The imaginary part of a Hermitian diagonal is by convention never read.
        yield holds("diagonal", diagonal_of(packed).real == d, "d is not the diagonal")
        yield holds("off-diagonal", diagonal_of(packed, -1) == e, "e is not the off-diagonal")
        yield from _similar(gauge, a, from_bands(e, d, e), packed, taus)

    return judged(gauge, judge, [hermitian_from(operands[0], lower)], _with_one_triangle(results, lower))


def _align_tridiagonal(
    exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str], lower: bool
) -> Arrays:
    defined = (_with_one_triangle(each, lower) for each in (exact, observed))
    packed, *rest = align_choices(*defined, operand_dtypes=operand_dtypes)
    return packed + (np.triu(observed[0], 1) if lower else np.tril(observed[0], -1)), *rest


RULES: Rules = {
    "hessenberg": Rule(_hessenberg, bound=None, contract=_hessenberg_contract, align=align_choices),
    "tridiagonal": Rule(_tridiagonal, bound=None, contract=_tridiagonal_contract, align=_align_tridiagonal),
}
