"""Contracts of the triangular factorisations."""

from collections.abc import Iterable

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, dtypes
from jax_conformance.harness.semantics.rule import Arrays
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    is_finite,
    magnitude,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    upper_triangular,
)
from jax_conformance.harness.semantics.rules.linalg.members import stacked
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    by_rule,
    derived,
    draws,
    hermitian_storage,
    result,
    rule_check,
)
from jax_conformance.suites.linalg._matrices import Families, Family, Shape


def _with_pivot(position: float, value: float) -> Family:
    """Positive definite but for one row and column, which hold only `value`, on the diagonal."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        a, k = matrices.well_conditioned_definite(rng, shape, dtype), round(position * (shape[-1] - 1))
        a[k, :] = a[:, k] = 0
        a[k, k] = value
        return a

    return matrices.one_member(draw, matrices.well_conditioned_definite)


def _barely_indefinite(count: int, dtype: str) -> np.ndarray:
    return np.append(np.ones(count - 1), -(dtypes.eps(dtype) ** 0.5))


_CHOLESKY: Families = {
    **matrices.DEFINITE,
    "geometric": matrices.with_eigenvalues(matrices.geometric),
    "even": matrices.with_eigenvalues(matrices.even),
    "largest": matrices.largest,
    "indefinite": _with_pivot(0, -1),
    "indefinite#2": _with_pivot(0.5, -1),
    "indefinite#3": _with_pivot(1, -1),
    "barely_indefinite": matrices.one_member(
        matrices.with_eigenvalues(_barely_indefinite), matrices.well_conditioned_definite
    ),
    "zero_pivot": _with_pivot(0.5, 0),
    "zero_pivot#2": _with_pivot(1, 0),
    **matrices.non_finite(matrices.well_conditioned_definite, symmetric=True),
}


def cholesky(fn: Function, dtype: str, shape: Shape, *, symmetrize_input: bool = True) -> Harness:
    """`fn(a)` gives a lower triangular L with a positive diagonal and LLᴴ = A, or NaN if there is none."""
    families, read = hermitian_storage(_CHOLESKY, shape[-1], lower=True, symmetrize=symmetrize_input)
    of_lower_triangle = rule_check("cholesky", dtype)

    def check(args: Arrays, outputs: Arrays) -> Iterable[Measure]:
        yield from of_lower_triangle([read(args[0])], outputs)
        # The function clears the triangle that the primitive leaves undefined.
        (factor,) = stacked(shape[:-2], outputs)
        if (answered := is_finite(np.tril(factor))).any():
            yield upper_triangular("structure", np.where(answered[:, None, None], factor, 0).mT)

    return by_rule(fn, dtype, draws(families, dtype, shape), result(dtype, *shape), check)


def cholesky_update(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(r, w)` gives an upper triangular S with SᴴS = RᴴR + w̄wᵀ."""
    factors = {name: matrices.mapped(_upper_factor, family) for name, family in matrices.DEFINITE.items()}
    factors |= {"zero": matrices.zero, **matrices.scaled(factors["condition_2"])}
    inputs = derived(draws(factors, dtype, shape, shape[:-1]), lambda r, w: (r, w * magnitude(r)[..., 0]))
    if "condition_2" in inputs:
        updates = {"no_update": 0, "slight_update": 2.0**-8, "dominant_update": 2.0**12}
        for name, size in {**updates, "sparse_update": np.arange(shape[-1]) % 2, "with_nan": np.nan}.items():
            inputs |= derived({name: inputs["condition_2"]}, lambda r, w, size=size: (r, w * size))
    return by_rule(fn, dtype, inputs, result(dtype, *shape), rule_check("cholesky_update", dtype))


def _upper_factor(a: np.ndarray) -> np.ndarray:
    return adjoint(np.linalg.cholesky(a))


def lu(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives L and U in one array, the row swaps of partial pivoting, and their permutation."""
    batch, (m, n) = shape[:-2], shape[-2:]
    returns = result(dtype, *shape), Spec("int32", (*batch, min(m, n))), Spec("int32", (*batch, m))
    return by_rule(fn, dtype, draws(matrices.GENERAL, dtype, shape), returns, rule_check("lu", dtype))
