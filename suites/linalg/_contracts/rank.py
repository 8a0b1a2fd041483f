"""Contracts of the functions that cut off small singular values."""

from dataclasses import dataclass

import numpy as np

from jax_conformance import Harness, dtypes
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    frobenius,
    magnitude,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    SINGULAR_ITERATION,
    Gauge,
    Measures,
    equal,
)
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    contract,
    count_result,
    derived,
    draws,
    real_result,
    result,
    working,
)
from jax_conformance.suites.linalg._contracts.equations import half_consistent
from jax_conformance.suites.linalg._matrices import Families, Shape


def _gap(count: int, dtype: str) -> np.ndarray:
    return np.resize([1, 0.01, 0.4], count)


def _families(hermitian: bool) -> Families:
    if hermitian:
        names = "definite", "repeated", "half_rank", "identity", "diagonal", "zero", "ones"
        gap = matrices.with_eigenvalues(_gap, signed=True)
        return {**{name: matrices.HERMITIAN[name] for name in names}, "gap": gap, **matrices.scaled(gap)}
    names = "condition_2", "condition_sqrt", "half_rank", "identity", "dominant", "zero", "ones"
    gap = matrices.with_singular_values(_gap)
    return {
        **{name: matrices.GENERAL[name] for name in names},
        "zero_column": matrices.zero_column(0.5, matrices.well_conditioned),
        "gap": gap,
        **matrices.with_scales(gap, matrices.zero),
    }


@dataclass(frozen=True)
class _Truncation:
    """What is left of each member at a cutoff. Rounding leaves the rank open between two bounds."""

    fewest: np.ndarray
    most: np.ndarray
    pseudoinverse: np.ndarray
    singular_values: np.ndarray
    # σ₁ over the gap at the cutoff, which bounds how far the pseudoinverse moves; 0 where the rank is open.
    condition: np.ndarray

    @classmethod
    def of(cls, a: np.ndarray, gauge: Gauge, rtol: float | None) -> "_Truncation":
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        top = s.max(-1, keepdims=True, initial=0.0)
        # JAX leaves the default open; its functions use from 1 to 10 times max(m, n) · eps.
        low, high = (gauge.n * gauge.eps, 10 * gauge.n * gauge.eps) if rtol is None else (rtol, rtol)
        doubt = gauge.thresholds.noise * gauge.n**0.5 * gauge.eps * top
        kept, possible = s > high * top + doubt, s > low * top - doubt
        gap = np.where(kept, s, np.inf).min(-1, initial=np.inf) - np.where(kept, 0, s).max(-1, initial=0.0)
        inverse = adjoint(vh) / np.where(kept, s, np.inf)[:, None, :] @ adjoint(u)
        condition = np.where((kept == possible).all(-1), np.maximum(top[:, 0] / gap, 1), 0)
        return cls(kept.sum(-1), possible.sum(-1), inverse, s, condition)

    def admits(self, rank: np.ndarray) -> Measures:
        yield equal("rank", rank, np.clip(rank, self.fewest, self.most), "not the count above the cutoff")

    def forward(self, gauge: Gauge, error: np.ndarray, size: np.ndarray) -> Measures:
        """‖error‖_F / (n κ size eps), on the members whose rank is certain."""
        if (certain := self.condition > 0).any():
            distance, size = frobenius(error)[certain], (self.condition * size)[certain]
            yield gauge.ratio("values", distance, size)
            yield gauge.noise("values", distance, size, gauge.rotation_drift)


def matrix_rank(
    fn: Function, dtype: str, shape: Shape, *, rtol: float | None = None, hermitian: bool = False
) -> Harness:
    """`fn(a)` counts the singular values above `rtol` times the largest."""
    gauge = Gauge(SINGULAR_ITERATION, working(dtype), max(shape[-2:]))

    def judge(a: np.ndarray, rank: np.ndarray) -> Measures:
        return _Truncation.of(a / magnitude(a), gauge, rtol).admits(rank)

    inputs = draws(_families(hermitian), dtype, shape)
    return contract(fn, dtype, shape[:-2], inputs, count_result(dtype, *shape[:-2]), judge)


def pinv(
    fn: Function, dtype: str, shape: Shape, *, rtol: float | None = None, hermitian: bool = False
) -> Harness:
    """`fn(a)` gives the pseudoinverse of A without its singular values below `rtol` times the largest."""
    batch, (m, n) = shape[:-2], shape[-2:]
    gauge = Gauge(SINGULAR_ITERATION, working(dtype), max(m, n))

    def judge(a: np.ndarray, x: np.ndarray) -> Measures:
        exact = _Truncation.of(a / magnitude(a), gauge, rtol)
        return exact.forward(gauge, x * magnitude(a) - exact.pseudoinverse, frobenius(exact.pseudoinverse))

    families = {
        **_families(hermitian),
        **matrices.with_nan(matrices.normal_hermitian if hermitian else matrices.normal),
    }
    return contract(fn, dtype, batch, draws(families, dtype, shape), result(dtype, *batch, n, m), judge)


def lstsq(fn: Function, dtype: str, shape: Shape, *, columns: int, rcond: float | None = None) -> Harness:
    """`fn(a, b)` gives the shortest X that minimises ‖B − AX‖, the squared residuals, the rank and s."""
    batch, (m, n) = shape[:-2], shape[-2:]
    gauge = Gauge(SINGULAR_ITERATION, working(dtype), max(m, n))

    def arguments(a: np.ndarray, free: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return a, half_consistent(a / magnitude(np.nan_to_num(a)), free, x)

    def judge(
        a: np.ndarray, b: np.ndarray, x: np.ndarray, squares: np.ndarray, rank: np.ndarray, s: np.ndarray
    ) -> Measures:
        a, x, s = a / magnitude(a), x * magnitude(a), s / magnitude(a)[..., 0]
        exact = _Truncation.of(a, gauge, rcond)
        yield from exact.admits(rank)
        yield from gauge.spectrum(s, exact.singular_values, a, gauge.rotation_drift)
        best = exact.pseudoinverse @ b
        # Each column may be off by eps · κ · (‖x‖ + ‖A⁺‖ ‖b − Ax‖). The normal equations give eps · κ² ‖x‖.
        sizes = np.linalg.norm(best, axis=-2)
        sizes += frobenius(exact.pseudoinverse)[:, None] * np.linalg.norm(b - a @ best, axis=-2)
        error = (x - best) / np.maximum(sizes, dtypes.tiny("float32"))[:, None, :]
        yield from exact.forward(gauge, error, np.full(len(a), columns**0.5))
        terms = np.linalg.norm(b, axis=-2) + frobenius(a)[:, None] * np.linalg.norm(x, axis=-2)
        yield gauge.ratio("squares", np.abs(np.sqrt(squares) - np.linalg.norm(b - a @ x, axis=-2)), terms)

    families = {**_families(hermitian=False), **matrices.with_nan(matrices.normal)}
    inputs = derived(draws(families, dtype, shape, (*batch, m, columns), (*batch, n, columns)), arguments)
    returns = (
        result(dtype, *batch, n, columns),
        real_result(dtype, *batch, columns),
        count_result(dtype, *batch),
        real_result(dtype, *batch, min(m, n)),
    )
    return contract(fn, dtype, batch, inputs, returns, judge)
