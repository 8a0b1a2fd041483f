"""The triangular factorisations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.measures import at_most, holds
from jax_conformance.harness.semantics.rule import Arrays, Rule, Rules, Unjudged, listed
from jax_conformance.harness.semantics.rules.elements import double
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    hermitian_from,
    is_finite,
    magnitude,
    norm_1,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import ELIMINATION, REFLECTION, Gauge, Measures
from jax_conformance.harness.semantics.rules.linalg.members import (
    align_choices,
    align_failures,
    computed,
    finite,
    judged,
    largest_of,
    phases,
)


def _cholesky(a: np.ndarray) -> Arrays:
    a = hermitian_from(double(a), lower=True)
    return computed(lambda a: np.linalg.cholesky(finite(a)), [a], (a.shape[-2:], a.dtype), takes_stacks=True)


def _equilibrated(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """D⁻¹AD⁻¹ with a diagonal near 1, and D. Cholesky's errors are invariant under such a scaling."""
    d = np.ldexp(1.0, np.frexp(np.abs(diagonal_of(a)))[1] // 2)[..., None]
    return a / d / d.mT, d


def _cholesky_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    """L has a positive diagonal and LLᴴ = A, or is NaN if there is none. Upper triangles mean nothing."""
    n = operands[0].shape[-1]
    gauge = Gauge(ELIMINATION, operand_dtypes[0], n, strict)

    def fails(a: np.ndarray, factor: np.ndarray) -> np.ndarray:
        lowest = np.linalg.eigvalsh(np.nan_to_num(_equilibrated(a)[0], nan=4, posinf=4, neginf=4))
        lowest = lowest.min(-1, initial=1.0)
        # Within rounding of singular, both a factor and a failure are right.
        doubtful = np.abs(lowest) < min(4 * n * gauge.eps, 0.01)
        return (diagonal_of(a).real <= 0).any(-1) | np.where(doubtful, ~is_finite(factor), lowest < 0)

    def underflows(a: np.ndarray) -> np.ndarray:
        return np.asarray(((diagonal_of(a).real > 0) & (diagonal_of(a).real < gauge.floor)).any(-1))

    def judge(a: np.ndarray, factor: np.ndarray) -> Measures:
        pivots = diagonal_of(factor)
        is_real = np.abs(pivots.imag) <= n * gauge.eps * pivots.real
        yield holds("diagonal", (pivots.real > 0) & is_real, "not real and positive")
        a, d = _equilibrated(a)
        yield from gauge.factors("residual", a, factor / d, adjoint(factor / d))

    a, factor = hermitian_from(operands[0], lower=True), np.tril(listed(results)[0])
    return judged(gauge, judge, [a], factor, fails=fails, unspecified=underflows)


def _align_cholesky(exact: Arrays, observed: Arrays) -> Arrays:
    (factor,) = align_failures([np.tril(exact[0])], [np.tril(observed[0])])
    return [factor + np.triu(observed[0], 1)]


def _cholesky_update(r: np.ndarray, w: np.ndarray) -> np.ndarray:
    s = np.asarray(np.linalg.qr(double(np.concatenate([r, w[..., None, :]], -2)), mode="r"))
    return s * np.where(diagonal_of(s).real < 0, -1, 1)[..., None]


def _cholesky_update_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    """S is upper triangular, and SᴴS = RᴴR + w̄wᵀ."""
    gauge = Gauge(REFLECTION, operand_dtypes[0], operands[0].shape[-1], strict)

    def is_not_triangular(r: np.ndarray, w: np.ndarray) -> np.ndarray:
        # An earlier update leaves rounding errors there.
        return norm_1(np.tril(r, -1)) > gauge.n * gauge.eps * norm_1(r)

    def judge(r: np.ndarray, w: np.ndarray, s: np.ndarray) -> Measures:
        rows = np.concatenate([r, w[:, None, :]], -2)
        rows, s = rows / magnitude(rows), s / magnitude(rows)
        # Rotations leave rounding errors where they make zeros.
        yield gauge.ratio("structure", norm_1(np.tril(s, -1)), norm_1(rows))
        yield from gauge.residual("residual", adjoint(rows) @ rows, adjoint(np.triu(s)) @ np.triu(s))

    return judged(gauge, judge, operands, results, unspecified=is_not_triangular)


def _align_rows(exact: Arrays, observed: Arrays, *, operand_dtypes: Sequence[str]) -> Arrays:
    turned = exact[0] * phases(exact[0].mT, observed[0].mT).mT
    return align_choices([turned], observed, operand_dtypes=operand_dtypes)


def permutation_of(swaps: np.ndarray, permutation_size: int) -> np.ndarray:
    """The order of the rows after row k was swapped with row swaps[k], for each k in turn."""
    if ((swaps < 0) | (swaps >= permutation_size)).any():
        raise Unjudged("a pivot is out of range")
    order = np.tile(np.arange(permutation_size, dtype=np.int32), (*swaps.shape[:-1], 1))
    for k in range(swaps.shape[-1]):
        other = np.take_along_axis(order, swaps[..., k, None], -1)
        np.put_along_axis(order, swaps[..., k, None], order[..., k, None].copy(), -1)
        order[..., k, None] = other
    return order


def unpacked(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """L, with its unit diagonal, and U."""
    m, k = packed.shape[-2], min(packed.shape[-2:])
    return np.tril(packed[..., :k], -1) + np.eye(m, k), np.triu(packed[..., :k, :])


def _lu(a: np.ndarray) -> Arrays:
    a, (m, n) = double(a), a.shape[-2:]
    getrf = scipy.linalg.get_lapack_funcs("getrf", dtype=a.dtype)
    packed, swaps = computed(lambda a: getrf(a)[:2], [a], ((m, n), a.dtype), ((min(m, n),), np.int32))
    return packed, swaps, permutation_of(swaps, m)


def _lu_contract(
    operands: Arrays, results: Any, *, operand_dtypes: Sequence[str], strict: bool = False
) -> Measures:
    """L and U in one array, the row swaps of partial pivoting, and their permutation."""
    m, n = operands[0].shape[-2:]
    gauge = Gauge(ELIMINATION, operand_dtypes[0], min(m, n), strict)

    def overflows(a: np.ndarray) -> np.ndarray:
        """Each step of partial pivoting may double the entries."""
        return ~(largest_of(_lu(a)[0]) < dtypes.huge(gauge.dtype) / 4)

    def judge(a: np.ndarray, packed: np.ndarray, swaps: np.ndarray, order: np.ndarray) -> Measures:
        yield (valid := holds("swaps", (swaps >= np.arange(min(m, n))) & (swaps < m), "out of range"))
        if not valid.ok:
            return
        swapped = permutation_of(swaps, m)
        yield holds("permutation", order == swapped, "not what the swaps make")
        left, right = unpacked(packed)
        # LAPACK compares complex pivots by |re| + |im|, which lets a multiplier reach √2.
        bound = 2**0.5 if dtypes.kind(gauge.dtype) == "c" else 1
        yield at_most("pivoting", np.maximum(np.abs(left) / bound - 1, 0) / gauge.eps, 4)
        a = np.take_along_axis(a, swapped[..., None], -2)
        yield from gauge.factors("residual", a / magnitude(a), left, right / magnitude(a))

    return judged(gauge, judge, operands, results, unspecified=overflows)


RULES: Rules = {
    "cholesky": Rule(_cholesky, bound=None, contract=_cholesky_contract, align=_align_cholesky),
    "cholesky_update": Rule(
        _cholesky_update, bound=None, contract=_cholesky_update_contract, align=_align_rows
    ),
    "lu": Rule(_lu, bound=None, contract=_lu_contract, align=align_choices),
    "lu_pivots_to_permutation": Rule(permutation_of),
}
