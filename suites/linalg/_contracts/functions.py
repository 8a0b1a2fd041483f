"""Contracts of functions with one right value, judged by forward error against their conditioning."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, Residual, Spec, at_most, dtypes, holds, oracle_for
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.harness.semantics.rules.linalg.arrays import (
    adjoint,
    frobenius,
    magnitude,
    norm_1,
    relative,
)
from jax_conformance.harness.semantics.rules.linalg.gauge import (
    Measures,
)
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import (
    Function,
    contract,
    derived,
    draws,
    real_result,
    result,
    rounded,
    working,
)
from jax_conformance.suites.linalg._matrices import Families, Family, Shape

Order = float | str | None


def _extremes(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Huge columns, then tiny ones: the determinant fits the dtype, and products on the way need not."""
    n = shape[-1]
    powers = np.where(np.arange(n) < (n + 1) // 2, 0.6, -0.6)
    return matrices.well_conditioned(rng, shape, dtype) * dtypes.huge(dtype) ** powers


_DETERMINANT_EPS = 4
_DETERMINANTS: Families = {
    **matrices.NONSINGULAR,
    "unitary": matrices.unitary,
    "extremes": _extremes,
    "zero": matrices.zero,
    **matrices.singular(matrices.normal),
    **matrices.with_nan(matrices.normal),
}


def _log_determinant(a: np.ndarray, dtype: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sign, log|det A|, and the error of the logarithm that one eps of error in each step explains.

    That is ‖A‖_F ‖A⁻¹‖_F, with columns scaled to one size, and the size of the logarithms that are summed.
    """
    columns = np.ldexp(1.0, np.frexp(np.abs(np.nan_to_num(a)).max(-2, keepdims=True, initial=0.0))[1])
    scaled, logs = a / columns, np.log(columns[..., 0, :])
    sign, log = np.linalg.slogdet(scaled)
    regular = np.where(np.isfinite(log)[..., None, None], scaled, np.eye(a.shape[-1]))
    sums = a.shape[-1] ** 0.5 * (np.abs(logs).sum(-1) + np.abs(np.nan_to_num(log, neginf=0)))
    real = dtypes.real_of(working(dtype))
    if inherited := excess("log", real) + excess("exp", real):
        # The pivots' logarithms spread no further than those of the singular values.
        spread = np.abs(np.log(np.linalg.svdvals(regular))).sum(-1)
        sums = sums + inherited * (1 + spread + np.abs(logs).sum(-1)) / _DETERMINANT_EPS
    log = np.where(np.isnan(a).any((-2, -1)), np.nan, log + logs.sum(-1))
    return sign, log, frobenius(regular) * frobenius(np.linalg.inv(regular)) + sums


def det(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives det A. It may go by way of the logarithm, as NumPy does."""

    def reference(a: np.ndarray) -> np.ndarray:
        sign, log, error = _log_determinant(a + 0.0, dtype)
        # Just below the largest double, the host cannot hold the error bound.
        return np.ma.masked_where(
            np.isfinite(np.exp(log)) & np.isinf(np.exp(log) * error), sign * np.exp(log)
        )

    def scale(a: np.ndarray) -> np.ndarray:
        _, log, error = _log_determinant(a + 0.0, dtype)
        return np.exp(log) * error

    return Harness(
        fn=fn,
        inputs=rounded(draws(_DETERMINANTS, dtype, shape), dtype),
        reference=reference,
        tolerance=Residual(_DETERMINANT_EPS, scale=scale),
        returns=Spec(working(dtype)),
    )


def slogdet(fn: Function, dtype: str, shape: Shape) -> Harness:
    """`fn(a)` gives the sign of det A and log|det A|; 0 and −∞ if A is singular."""

    def reference(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign, log, error = _log_determinant(a + 0.0, dtype)
        # An allowed rounding error can make such a matrix singular, and its logarithm −∞.
        free = np.isfinite(log) & (_DETERMINANT_EPS * dtypes.eps(working(dtype)) * error >= 1)
        return np.ma.masked_where(np.isnan(log) | free, sign), np.ma.masked_where(free, log)

    def check(args: Any, outputs: Any) -> Measures:
        has_nan = np.isnan(args[0] + 0.0).any((-2, -1))
        yield holds("values-1", has_nan | (outputs[1] < np.inf), "the logarithm is NaN or +∞")

    return Harness(
        fn=fn,
        inputs=rounded(draws(_DETERMINANTS, dtype, shape), dtype),
        reference=reference,
        tolerance=Residual(_DETERMINANT_EPS, scale=lambda a: _log_determinant(a + 0.0, dtype)[2]),
        check=check,
        returns=(result(dtype, *shape[:-2]), real_result(dtype, *shape[:-2])),
    )


def norm(fn: Function, dtype: str, shape: Shape, *, ord: Order = None, **where: Any) -> Harness:
    """`fn(x)` gives `numpy.linalg.norm(x, ord, axis=, keepdims=)`, and overflows only if it must."""
    axis = where.get("axis")
    axes = range(len(shape)) if axis is None else np.atleast_1d(axis)
    terms = np.prod([shape[each] for each in axes])
    spectral = len(axes) == 2 and ord in (2, -2, "nuc")

    def measured(order: Any, x: np.ndarray) -> np.ndarray:
        x = x if spectral else np.abs(x)
        size = magnitude(np.nan_to_num(x, posinf=0, neginf=0).reshape(1, -1)).item() if order != 0 else 1
        return np.linalg.norm(x / size, order, **where) * size

    def scale(x: np.ndarray) -> np.ndarray:
        value = measured(2 if spectral and ord == -2 else ord, x)
        if len(axes) == 1 and ord not in (None, 0, 1, 2, np.inf, -np.inf):
            # The exponent 1 / ord is rounded.
            inherited = excess("pow", dtypes.real_of(working(dtype))) / (3 + terms**0.5)
            return value * (1 + np.abs(np.log(value))) * (1 + inherited)
        return value * (4 if spectral else 1)

    names = ["normal", "whole", "zero", "diagonal", "graded_rows", "zero_column"]
    names += [] if spectral else ["with_nan#3", "with_inf"]
    families = {name: matrices.GENERAL[name] for name in names} | matrices.scaled(matrices.normal)
    return Harness(
        fn=fn,
        inputs=rounded(draws(families, dtype, shape), dtype),
        reference=partial(measured, ord),
        tolerance=Residual(3 + terms**0.5, scale=scale),
        returns=Spec(dtypes.real_of(working(dtype))),
    )


def cond(fn: Function, dtype: str, shape: Shape, *, p: Order = None) -> Harness:
    """`fn(a)` gives ‖A‖ ‖A⁻¹‖ in the norm `p`, with a relative error of about eps · κ₂; ∞ for A = 0."""

    def reference(order: Any, a: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.cond(a / magnitude(a), order)).real

    return Harness(
        fn=fn,
        inputs=rounded(draws({**matrices.INVERTIBLE, "zero": matrices.zero}, dtype, shape), dtype),
        reference=partial(reference, p),
        tolerance=Residual(60 + 2 * max(shape[-2:]), scale=lambda a: reference(p, a) * reference(2, a)),
        returns=Spec(dtypes.real_of(working(dtype))),
    )


def matrix_power(fn: Function, dtype: str, shape: Shape, *, power: int) -> Harness:
    """`fn(a)` gives A to the power, within about |power| · √n · eps · ‖A‖₂^power; integers exactly."""

    def scale(a: np.ndarray) -> np.ndarray:
        s = np.linalg.svdvals(a + 0.0)[..., None]
        top, bottom = s.max(-2, keepdims=True, initial=0.0), s.min(-2, keepdims=True, initial=np.inf)
        return top**power if power >= 0 else bottom**power * top / bottom

    names = "condition_2", "identity", "diagonal", "permutation", "nearly_identity"
    families = {"unitary": matrices.unitary} | {name: matrices.GENERAL[name] for name in names}
    if not dtypes.is_inexact(dtype):
        families["whole"] = matrices.whole
    return Harness(
        fn=fn,
        inputs=rounded(draws(families, dtype, shape), dtype),
        reference=lambda a: np.linalg.matrix_power(a, power),
        tolerance=Residual(max(abs(power), 1) * (2 + shape[-1] ** 0.5), scale=scale),
    )


def symmetric_product(
    fn: Function,
    dtype: str,
    shape: Shape,
    *,
    alpha: float = 1,
    beta: float = 0,
    symmetrize_output: bool = False,
) -> Harness:
    """`fn(a, c)` gives αAAᵀ + βC in its lower triangle, or with `symmetrize_output` in both."""
    batch, m = shape[:-2], shape[-2]
    oracle = oracle_for("symmetric_product", working(dtype), alpha=alpha, beta=beta)
    product, bound = oracle.reference, oracle.tolerance
    assert product is not None and bound is not None

    def reference(a: np.ndarray, c: np.ndarray) -> np.ndarray:
        # With a symmetric C, the masked triangle holds the right values too.
        return np.ma.getdata(product(a, c)) if symmetrize_output else product(a, c)

    names = "normal", "whole", "zero", "identity", "graded_rows", "small", "large", "with_nan#3"
    inputs = draws({name: matrices.GENERAL[name] for name in names}, dtype, shape, (*batch, m, m))
    return Harness(
        fn=fn,
        inputs=rounded(derived(inputs, lambda a, c: (a, c + c.mT)), dtype),
        reference=reference,
        tolerance=bound,
        returns=Spec(dtype),
    )


# 1-norms on both sides of those at which one Padé approximant gives way to the next, or to squaring.
_EXPM_NORMS = {
    "small": (1e-6, 0.014, 0.1, 0.25, 0.42),
    "moderate": (0.5, 0.94, 1.4, 1.87, 2.09, 2.9, 3.9),
    "large": (4.2, 5.3, 7.7, 10.6, 15.5, 21, 31, 42, 62),
}
_EXPM_KINDS: Families = {
    "normal": matrices.normal,
    # The spectral radius of these is near their 1-norm, so that an approximant has nothing to spare.
    "positive": lambda rng, shape, dtype: rng.uniform(0.95, 1, shape),
    "skew": matrices.mapped(lambda a: a - adjoint(a) + np.eye(a.shape[-1]) / 64, matrices.normal),
}


def _with_norm(size: float, family: Family, part: Callable[[np.ndarray], np.ndarray]) -> Family:
    return matrices.mapped(lambda a: part(a) * size / norm_1(part(a))[..., None, None], family)


def exponential(a: np.ndarray) -> np.ndarray:
    """Taylor's series at a norm below 1/2, squared back up."""
    squarings = max(0, int(np.frexp(norm_1(a).max(initial=0.0))[1]) + 1)
    total = identity = np.eye(a.shape[-1])
    for k in range(18, 0, -1):
        total = identity + a / 2**squarings @ total / k
    for _ in range(squarings):
        total = total @ total
    return total


def expm(fn: Function, dtype: str, shape: Shape, *, upper_triangular: bool = False) -> Harness:
    """`fn(a)` gives the exponential of A, with a relative error that grows no faster than ‖A‖₁."""
    part = np.triu if upper_triangular else np.asarray
    families = {
        f"{kind}_{region}_norm#{index + 1}": _with_norm(size, family, part)
        for region, sizes in _EXPM_NORMS.items()
        for index, size in enumerate(sizes)
        for kind, family in _EXPM_KINDS.items()
    }
    families |= {
        name: matrices.mapped(part, matrices.GENERAL[name]) for name in ("zero", "identity", "with_nan")
    }
    families["nilpotent"] = matrices.mapped(lambda a: np.triu(a, 1) / max(shape[-1], 1), matrices.normal)
    # A stiff system after a long time: the answer is zero in every dtype.
    families["decayed"] = matrices.mapped(lambda a: part(-3e4 * a), matrices.well_conditioned_definite)
    # In single precision the powers by which a sound algorithm counts its squarings would overflow.
    if dtype in dtypes.NEEDS_X64:
        families["long_decayed"] = matrices.mapped(lambda a: 1e3 * a, families["decayed"])
    families["mixed"] = matrices.mixed(*(_with_norm(size, matrices.normal, part) for size in (0.1, 1, 3)))

    def judge(a: np.ndarray, x: np.ndarray) -> Measures:
        exact = dtypes.widen(exponential(dtypes.extend(a) if dtype in dtypes.NEEDS_X64 else a))
        # An approximant's terms cancel by up to e^‖A‖. Past a norm of 4, each squaring doubles the error.
        growth = np.minimum(np.exp(norm_1(a)), 8 * np.maximum(norm_1(a), 1))
        error = relative(frobenius(x - exact), frobenius(exact) * growth) / dtypes.eps(working(dtype))

        def worst_element(member: tuple[int, ...]) -> str:
            at = np.abs(x - exact)[member].argmax()
            return f"observed {x[member].flat[at]}, expected {exact[member].flat[at]}"

        yield at_most("values", error, 6 + shape[-1] ** 0.5, worst_element)

    return contract(fn, dtype, shape[:-2], draws(families, dtype, shape), result(dtype, *shape), judge)
