"""Inputs and tolerances for anything that folds values with one operator: reductions, scans, scatters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Comparator, Exact, Harness, Ulp, dtypes, families, inputs
from jax_conformance.suites.lax._families import compared, extremes, planted
from jax_conformance.suites.lax._grids import GRADS, Shape
from jax_conformance.suites.lax._sums import LOOSEST, Sum

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
# The names of the same operators in `jax.lax`.
OPERATORS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"} | {
    op: f"bitwise_{op}" for op in ("and", "or", "xor")
}

# `fold(op, *args)` is the operation on the host, with the operator that `op` names.
Fold = Callable[..., Any]


def identity(op: str, dtype: Any) -> np.ndarray:
    if op in ("max", "min"):
        return np.asarray(extremes(dtype)[op == "min"], dtype)
    return np.asarray(~np.zeros((), dtype) if op == "and" else op == "prod").astype(dtype)


def _rarely(rng: Generator, shape: Shape, terms: int, count: float) -> np.ndarray:
    """True for about `count` of every `terms` elements."""
    return np.asarray(rng.random(shape) < count / max(terms, 1))


def _factors(dtype: str, terms: int, variant: str) -> list[inputs.Family]:
    """Factors whose product stays in range in any order."""

    @inputs.family("iu")
    def odd(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        """Even factors would soon wrap around to zero."""
        return inputs.large(rng, shape, dtype) | 1

    @inputs.family("fc")
    def near_one(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        unit = dtypes.widen(inputs.nonzero(rng, shape, dtype))
        return unit / np.abs(unit) * 2 ** (rng.uniform(-1, 1, shape) * min(1, 8 / max(terms, 1)))

    @inputs.family("fc")
    def sparse(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        """Signs, and about three factors that round."""
        rounding = dtypes.widen(near_one(rng, shape, dtype)) * rng.uniform(0.7, 1.4, shape)
        return np.where(_rarely(rng, shape, terms, 3), rounding, rng.choice([-1, 1], shape))

    def sprinkled(name: str, values: Sequence[float]) -> inputs.Family:
        def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
            base = planted(dtypes.widen(sparse(rng, shape, dtype)), -1, values[0])
            return np.where(_rarely(rng, shape, terms, 0.7), rng.choice(values, shape), base)

        return inputs.Family(name, "f", draw)

    if not dtypes.is_inexact(dtype):
        return [odd, inputs.normal]
    with_zeros = sprinkled("with_zeros", [0.0, -0.0])
    if variant in GRADS:
        return [near_one, with_zeros]
    dense = [near_one] if terms * dtypes.eps(dtype) <= LOOSEST else []
    with_infinities = sprinkled("with_infinities", [np.inf, -np.inf, 0.0])
    return [sparse, *dense, with_zeros, with_infinities, sprinkled("with_nan", [np.nan])]


def _nearly_identity(op: str, terms: int) -> list[inputs.Family]:
    """Dense bits saturate `and` and `or`, and then the answer depends on no one element."""

    @inputs.family("biu")
    def sparse(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return np.where(
            _rarely(rng, shape, terms, 1.5), inputs.normal(rng, shape, dtype), identity(op, dtype)
        )

    @inputs.family("biu")
    def last_differs(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return planted(np.full(shape, identity(op, dtype)), -1, ~identity(op, dtype))

    return [sparse, last_differs]


def fold_families(op: str, dtype: str, terms: int, variant: str) -> list[inputs.Family]:
    if op == "sum":
        return Sum(dtype, terms).families(variant)
    if op == "prod":
        return _factors(dtype, terms, variant)
    if op in ("max", "min"):
        return [*compared(variant), *_nearly_identity(op, terms)]
    return [inputs.normal, inputs.large, *_nearly_identity(op, terms)]


def fold_tolerance(op: str, fold: Fold, dtype: str, terms: int, operands: Sequence[int] = (0,)) -> Comparator:
    if op == "sum":
        return Sum(dtype, terms).tolerance(partial(fold, "sum"), operands)
    if op != "prod" or not dtypes.is_inexact(dtype):
        return Exact(signed_zero=False)

    def scale(*args: np.ndarray) -> Any:
        """|product| times the number of factors other than ±1, each of which rounds it once."""
        rounds = (1.0 * ((a != 1) & (a != -1)) if i in operands else a for i, a in enumerate(args))
        return np.nan_to_num(np.abs(fold("prod", *args)), posinf=0) * fold("sum", *rounds)

    return Ulp(4 if dtypes.kind(dtype) == "c" else 2, scale=scale)


def fold_harness(
    op: str, fn: Callable[..., Any], fold: Fold, shape: Shape, dtype: str, terms: int, variant: str
) -> Harness:
    """For one operand, of which at most `terms` elements meet in any result."""
    return Harness(
        fn=fn,
        inputs=families(shape, dtype, fold_families(op, dtype, terms, variant)),
        reference=partial(fold, op),
        tolerance=fold_tolerance(op, fold, dtype, terms),
    )
