"""Contracts of the Hermitian eigenproblem, and of the singular value and polar decompositions."""

import numpy as np

from jax_conformance import Harness, Spec, dtypes, holds
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    diagonal_of,
    from_bands,
    magnitude,
    norm_1,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    HERMITIAN_ITERATION,
    SINGULAR_ITERATION,
    Gauge,
    Measures,
)
from jax_conformance.harness.semantics.rules.linalg.spectral import eigenpairs
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    by_rule,
    contract,
    derived,
    draws,
    hermitian_storage,
    real_result,
    result,
    rule_check,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Shape


def eigh(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    compute_vectors: bool = True,
) -> Harness:
    """`fn(a)` gives orthonormal V and real w with AV = V diag(w), in that order; or w alone."""
    batch, n = shape[:-2], shape[-1]
    start, stop = subset_by_index or (0, n)
    families, read = hermitian_storage(
        {**matrices.HERMITIAN, "largest": matrices.largest}, n, lower=lower, symmetrize=symmetrize_input
    )
    check = rule_check(
        "eigh", dtype, lower=lower, sort_eigenvalues=sort_eigenvalues, subset_by_index=subset_by_index
    )
    returns = [result(dtype, *batch, n, stop - start)] if compute_vectors else []
    returns += [real_result(dtype, *batch, stop - start)]
    return by_rule(
        fn,
        dtype,
        draws(families, dtype, shape),
        returns,
        lambda args, outputs: check([read(args[0])], outputs),
    )


def eigh_tridiagonal(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    eigvals_only: bool = False,
    select_range: tuple[int, int] | None = None,
) -> Harness:
    """`fn(d, e)` gives ascending w and V for the matrix with these diagonals. The range is inclusive."""
    batch, n = shape[:-2], shape[-1]
    first, last = select_range or (0, n - 1)
    gauge = Gauge(HERMITIAN_ITERATION, working(dtype), n)
    names = "normal", "whole", "zero", "identity", "ones", "diagonal", "wilkinson", "zero_diagonal", "graded"
    families = {name: matrices.HERMITIAN[name] for name in (*names, "nearly_identity", "with_nan")}
    families |= matrices.scaled(matrices.normal_hermitian)
    # The first step of bisection lands exactly on an eigenvalue.
    families["midpoint_first"] = matrices.mapped(lambda a: a * np.resize([2, 1, 3], n), matrices.identity)
    inputs = derived(draws(families, dtype, shape), lambda a: (diagonal_of(a), diagonal_of(a, 1)))

    def judge(d: np.ndarray, e: np.ndarray, w: np.ndarray, *vectors: np.ndarray) -> Measures:
        # Bisection resolves nothing below its smallest pivot, a few times the smallest normal value.
        w = np.where(np.abs(w) < 16 * dtypes.tiny(gauge.dtype), 0, w)
        a = from_bands(e.conj(), d, e)
        measures = eigenpairs(gauge, a, w, *vectors, chosen=slice(first, last + 1), ascending=True)
        # Inverse iteration finds each vector alone, so angles are off by eps / gap, and not by noise.
        return (each for each in measures if each.check not in ("orthogonality-noise", "residual-noise"))

    count = last + 1 - first
    w, v = real_result(dtype, *batch, count), result(dtype, *batch, n, count)
    return contract(fn, dtype, batch, inputs, (w,) if eigvals_only else (w, v), judge)


def svd(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
) -> Harness:
    """`fn(a)` gives U, descending s and Vᴴ with A = U diag(s) Vᴴ; or s alone."""
    batch, (m, n) = shape[:-2], shape[-2:]
    start, stop = subset_by_index or (0, min(m, n))
    k = stop - start
    check = rule_check("svd", dtype, subset_by_index=subset_by_index)
    inputs = draws({**matrices.GENERAL, "largest": matrices.largest}, dtype, shape)
    values = real_result(dtype, *batch, k)
    if not compute_uv:
        return by_rule(fn, dtype, inputs, values, check)
    columns, rows = (m, n) if full_matrices else (k, k)
    returns = result(dtype, *batch, m, columns), values, result(dtype, *batch, rows, n)
    # The primitive gives s first.
    return by_rule(fn, dtype, inputs, returns, lambda args, usv: check(args, [usv[1], usv[0], usv[2]]))


_FULL_RANK: Families = {
    "normal": matrices.normal,
    **matrices.INVERTIBLE,
    "repeated": matrices.GENERAL["repeated"],
    **matrices.with_nan(matrices.normal),
}


def _polar_factors(gauge: Gauge, a: np.ndarray, u: np.ndarray, p: np.ndarray) -> Measures:
    a, p = a / magnitude(a), p / magnitude(a)
    tall = u if u.shape[-2] >= u.shape[-1] else adjoint(u)
    # Products of singular vectors turn their drift in length into errors of angle.
    yield from gauge.residual(
        "orthogonality", np.eye(tall.shape[-1])[None], adjoint(tall) @ tall, gauge.rotation_drift
    )
    yield from gauge.residual("residual", a, u @ p, gauge.rotation_drift)
    yield gauge.ratio("hermitian", norm_1(p - adjoint(p)), norm_1(a))
    yield gauge.ratio("semidefinite", -np.linalg.eigvalsh(p).min(-1, initial=0.0), norm_1(a))


def polar(fn: Function, dtype: str, shape: Shape, *, side: str = "right") -> Harness:
    """`fn(a)` gives U with orthonormal columns or rows, and a semidefinite P, with A = UP or A = PU."""
    batch, order = shape[:-2], shape[-1 if side == "right" else -2]
    gauge = Gauge(SINGULAR_ITERATION, working(dtype), max(shape[-2:]))

    def judge(*stacks: np.ndarray) -> Measures:
        return _polar_factors(gauge, *(stacks if side == "right" else map(adjoint, stacks)))

    inputs = draws({**_FULL_RANK, "zero": matrices.zero}, dtype, shape)
    return contract(
        fn, dtype, batch, inputs, (result(dtype, *shape), result(dtype, *batch, order, order)), judge
    )


def qdwh(
    fn: Function, dtype: str, shape: Shape, *, is_hermitian: bool = False, max_iterations: int = 10
) -> Harness:
    """`fn(a)` gives the right polar factors of a full-rank A, an int32 count, and whether it converged."""
    batch, n = shape[:-2], shape[-1]
    gauge = Gauge(HERMITIAN_ITERATION, working(dtype), shape[-2])

    def judge(
        a: np.ndarray, u: np.ndarray, p: np.ndarray, count: np.ndarray, converged: np.ndarray
    ) -> Measures:
        yield holds("iterations", (count >= 1) & (count <= max_iterations), "out of range")
        if converged.any():
            yield from _polar_factors(gauge, a[converged], u[converged], p[converged])
        # Six iterations suffice for any condition number up to 1 / eps in double precision.
        yield holds("convergence", converged | (count == max_iterations) & (count < 10), "did not converge")

    returns = result(dtype, *shape), result(dtype, *batch, n, n), Spec("int32", batch), Spec("bool", batch)
    hermitian = {name: matrices.HERMITIAN[name] for name in ("normal", "definite", "repeated", "identity")}
    families = hermitian if is_hermitian else _FULL_RANK
    return contract(fn, dtype, batch, draws(families, dtype, shape), returns, judge)
