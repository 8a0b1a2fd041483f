"""Inputs for anything that folds values with one operator: reductions, scans, scatters."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, dtypes, families, inputs, oracle_for
from jax_conformance.harness.semantics.rule import Combiner, Oracle
from jax_conformance.harness.semantics.rules.folds import UFUNCS, identity
from jax_conformance.harness.semantics.rules.sums import Sum
from jax_conformance.suites.lax._families import compared, planted
from jax_conformance.suites.lax._grids import GRADS, Shape
from jax_conformance.suites.lax._judging import judged_by, reference_of
from jax_conformance.suites.lax._sums import LOOSEST, sum_families

# The names of the operators in `jax.lax`.
OPERATORS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"} | {
    op: f"bitwise_{op}" for op in ("and", "or", "xor")
}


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
        return sum_families(Sum(dtype), terms, variant)
    if op == "prod":
        return _factors(dtype, terms, variant)
    if op in ("max", "min"):
        return [*compared(variant), *_nearly_identity(op, terms)]
    return [inputs.normal, inputs.large, *_nearly_identity(op, terms)]


def combiner_of(*ops: str) -> Combiner:
    """Stands for a jaxpr that combines each pair of operands with an operator of its own."""

    def apply(*args: np.ndarray) -> list[np.ndarray]:
        return [UFUNCS[op](args[i], args[len(ops) + i]) for i, op in enumerate(ops)]

    return Combiner(apply, tuple(OPERATORS[op].removeprefix("bitwise_") for op in ops))


def from_identities(primitive: str, ops: Sequence[str], dtype: str, **params: Any) -> Oracle:
    """The oracle of `reduce` or `reduce_window`, with the initial values filled in."""
    oracle = oracle_for(primitive, *[dtype] * 2 * len(ops), jaxpr=combiner_of(*ops), **params)
    reference, starts = reference_of(oracle), [dtypes.widen(identity(op, dtype)) for op in ops]
    return replace(oracle, reference=lambda *args: reference(*args, *starts))


def fold_harness(
    op: str, fn: Callable[..., Any], oracle: Oracle, shape: Shape, dtype: str, terms: int, variant: str
) -> Harness:
    """For one operand, of which at most `terms` elements meet in any result."""
    return judged_by(oracle, fn, families(shape, dtype, fold_families(op, dtype, terms, variant)))
