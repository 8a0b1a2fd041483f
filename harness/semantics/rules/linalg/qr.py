"""QR factorisations, with Q formed or left as reflectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from jax_conformance.harness.model.measures import at_most
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    magnitude,
    relative,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    REFLECTION,
    Gauge,
    Measures,
    permutes,
    upper_triangular,
)
from jax_conformance.harness.semantics.rules.linalg.members import (
    align_choices,
    completed,
    computed,
    judged,
    phases,
)
from jax_conformance.harness.semantics.rules.linalg.reflectors import reflected


def _geqrf(a: np.ndarray) -> Arrays:
    stored, taus = np.linalg.qr(double(a), mode="raw")
    return stored.mT, taus


def _geqp3(a: np.ndarray, jpvt: np.ndarray) -> Arrays:
    _require_free_columns(jpvt)
    a, (m, n) = double(a), a.shape[-2:]

    def one(a: np.ndarray) -> Arrays:
        (stored, taus), _, order = scipy.linalg.qr(a, mode="raw", pivoting=True, check_finite=False)
        return stored, order, taus

    stored, order, taus = computed(one, [a], ((m, n), a.dtype), ((n,), jpvt.dtype), ((min(m, n),), a.dtype))
    return stored, 1 + (order if m else order + np.arange(n)), taus


def _require_free_columns(jpvt: np.ndarray) -> None:
    if jpvt.any():
        raise Unjudged("JAX does not say what pivots given in advance mean")


def _formed(stored: np.ndarray, taus: np.ndarray, full_matrices: bool = False) -> Arrays:
    m = stored.shape[-2]
    k = m if full_matrices else taus.shape[-1]
    return reflected(stored, taus, np.eye(m, k)), np.triu(stored[..., :k, :])


def _qr(a: np.ndarray, *, full_matrices: bool, pivoting: bool) -> Arrays:
    if not pivoting:
        return list(np.linalg.qr(double(a), mode="complete" if full_matrices else "reduced"))
    stored, order, taus = _geqp3(a, np.zeros(0, np.int32))
    return *_formed(stored, taus, full_matrices), order - 1


def _qr_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    """Q with orthonormal columns and an upper triangular R; with pivoting, also the order of the columns."""
    gauge = Gauge(REFLECTION, operand_dtypes[0], operands[0].shape[-2], strict)

    def judge(a: np.ndarray, q: np.ndarray, r: np.ndarray, order: np.ndarray | None = None) -> Measures:
        floor = gauge.floor / magnitude(a)[..., 0]
        a, r = a / magnitude(a), r / magnitude(a)
        yield upper_triangular("structure", r)
        yield from gauge.orthonormal("orthogonality", q)
        if order is not None:
            yield (valid := permutes("permutation", order))
            if not valid.ok:
                return
            a = np.take_along_axis(a, order[:, None, :], -1)
            yield from _pivoting_rule(r, gauge, floor[..., None])
        yield from gauge.residual("residual", a, q @ r)
        # Reflectors are stable column by column: ‖aⱼ − Qrⱼ‖₂ / (m ‖aⱼ‖₂ eps).
        sizes = np.maximum(np.linalg.norm(a, axis=-2), floor)
        yield gauge.ratio("columns", np.linalg.norm(a - q @ r, axis=-2), sizes)

    return judged(gauge, judge, operands, results)


def _pivoting_rule(r: np.ndarray, gauge: Gauge, floor: np.ndarray) -> Measures:
    """|rₖₖ| ≥ ‖R[k:, j]‖₂ for j > k, but for the error of norms that were downdated and not recomputed."""
    remaining = np.sqrt(np.cumsum(np.abs(r[:, ::-1]) ** 2, axis=-2))[:, ::-1][:, : r.shape[-1]]
    pivots = np.abs(diagonal_of(r))[..., None]
    excess = relative(np.maximum(remaining - pivots, 0), pivots + np.maximum(gauge.eps**2, floor))
    yield at_most("pivoting", excess / gauge.eps**0.5, gauge.thresholds.ratio)


def _geqrf_contract(operands: Arrays, results: Any, *, operand_dtypes: Sequence[str]) -> Measures:
    return _qr_contract(operands, _formed(*results), operand_dtypes=operand_dtypes)


def _geqp3_contract(operands: Arrays, results: Any, *, operand_dtypes: Sequence[str]) -> Measures:
    (a, jpvt), (stored, order, taus) = operands, results
    _require_free_columns(jpvt)
    return _qr_contract([a], [*_formed(stored, taus), order - 1], operand_dtypes=operand_dtypes)


def _align_qr(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    q, r, *order = exact
    turn, k = phases(q, observed[0]), min(r.shape[-2:])
    turned = completed((q * turn)[..., :k], observed[0]), adjoint(turn) * r, *order
    return align_choices(turned, observed, operand_dtypes=operand_dtypes)


RULES: Rules = {
    "qr": Rule(_qr, bound=None, contract=_qr_contract, align=_align_qr),
    "geqrf": Rule(_geqrf, bound=None, contract=_geqrf_contract, align=align_choices),
    "geqp3": Rule(_geqp3, bound=None, contract=_geqp3_contract, align=align_choices),
}
