"""Rules for anything that folds values with one operator: reductions, scans, windows, scatters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Exact, Ulp
from jax_conformance.harness.semantics.rule import Rule
from jax_conformance.harness.semantics.rules.elements import extremes, native
from jax_conformance.harness.semantics.rules.sums import (
    Sum,
    is_whole,
    magnitude,
    precision_of,
    unless_out_of_range,
)
from jax_conformance.harness.semantics.unspecified import unless_it_overflows

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def identity(op: str, dtype: Any) -> np.ndarray:
    if op in ("max", "min"):
        lowest, highest = extremes(dtype)
        return np.asarray(lowest if op == "max" else highest, dtype)
    if op == "and":
        return np.asarray(-1).astype(dtype)
    return np.asarray(1 if op == "prod" else 0).astype(dtype)


def reduce_axes(op: str, x: np.ndarray, *, axes: Sequence[int], **_: Any) -> np.ndarray:
    values, start = native(x), native(identity(op, x.dtype))
    result = UFUNCS[op].reduce(values, axis=tuple(axes), dtype=values.dtype, initial=start)
    return np.asarray(result).astype(x.dtype, copy=False)


@dataclass(frozen=True)
class _ProductUlp(Ulp):
    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        errors = super().errors(observed, expected, dtype, scale)
        return unless_out_of_range(errors, observed, expected, dtype, scale)


@dataclass(frozen=True)
class Fold:
    """The errors of one operator in one dtype. `apply(op, *args)` is the operation, with any operator."""

    op: str
    apply: Callable[..., Any]
    dtype: str
    # The positions of the arguments that are no indices.
    operands: Sequence[int] = (0,)

    def bound(self) -> Comparator:
        if self.op == "sum":
            return Sum(self.dtype, operands=self.operands).bound(partial(self.apply, "sum"))
        if self.op == "prod" and dtypes.is_inexact(self.dtype):
            return _ProductUlp(4 if dtypes.kind(self.dtype) == "c" else 2, scale=self._product_scale)
        if self.op == "prod":
            return unless_it_overflows(lambda *args: self._of("prod", magnitude, args), self.dtype)
        return Exact(signed_zero=False)

    def noise(self, *args: np.ndarray) -> Any:
        if self.op == "sum":
            return Sum(self.dtype, operands=self.operands).noise(partial(self.apply, "sum"), *args)
        if self.op != "prod" or not dtypes.is_inexact(self.dtype):
            return 0.0
        size = magnitude(self.apply("prod", *args))
        is_exact = all(is_whole(args[i]) for i in self.operands) and size <= 2 ** precision_of(self.dtype)
        roundings = np.maximum(self._rounding_factors(args) - 1, 0)
        rounding = np.where(is_exact, 0.0, dtypes.eps(self.dtype) / 2 * np.sqrt(roundings) * size)
        # Only some orders overflow on the way to such a result.
        highest = self._largest_partial_product(magnitude, args)
        return np.where(
            (highest > dtypes.huge(self.dtype)) & (size < dtypes.huge(self.dtype)), np.inf, rounding
        )

    def _of(self, op: str, each: Callable[[np.ndarray], Any], args: Sequence[np.ndarray]) -> Any:
        """The fold by `op` of `each(operand)`."""
        return self.apply(op, *(np.asarray(each(a)) if i in self.operands else a for i, a in enumerate(args)))

    def _largest_partial_product(self, size: Callable[[np.ndarray], Any], args: Sequence[np.ndarray]) -> Any:
        """In the worst order, which takes every factor above 1 first."""
        return self._of("prod", lambda a: np.maximum(size(a), 1), args)

    def _rounding_factors(self, args: Sequence[np.ndarray]) -> Any:
        return self._of("sum", lambda a: np.where((a != 1) & (a != -1), 1.0, 0.0), args)

    def _product_scale(self, *args: np.ndarray) -> Any:
        """|product| times the number of factors other than ±1, each of which rounds it once."""

        def moduli(a: np.ndarray) -> np.ndarray:
            return np.where(np.isfinite(a) & (a != 0), np.abs(a), 1.0)

        count = self._rounding_factors(args)
        highest = self._largest_partial_product(moduli, args)
        lowest = self._of("prod", lambda a: np.minimum(moduli(a), 1), args)
        scale = np.nan_to_num(np.abs(self.apply("prod", *args)), posinf=0) * count
        in_range = (np.maximum(highest, scale) < dtypes.huge(self.dtype)) & (lowest > dtypes.tiny(self.dtype))
        return np.where(in_range | (count <= 1), scale, np.inf)


def fold_rule(op: str, apply: Callable[..., Any], operands: Sequence[int] = (0,)) -> Rule:
    """`apply(op, *operands, **params)` must take every param."""

    def fold(operand_dtypes: Sequence[str], **params: Any) -> Fold:
        return Fold(op, partial(apply, **params), operand_dtypes[0], operands)

    def noise(*args: np.ndarray, **params: Any) -> Any:
        return fold(**params).noise(*args)

    return Rule(
        lambda *args, **params: apply(op, *args, **params),
        lambda **params: fold(**params).bound(),
        noise=noise if op in ("sum", "prod") else None,
    )
