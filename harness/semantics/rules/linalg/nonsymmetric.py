"""The general eigenproblem and the Schur form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import at_most, holds
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, listed
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    frobenius,
    magnitude,
    norm_1,
    relative,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    GENERAL_ITERATION,
    Gauge,
    Measures,
    upper_triangular,
)
from jax_conformance.harness.semantics.rules.linalg.members import (
    adopted,
    align_choices,
    computed,
    finite,
    judged,
    phases,
)


def eigenvector_sides(left: bool, right: bool) -> list[str]:
    """Those that are asked for, in the order of the results."""
    return [side for side, is_wanted in (("left", left), ("right", right)) if is_wanted]


def _eig(a: np.ndarray, *, compute_left_eigenvectors: bool, compute_right_eigenvectors: bool) -> Arrays:
    left, right = compute_left_eigenvectors, compute_right_eigenvectors

    def one(a: np.ndarray) -> Arrays:
        # The geev of SciPy 1.17 scales a huge or tiny matrix, and does not undo it.
        size = magnitude(finite(a))
        w, *vectors = listed(scipy.linalg.eig(a / size, left=left, right=right))
        return w * size[0], *vectors

    matrices = [(a.shape[-2:], complex) for _ in eigenvector_sides(left, right)]
    return computed(one, [a], (a.shape[-1:], complex), *matrices)


def _power_sums(gauge: Gauge, a: np.ndarray, first: np.ndarray, second: np.ndarray) -> Measures:
    """Σw = tr A and Σw² = tr A², however ill-conditioned each w is: none is missing or there twice."""
    size = gauge.n**0.5 * frobenius(a)
    yield gauge.ratio("trace", np.abs(first - diagonal_of(a).sum(-1)), size)
    yield gauge.ratio("trace-of-square", np.abs(second - (a * a.mT).sum((-2, -1))), 2 * frobenius(a) ** 2)


def _near_eigenvalues(gauge: Gauge, a: np.ndarray, w: np.ndarray) -> Measures:
    """minᵢ |w − λᵢ| / κᵢ, where κᵢ is the condition number of λᵢ, is about the backward error of w."""
    exact, vectors = np.linalg.eig(a)
    _, sigma, vh = np.linalg.svd(vectors)
    condition = np.linalg.norm(vh / np.maximum(sigma, 1e-100)[..., None], axis=-2)
    distance = (np.abs(w[..., None] - exact[:, None, :]) / condition[:, None, :]).min(-1, initial=np.inf)
    yield gauge.ratio("spectrum", distance.max(-1, initial=0.0), norm_1(a))
    yield gauge.noise("spectrum", np.linalg.norm(distance, axis=-1), frobenius(a))


def _cost_of_balancing(a: np.ndarray, v: np.ndarray, side: str) -> np.ndarray:
    """LAPACK is stable for B = D⁻¹AD, so the residual of v may be ‖B‖ ‖D‖ ‖D⁻¹v‖ / ‖A‖ times larger."""

    def balance(a: np.ndarray) -> Arrays:
        b, transform = scipy.linalg.matrix_balance(a)
        return b, transform.sum(-1, keepdims=True)

    b, d = computed(balance, [a], (a.shape[-2:], a.dtype), ((a.shape[-1], 1), float))
    d = d if side == "right" else 1 / d
    stretch = np.linalg.norm(v / d * d.max(-2, keepdims=True, initial=0.0), axis=-2, keepdims=True)
    return np.asarray(np.maximum(relative(frobenius(b), frobenius(a))[:, None, None] * stretch, 1))


def _eig_contract(
    operands: Arrays,
    results: Any,
    *,
    operand_dtypes: Sequence[str],
    compute_left_eigenvectors: bool,
    compute_right_eigenvectors: bool,
    strict: bool = False,
) -> Measures:
    """w in any order, then the left and right eigenvectors asked for, of length 1."""
    n = operands[0].shape[-1]
    gauge = Gauge(GENERAL_ITERATION, operand_dtypes[0], n, strict)
    sides = eigenvector_sides(compute_left_eigenvectors, compute_right_eigenvectors)

    def judge(a: np.ndarray, w: np.ndarray, *vectors: np.ndarray) -> Measures:
        a, w = a / magnitude(a), w / magnitude(a)[..., 0]
        yield from _power_sums(gauge, a, w.sum(-1), (w * w).sum(-1))
        if not vectors:
            yield from _near_eigenvalues(gauge, a, w)
        for side, v in zip(sides, vectors, strict=True):
            # ‖AV − VW‖₁ / (n ‖A‖₁ eps); on the left, with Aᴴ and the conjugates.
            error = (
                a @ v - v * w[:, None, :] if side == "right" else adjoint(a) @ v - v * w[:, None, :].conj()
            )
            if not strict:
                error /= _cost_of_balancing(a, v, side)
            yield gauge.ratio(f"{side}-residual", norm_1(error), norm_1(a))
            yield gauge.noise(f"{side}-residual", frobenius(error), frobenius(a))
            # A sum of n equal squares may be off by a share of n · eps.
            excess = np.abs(np.linalg.norm(v, axis=-2) - 1)
            yield at_most(f"{side}-length", excess / gauge.eps, gauge.thresholds.ratio + n / 2)

    return judged(gauge, judge, operands, results)


def _align_eig(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    def matching(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        return np.asarray(scipy.optimize.linear_sum_assignment(finite(np.abs(theirs[:, None] - ours)))[1])

    batch = exact[0].shape[:-1]
    (order,) = computed(matching, [exact[0], observed[0]], (exact[0].shape[-1:], int), rank=1)
    aligned = [np.take_along_axis(exact[0], order, -1)]
    for ours, theirs in zip(exact[1:], observed[1:], strict=True):
        v = np.take_along_axis(ours, order[..., None, :], -1)
        aligned.append(v * phases(v, theirs))
    # Ill-conditioned eigenvalues fit only their own vectors.
    return adopted(aligned, observed, batch, operand_dtypes[0] if len(exact) > 1 else None)


def _schur(a: np.ndarray, *, compute_schur_vectors: bool) -> Arrays:
    a = double(a)
    t, q = computed(lambda a: scipy.linalg.schur(finite(a)), [a], *[(a.shape[-2:], a.dtype)] * 2)
    return [t, q] if compute_schur_vectors else [t]


def _schur_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    """T and a unitary Q with A = QTQᴴ, or T alone. In a real T, blocks hold complex pairs."""
    gauge = Gauge(GENERAL_ITERATION, operand_dtypes[0], operands[0].shape[-1], strict)
    is_real = dtypes.kind(gauge.dtype) != "c"

    def judge(a: np.ndarray, t: np.ndarray, q: np.ndarray | None = None) -> Measures:
        if not strict:
            # A device that reads subnormals as zero may pass them on.
            t = np.where(np.abs(t) < dtypes.tiny(gauge.dtype), 0, t)
        a, t = a / magnitude(a), t / magnitude(a)
        yield upper_triangular("structure", t, subdiagonals=1 if is_real else 0)
        if is_real:
            below = diagonal_of(t, -1)
            yield holds("blocks", (below[:, 1:] == 0) | (below[:, :-1] == 0), "two blocks overlap")
            # The discriminant's sign, without products: a block may be so small that they underflow.
            above, gap = diagonal_of(t, 1), np.abs(np.diff(diagonal_of(t)))
            opposed = np.sign(below) * np.sign(above) < 0
            pair = opposed & (gap < 2 * np.sqrt(np.abs(below)) * np.sqrt(np.abs(above)))
            yield holds("pairs", (below == 0) | pair, "a block has real eigenvalues")
        if q is None:
            yield from _power_sums(gauge, a, diagonal_of(t).sum(-1), (t * t.mT).sum((-2, -1)))
            yield from gauge.spectrum(np.linalg.svdvals(t), np.linalg.svdvals(a), a, drift=0)
        else:
            yield from gauge.orthonormal("orthogonality", q)
            yield from gauge.residual("residual", a, q @ t @ adjoint(q))

    return judged(gauge, judge, operands, results)


def _align_schur(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    if len(exact) == 2:
        turn = phases(exact[1], observed[1])
        exact = adjoint(turn) * exact[0] * turn, exact[1] * turn
    return align_choices(exact, observed, operand_dtypes=operand_dtypes)


RULES: Rules = {
    "eig": Rule(_eig, bound=None, contract=_eig_contract, align=_align_eig),
    "schur": Rule(_schur, bound=None, contract=_schur_contract, align=_align_schur),
}
