"""Comparators: each divides the distance from the right value by the unit of its error model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jax_conformance.harness.model import dtypes, formats
from jax_conformance.harness.model.errors import HarnessError
from jax_conformance.harness.model.measures import Compared, Measure, at_most


@dataclass(frozen=True)
class Comparator(ABC):
    @property
    @abstractmethod
    def tolerance(self) -> float:
        """The largest error that passes."""

    @abstractmethod
    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        """The error of each element. Both arrays are widened; `dtype` is what the device computed in."""

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        """The distance that counts as an error of 1."""
        return dtypes.spacing(expected, dtype)

    def scales(self, reference: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Magnitudes that `errors` needs from the arguments: one array, one for each output, or None."""
        scale = getattr(self, "scale", None)
        return scale(*args) if scale else None

    def measure(
        self,
        check: str,
        observed: ArrayLike,
        expected: ArrayLike,
        dtype: DTypeLike,
        *,
        scale: Any = None,
        alternatives: Sequence[ArrayLike] = (),
    ) -> Measure:
        """Judges one array. Masked elements of `expected` are free, and so is matching an alternative.

        Integers and booleans are always compared exactly.
        """
        got, resolved = dtypes.widen(observed), np.dtype(dtype)
        judge = self if dtypes.is_inexact(resolved) else Exact()

        def filled(right: ArrayLike) -> np.ndarray:
            wide = dtypes.widen(np.ma.filled(right, 0))
            return wide if wide.shape == got.shape else np.broadcast_to(wide, got.shape)

        def errors_from(right: ArrayLike) -> np.ndarray:
            errors = judge.errors(got, filled(right), resolved, scale)
            return np.where(np.ma.getmask(right), 0.0, errors) if np.ma.is_masked(right) else errors

        def again(other: Comparator) -> Measure:
            return other.measure(check, got, expected, resolved, scale=scale, alternatives=alternatives)

        with np.errstate(all="ignore"):
            errors = reduce(np.fmin, map(errors_from, (expected, *alternatives)))
            measure = at_most(
                check, errors, judge.tolerance, lambda i: f"observed {got[i]}, expected {filled(expected)[i]}"
            )
        if got.size and not measure.size:
            raise HarnessError(f"{type(self).__name__} gave no error for any of {got.size} elements")
        if np.ma.is_masked(expected) and not np.ma.count(expected):
            measure = replace(measure, size=0)
        if not measure.ok and np.shape(errors) == got.shape:
            measure = replace(measure, compared=Compared(got, filled(expected), resolved))
        return replace(measure, rejudge=again, errors=measure.errors if not measure.ok else errors)


def _real_distance(observed: np.ndarray, expected: np.ndarray, dtype: np.dtype) -> np.ndarray:
    distance = np.abs(observed - expected)
    # Any backend may flush a subnormal result.
    if np.count_nonzero(is_zero := observed == 0):
        distance = np.where(is_zero, np.maximum(distance - dtypes.tiny(dtype), 0), distance)
    if np.isfinite(distance).all():
        return distance
    # Infinity stands one step past the largest value, so that an honest overflow is a small error.
    largest = dtypes.huge(dtype)
    short_of_overflow = largest - np.sign(observed) * expected + dtypes.spacing(largest, dtype)
    distance = np.where(np.isinf(observed), np.maximum(short_of_overflow, 0), distance)
    same = (observed == expected) | (np.isnan(observed) & np.isnan(expected))
    return np.where(same, 0.0, np.where(np.isnan(distance), np.inf, distance))


def _in_units(observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, unit: Any) -> np.ndarray:
    """|observed - expected| / unit. A wrong NaN or infinity is an infinite error, whatever the unit."""
    distance = _real_distance(observed.real, expected.real, dtype)
    if dtype.kind == "c":
        distance = np.hypot(distance, _real_distance(observed.imag, expected.imag, dtype))
        # Which part of a complex non-finite is NaN depends on the formula, and nothing specifies it.
        overflows = ~np.isfinite(formats.held(dtypes.cast(expected, dtype)))
        distance = np.where(overflows & ~np.isfinite(observed), 0.0, distance)
    return np.where(distance == 0, 0.0, np.where(np.isinf(distance), np.inf, distance / unit))


def _wrong_zero(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (observed == 0) & (expected == 0) & (np.signbit(observed) != np.signbit(expected))


def _finite_size(values: Any) -> np.ndarray:
    return np.where(np.isfinite(values), np.abs(values), 0.0)


@dataclass(frozen=True)
class Exact(Comparator):
    """Equal to the reference rounded to the output's dtype. All NaNs are one value.

    The error of a float is in ULPs, and that of an integer is infinite.
    """

    signed_zero: bool = True

    @property
    def tolerance(self) -> float:
        return 0.0

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        if not dtypes.is_inexact(dtype):
            return np.where(observed != expected, np.inf, 0.0)
        if dtype.kind == "c":
            part = np.dtype(dtypes.real_of(dtype))
            return np.maximum(
                self.errors(observed.real, expected.real, part, scale),
                self.errors(observed.imag, expected.imag, part, scale),
            )
        right = dtypes.widen(dtypes.cast(expected, dtype))
        flushed = (observed == 0) & (np.abs(expected) < dtypes.tiny(dtype))
        wrong = ~((observed == right) | flushed | (np.isnan(observed) & np.isnan(right)))
        if formats.is_paired(dtype):
            wrong &= observed != formats.held(right)
        elif self.signed_zero:
            wrong |= _wrong_zero(observed, right)
        if not wrong.any():
            return np.zeros(wrong.shape)
        return np.where(wrong, np.maximum(Ulp(0).errors(observed, right, dtype, None), 1), 0.0)


@dataclass(frozen=True)
class Ulp(Comparator):
    """Within `ulps` units in the last place of the unrounded reference; 0.5 is correct rounding.

    The place is that of the larger part of a complex value, or of `scale(*args)` where that is larger.
    """

    ulps: float
    signed_zero: bool = True
    scale: Callable[..., Any] | None = None

    @property
    def tolerance(self) -> float:
        return self.ulps

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        size = np.maximum(np.abs(expected.real), np.abs(expected.imag)) if dtype.kind == "c" else expected
        return dtypes.spacing(size if scale is None else np.fmax(np.abs(size), np.abs(scale)), dtype)

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        errors = _in_units(observed, expected, dtype, self.unit(expected, dtype, scale))
        if self.signed_zero and dtype.kind != "c" and not formats.is_paired(dtype):
            return np.where(_wrong_zero(observed, expected), np.inf, errors)
        return errors


@dataclass(frozen=True)
class Accumulated(Comparator):
    """Within terms · eps · Σ|terms|, which any order of summation meets.

    Σ|terms| is `scale(*args)`, by default the reference on the arguments' absolute values.
    """

    terms: float
    scale: Callable[..., Any] | None = None

    @property
    def tolerance(self) -> float:
        return max(self.terms, 1)

    def scales(self, reference: Callable[..., Any], args: Sequence[Any]) -> Any:
        if self.scale:
            return self.scale(*args)
        return reference(*(np.abs(arg) if dtypes.is_inexact(arg.dtype) else arg for arg in args))

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        if self.terms * dtypes.eps(dtype) >= 0.5:
            raise HarnessError(f"{self.terms} terms in {dtype} allow any answer; sum whole numbers, exactly")
        return _in_units(observed, expected, dtype, self.unit(expected, dtype, scale))

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        return dtypes.eps(dtype) * _finite_size(expected if scale is None else scale) + dtypes.tiny(dtype)


@dataclass(frozen=True)
class Residual(Comparator):
    """Normwise: max|observed - expected| / (eps · size) is at most `threshold`.

    The size is `scale(*args)`, by default max|expected| over `axes` (all of them if None).
    """

    threshold: float
    axes: tuple[int, ...] | None = None
    scale: Callable[..., Any] | None = None

    @property
    def tolerance(self) -> float:
        return self.threshold

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        if self.threshold * dtypes.eps(dtype) >= 0.5:
            raise HarnessError(f"a residual of {self.threshold} eps in {dtype} allows any answer")
        return _in_units(observed, expected, dtype, self.unit(expected, dtype, scale))

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        if scale is None:
            scale = _finite_size(expected).max(axis=self.axes, keepdims=True, initial=0.0)
        return dtypes.eps(dtype) * np.maximum(_finite_size(scale), dtypes.tiny(dtype))


@dataclass(frozen=True)
class _Allowance(Comparator):
    """Its unit is the whole of what is allowed."""

    @property
    def tolerance(self) -> float:
        return 1.0

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        return _in_units(observed, expected, dtype, self.unit(expected, dtype, scale))


@dataclass(frozen=True)
class Close(_Allowance):
    """|observed - expected| / (atol + rtol · |expected|) is at most 1."""

    atol: float = 0.0
    rtol: float = 0.0

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        return self.atol + self.rtol * _finite_size(expected)


@dataclass(frozen=True)
class Within(_Allowance):
    """|observed - expected| is at most `scale(*args)`, element by element."""

    scale: Callable[..., Any]

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        return scale
