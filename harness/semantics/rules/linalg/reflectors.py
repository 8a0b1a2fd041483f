"""Products of Householder reflectors that are given."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    magnitude,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    REFLECTION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.members import align_failures, computed, judged


def _vectors(stored: np.ndarray, taus: np.ndarray) -> np.ndarray:
    m, k = stored.shape[-2], taus.shape[-1]
    return np.tril(double(stored[..., :k]), -1) + np.eye(m, k)


def reflected(stored: np.ndarray, taus: np.ndarray, c: np.ndarray, transpose: bool = False) -> np.ndarray:
    """QC or QᴴC, where Q = Π (I − τₖvₖvₖᴴ) = I − VTVᴴ with T = (I + τ · triu(VᴴV, 1))⁻¹ τ."""
    v, tau = _vectors(stored, taus), double(taus)[..., None]
    coupling = np.triu(adjoint(v) @ v, 1)
    if transpose:
        tau, coupling = tau.conj(), adjoint(coupling)
    system, right = np.eye(v.shape[-1]) + tau * coupling, tau * (adjoint(v) @ double(c))
    (weights,) = computed(
        np.linalg.solve, [system, right], (right.shape[-2:], right.dtype), takes_stacks=True
    )
    return np.asarray(c - v @ weights)


def _householder_product(a: np.ndarray, taus: np.ndarray) -> np.ndarray:
    return reflected(a, taus, np.eye(a.shape[-2], a.shape[-1]))


def _ormqr(a: np.ndarray, taus: np.ndarray, c: np.ndarray, *, left: bool, transpose: bool) -> np.ndarray:
    if left:
        return reflected(a, taus, c, transpose)
    return adjoint(reflected(a, taus, adjoint(c), not transpose))


def _judged(gauge: Gauge, judge: Callable[..., Measures], operands: Arrays, results: Any) -> Measures:
    stored, taus, *rest = operands
    # A reflector is unitary if |τ|² ‖v‖² = 2 Re τ. Products of others may grow or cancel without bound.
    defect = np.abs(np.linalg.norm(_vectors(stored, taus), axis=-2) ** 2 * np.abs(taus) ** 2 - 2 * taus.real)
    if not gauge.strict and (defect > gauge.thresholds.ratio * gauge.n * gauge.eps).any():
        raise Unjudged("its reflectors are not unitary")
    return judged(gauge, judge, [np.tril(stored, -1), taus, *rest], results)


def _householder_product_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    gauge = Gauge(REFLECTION, operand_dtypes[0], operands[0].shape[-2], strict)

    def judge(stored: np.ndarray, taus: np.ndarray, q: np.ndarray) -> Measures:
        return gauge.residual("values", _householder_product(stored, taus), q)

    return _judged(gauge, judge, operands, results)


def _ormqr_contract(
    operands: Arrays,
    results: Any,
    *,
    operand_dtypes: Sequence[str],
    left: bool,
    transpose: bool,
    strict: bool = False,
) -> Measures:
    gauge = Gauge(REFLECTION, operand_dtypes[0], operands[0].shape[-2], strict)

    def judge(stored: np.ndarray, taus: np.ndarray, c: np.ndarray, product: np.ndarray) -> Measures:
        exact = _ormqr(stored, taus, c / magnitude(c), left=left, transpose=transpose)
        return gauge.residual("values", exact, product / magnitude(c))

    return _judged(gauge, judge, operands, results)


RULES: Rules = {
    "householder_product": Rule(
        _householder_product, bound=None, contract=_householder_product_contract, align=align_failures
    ),
    "ormqr": Rule(_ormqr, bound=None, contract=_ormqr_contract, align=align_failures),
}
