"""The Hermitian eigenproblem and the singular value decomposition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jax_conformance.harness.model.measures import holds
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    frobenius,
    hermitian_from,
    magnitude,
    norm_1,
    off_diagonal,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    HERMITIAN_ITERATION,
    SINGULAR_ITERATION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.members import (
    adopted,
    completed,
    computed,
    finite,
    judged,
    phases,
)

# The first index that is wanted, and the one after the last.
Subset = tuple[int, int] | None


def _eigh(a: np.ndarray, *, lower: bool, subset_by_index: Subset) -> Arrays:
    a, chosen = hermitian_from(double(a), lower), slice(*subset_by_index or (None,))
    returns = (a.shape[-1:], float), (a.shape[-2:], a.dtype)
    w, v = computed(lambda a: np.linalg.eigh(finite(a)), [a], *returns, takes_stacks=True)
    return v[..., chosen], w[..., chosen]


def eigenpairs(
    gauge: Gauge, a: np.ndarray, w: np.ndarray, v: np.ndarray | None = None, *, chosen: slice, ascending: bool
) -> Measures:
    a, w = a / magnitude(a), w / magnitude(a)[..., 0]
    if ascending:
        yield holds("order", np.diff(w) >= 0, "eigenvalues do not ascend")
    yield from gauge.spectrum(np.sort(w), np.linalg.eigvalsh(a)[:, chosen], a, gauge.rotation_drift)
    if v is not None:
        yield from gauge.orthonormal("orthogonality", v, gauge.rotation_drift)
        # ‖AV − VW‖₁ / (n ‖A‖₁ eps), which holds for a subset as well.
        image = a @ v
        yield gauge.ratio("residual", norm_1(image - v * w[:, None, :]), norm_1(a))
        yield gauge.noise("residual", frobenius(off_diagonal(adjoint(v) @ image)), frobenius(a))


def _eigh_contract(
    operands: Arrays,
    results: Any,
    *,
    operand_dtypes: Sequence[str],
    lower: bool,
    sort_eigenvalues: bool,
    subset_by_index: Subset,
    strict: bool = False,
) -> Measures:
    """V is orthonormal and w real, with AV = V diag(w). The results may also be w alone."""
    gauge = Gauge(HERMITIAN_ITERATION, operand_dtypes[0], operands[0].shape[-1], strict)
    chosen = slice(*subset_by_index or (None,))

    def judge(a: np.ndarray, *outputs: np.ndarray) -> Measures:
        return eigenpairs(gauge, a, *outputs[::-1], chosen=chosen, ascending=sort_eigenvalues)

    return judged(gauge, judge, [hermitian_from(operands[0], lower)], results)


def _align_eigh(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    batch, ranks = exact[1].shape[:-1], observed[1].argsort(stable=True).argsort()
    v, w = np.take_along_axis(exact[0], ranks[..., None, :], -1), np.take_along_axis(exact[1], ranks, -1)
    vectors = adopted([v * phases(v, observed[0])], observed[:1], batch, operand_dtypes[0])
    return vectors + adopted([w], observed[1:], batch)


def _svd(a: np.ndarray, *, full_matrices: bool, compute_uv: bool, subset_by_index: Subset) -> Arrays:
    a, (m, n) = double(a), a.shape[-2:]
    k, chosen = min(m, n), slice(*subset_by_index or (None,))
    if not compute_uv:
        (s,) = computed(lambda a: np.linalg.svdvals(finite(a)), [a], ((k,), float), takes_stacks=True)
        return [s[..., chosen]]
    returns = (
        ((m, m if full_matrices else k), a.dtype),
        ((k,), float),
        ((n if full_matrices else k, n), a.dtype),
    )
    u, s, vh = computed(lambda a: np.linalg.svd(finite(a), full_matrices), [a], *returns, takes_stacks=True)
    if k == 0:
        u, vh = (each + np.eye(*each.shape[-2:]) for each in (u, vh))
    return (s, u, vh) if full_matrices else (s[..., chosen], u[..., chosen], vh[..., chosen, :])


def _svd_contract(
    operands: Arrays,
    results: Any,
    *,
    operand_dtypes: Sequence[str],
    subset_by_index: Subset,
    strict: bool = False,
) -> Measures:
    """s descends, and A = U diag(s) Vᴴ. The results are s, U and Vᴴ, or s alone."""
    m, n = operands[0].shape[-2:]
    start, stop = subset_by_index or (0, min(m, n))
    k = stop - start
    gauge = Gauge(SINGULAR_ITERATION, operand_dtypes[0], max(m, n), strict)

    def judge(a: np.ndarray, s: np.ndarray, *vectors: np.ndarray) -> Measures:
        a, s = a / magnitude(a), s / magnitude(a)[..., 0]
        yield holds("order", np.diff(s, append=0) <= 0, "singular values do not descend to 0 or above")
        yield from gauge.spectrum(s, np.linalg.svdvals(a)[:, start:stop], a, gauge.rotation_drift)
        if vectors:
            yield from judge_vectors(a, s[:, None, :], *vectors)

    def judge_vectors(a: np.ndarray, s: np.ndarray, u: np.ndarray, vh: np.ndarray) -> Measures:
        v = adjoint(vh)
        # One-sided Jacobi iteration stops once the cosines between columns are below √n · eps each.
        yield from gauge.orthonormal("left-orthogonality", u, gauge.rotation_drift, skew=1)
        yield from gauge.orthonormal("right-orthogonality", v, gauge.rotation_drift, skew=1)
        # ‖A − USVᴴ‖₁ / (max(m, n) ‖A‖₁ eps); for a subset, AV − US in its place.
        error = a @ v - u * s if k < min(m, n) else a - u[..., :k] * s @ vh[:, :k]
        yield gauge.ratio("residual", norm_1(error), norm_1(a))
        yield gauge.noise("residual", frobenius(off_diagonal(adjoint(u) @ a @ v)), frobenius(a))

    return judged(gauge, judge, operands, results)


def _align_svd(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    batch, k = exact[0].shape[:-1], exact[0].shape[-1]
    values = adopted(exact[:1], observed[:1], batch)
    if len(exact) == 1:
        return values
    u, v = exact[1][..., :k], adjoint(exact[2])[..., :k]
    turn = phases(u, observed[1][..., :k])
    vectors = completed(u * turn, observed[1]), adjoint(completed(v * turn, adjoint(observed[2])))
    return values + adopted(vectors, observed[1:], batch, operand_dtypes[0])


RULES: Rules = {
    "eigh": Rule(_eigh, bound=None, contract=_eigh_contract, align=_align_eigh),
    "svd": Rule(_svd, bound=None, contract=_svd_contract, align=_align_svd),
}
