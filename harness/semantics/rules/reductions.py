"""Reductions along axes, their arg-extremes, and their running forms."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator, Within
from jax_conformance.harness.model.inputs import Shape
from jax_conformance.harness.model.measures import Measure, holds
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.harness.semantics.rule import Rule, Rules
from jax_conformance.harness.semantics.rules.combiners import reduction_rule
from jax_conformance.harness.semantics.rules.elements import left_open, native
from jax_conformance.harness.semantics.rules.folds import UFUNCS, fold_rule, reduce_axes
from jax_conformance.harness.semantics.rules.sums import magnitude


def arg_extreme(find: Any, x: np.ndarray, *, axes: Shape, index_dtype: Any) -> np.ndarray:
    """A NaN wins, and otherwise the first of the extreme values. JAX does not say which of several NaNs."""
    (axis,), x = axes, native(x)
    return left_open(np.asarray(find(x, axis)).astype(index_dtype), np.isnan(x).sum(axis) > 1)


def names_a_nan(args: Sequence[np.ndarray], places: np.ndarray, *, axes: Shape) -> Iterator[Measure]:
    is_nan = np.moveaxis(np.isnan(native(args[0])), axes[0], -1)
    found = (is_nan & (np.arange(is_nan.shape[-1]) == np.asarray(places)[..., None])).any(axis=-1)
    yield holds("nan", found == is_nan.any(axis=-1), "not the place of a NaN")


def accumulate(ufunc: np.ufunc, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    if reverse:
        return np.flip(accumulate(ufunc, np.flip(x, axis), axis, False), axis)
    values = native(x)
    return np.asarray(ufunc.accumulate(values, axis, dtype=values.dtype)).astype(x.dtype, copy=False)


def _running(op: str, x: np.ndarray, *, axis: int, reverse: bool, **_: Any) -> np.ndarray:
    return accumulate(UFUNCS[op], x, axis, reverse)


def cumlogsumexp(x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
    return accumulate(np.logaddexp, x, axis, reverse)


def _steps_and_error(x: np.ndarray, dtype: str, axis: int, reverse: bool) -> tuple[np.ndarray, np.ndarray]:
    """A step, max + log1p(exp(-|difference|)), is off by 2 eps and a rounding; none is magnified."""
    size = magnitude(cumlogsumexp(x, axis=axis, reverse=reverse))
    error = dtypes.eps(dtype) * (2 + size + excess("exp", dtype) + excess("log1p", dtype))
    return accumulate(np.add, np.where(np.isfinite(x), 1.0, 0.0), axis, reverse), error


def _cumlogsumexp_bound(*, operand_dtypes: Sequence[str], axis: int, reverse: bool) -> Comparator:
    return Within(lambda x: np.multiply(*_steps_and_error(x, operand_dtypes[0], axis, reverse)))


def _cumlogsumexp_noise(x: np.ndarray, *, operand_dtypes: Sequence[str], axis: int, reverse: bool) -> Any:
    steps, error = _steps_and_error(x, operand_dtypes[0], axis, reverse)
    return np.where(steps > 1, (1 / 2 + np.sqrt(steps) / 4) * error, 0.0)


RULES: Rules = {
    **{f"reduce_{op}": fold_rule(op, reduce_axes) for op in UFUNCS},
    "reduce": reduction_rule(lambda x, fill, *, dimensions, **_: (x, tuple(dimensions))),
    "argmax": Rule(partial(arg_extreme, np.argmax), contract=names_a_nan),
    "argmin": Rule(partial(arg_extreme, np.argmin), contract=names_a_nan),
    **{f"cum{op}": fold_rule(op, _running) for op in ("sum", "prod", "max", "min")},
    "cumlogsumexp": {"f": Rule(cumlogsumexp, _cumlogsumexp_bound, noise=_cumlogsumexp_noise)},
}
