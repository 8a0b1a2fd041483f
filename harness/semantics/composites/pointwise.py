"""Judges an elementwise function and its derivatives, each element by its own size and conditioning."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Ulp
from jax_conformance.harness.model.deviations import SLIGHT
from jax_conformance.harness.model.measures import ACCURACY, Measure, at_most
from jax_conformance.harness.model.records import Partial, Pointwise
from jax_conformance.harness.semantics.registry import excess_of_program

# A formula may square a function's value, and subtract that from something of its size.
FORMULA_GAIN = 4
# A factor of the result may have been flushed. In smallest normal values, the least that counts as a ULP.
LEAST_UNIT = 256
# A function has saturated where doubling its argument changes it by less than this share.
SATURATED = 2.0**-10
NEAR_ZERO = 2.0**-12


def closed_forms(value: Callable[..., Any], slopes: Callable[..., Any]) -> Callable[..., Any]:
    """A `Pointwise.exact`. `slopes` gives (f', f'') for one argument, or else each partial that is not 0."""

    def exact(args: Sequence[np.ndarray], order: int) -> Mapping[Partial, Any]:
        found = slopes(*args) if order else {}
        return {
            (): value(*args),
            **(found if isinstance(found, dict) else {(0,): found[0], (0, 0): found[1]}),
        }

    return exact


def _size(values: Any) -> np.ndarray:
    return np.where(np.isfinite(values), np.abs(values), 0)


@dataclass(frozen=True)
class _OfSize(Ulp):
    """The size may be past the dtype's range, where a value just short of overflow is ill conditioned."""

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        return super().unit(expected, dtype, scale) * np.maximum(scale / dtypes.huge(dtype), 1)


class PointwiseJudge:
    """For one call. The arguments all have the result's shape."""

    def __init__(self, pointwise: Pointwise, args: Sequence[np.ndarray], dtype: str, order: int) -> None:
        self.pointwise, self.args, self.dtype = pointwise, args, dtype
        self.wide = list(map(dtypes.widen, args))
        self.exact = self._evaluate(self.wide, order)
        self.ulps = pointwise.ulps + FORMULA_GAIN * excess_of_program() / dtypes.eps(dtype)

    def _evaluate(self, args: Sequence[np.ndarray], order: int) -> Mapping[Partial, Any]:
        extends = self.dtype in dtypes.NEEDS_X64
        sharp = [dtypes.extend(arg) if extends and dtypes.is_inexact(arg.dtype) else arg for arg in args]
        return self.pointwise.exact(sharp, order)

    def _right(self, partial: Partial) -> np.ndarray:
        right, shape = np.ma.filled(self.exact.get(partial, 0.0), np.nan), self.wide[0].shape
        return right if right.shape == shape else np.broadcast_to(right, shape)

    def _is_open(self, partial: Partial) -> Any:
        """A derivative is demanded where it, and all that it is made from, is in range."""
        huge, sizes = dtypes.huge(self.dtype), list(map(np.abs, self.wide))
        is_subnormal = np.any([(size > 0) & (size < dtypes.tiny(self.dtype)) for size in sizes], axis=0)
        if not partial:
            return is_subnormal | np.ma.getmaskarray(self.exact[()])
        limits = [(size, huge) for size in (*sizes, np.abs(self._right(())))]
        # Past this it is the reciprocal of something whose digits a backend may have flushed.
        steepest = huge if self.dtype == "float16" else dtypes.eps(self.dtype) / dtypes.tiny(self.dtype)
        limits.append((np.abs(self._right(partial)), steepest))
        if len(partial) == 2:
            # The chain rule squares first derivatives, whose own formulas square the arguments.
            limits += [(np.abs(self._right((position,))), huge**0.5) for position in partial]
            limits += [(size, huge**0.25) for size in sizes]
        return is_subnormal | ~np.all([size <= limit for size, limit in limits], axis=0)

    def _length(self, position: int) -> np.ndarray:
        return np.asarray(np.maximum(np.abs(self.wide[position]), 1))

    def _own_size(self, partial: Partial) -> np.ndarray:
        size = _size(self._right(partial))
        if self.dtype != "float16":
            size = np.maximum(size, LEAST_UNIT * dtypes.tiny(self.dtype) / dtypes.eps(self.dtype))
        # Near zero a function of one argument is its series, whose terms need not cancel.
        is_series = len(self.wide) == 1 and np.abs(self.wide[0]) < NEAR_ZERO
        return np.where(is_series, size, np.maximum(size, self._product_terms(partial)))

    def _product_terms(self, partial: Partial) -> Any:
        """The product rule adds up terms of this size, which cancel where the curvature is slight."""
        if len(partial) < 2:
            return 0
        return np.maximum(*(_size(self._right((a,))) / self._length(b) for a, b in (partial, partial[::-1])))

    def _conditioning(self, partial: Partial, chosen: np.ndarray) -> np.ndarray:
        """Σ |x ∂/∂x| of the partial, by moving each argument a ULP or two towards zero."""
        args, right = [arg[chosen] for arg in self.wide], self._right(partial)[chosen]
        step, total = 2 * dtypes.eps(self.dtype), np.zeros(right.shape, np.longdouble)
        for position in self.pointwise.wrt if self.pointwise.rounded is None else self.pointwise.rounded:
            moved = [arg * (1 - step) if i == position else arg for i, arg in enumerate(args)]
            there = np.ma.filled(self._evaluate(moved, len(partial)).get(partial, 0.0), np.nan)
            total += _size(there - right) / step
        return total

    def _larger_term(self, partial: Partial) -> np.ndarray:
        """What a careless formula subtracts: 1 for a value, and a saturated value for a derivative."""
        if not partial:
            return np.ones(())
        value, change = _size(self._right(())), _size(self._right(partial))
        for position in partial:
            change = change * self._length(position)
        saturated = np.where(change <= SATURATED * value, np.minimum(value, 1), 0)
        return np.maximum(saturated, self._product_terms(partial))

    def measures(self, check: str, partial: Partial, got: np.ndarray, factor: Any = 1) -> Iterator[Measure]:
        """`got` should be the partial times `factor`, or that product's real part if it is real itself."""
        right, observed = self._right(partial), dtypes.widen(got)
        expected = np.where(np.isfinite(right), right * factor, right)
        expected = expected if observed.dtype.kind == "c" else expected.real
        is_open, comparator = self._is_open(partial), _OfSize(self.ulps, signed_zero=False)
        dtype = np.dtype((dtypes.complex_of if observed.dtype.kind == "c" else dtypes.real_of)(self.dtype))

        def errors(size: np.ndarray) -> np.ndarray:
            return np.where(is_open, 0, comparator.errors(observed, expected, dtype, size))

        size = self._own_size(partial).astype(np.longdouble)
        error = errors(size)
        if (error <= self.ulps).all():
            yield replace(
                at_most(check, error, self.ulps), errors=error, size=0 if is_open.all() else error.size
            )
            yield Measure(ACCURACY + check, 0.0, self.ulps, size=0)
            return
        # The conditioning costs several more evaluations, and matters only here.
        if (doubtful := (error > self.ulps) & np.isfinite(error)).any():
            size[doubtful] += self._conditioning(partial, doubtful)
            error = errors(size)
        is_slight = error * dtypes.eps(dtype) <= SLIGHT
        is_absorbed = errors(np.maximum(size, self._larger_term(partial))) <= self.ulps
        is_inaccurate = (error > self.ulps) & (is_slight | is_absorbed)
        for name, free in ((check, is_open | is_inaccurate), (ACCURACY + check, ~is_inaccurate)):
            if free.all():
                yield Measure(name, 0.0, self.ulps, size=0)
                continue
            measure = comparator.measure(name, observed, np.ma.array(expected, mask=free), dtype, scale=size)
            yield measure if measure.ok else measure.with_args(self.args)


def value_check(pointwise: Pointwise, dtype: str) -> Callable[..., Iterator[Measure]]:
    """A harness's `check`, for the function's values."""
    return lambda args, output: PointwiseJudge(pointwise, args, dtype, 0).measures("values", (), output)
