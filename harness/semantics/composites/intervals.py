"""Interval arithmetic that encloses every value that a formula may legally take on a device.

Each operation may be rounded or kept in excess precision, which covers fused multiply-add, and may flush a
subnormal result. A NaN bound leaves the element free.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Comparator
from jax_conformance.harness.semantics.registry import excess, oracle_for


def ulps_of(primitive: str, dtype: str) -> float:
    """The bound of the primitive's rule; 0 if it is correctly rounded."""
    bound = oracle_for(primitive, dtype).tolerance
    assert isinstance(bound, Comparator)
    return bound.tolerance


@dataclass(frozen=True)
class Interval:
    low: np.ndarray
    high: np.ndarray
    dtype: str

    # An array on the left of an operator then defers to this class.
    __array_ufunc__ = None

    @classmethod
    def exactly(cls, values: Any, dtype: str) -> "Interval":
        wide = np.asarray(values, np.float64)
        return cls(wide, wide, dtype)

    def to(self, dtype: str) -> "Interval":
        return Interval(self.low, self.high, dtype)._rounded(self.low, self.high)

    def within(self, ulps: float) -> "Interval":
        """For extra steps of a formula, which a type narrower than float32 takes in float32."""
        return self._rounded(self.low, self.high, ulps if dtypes.bits(self.dtype) >= 32 else min(ulps, 1))

    def _rounded(self, low: np.ndarray, high: np.ndarray, ulps: float = 0) -> "Interval":
        # The host rounds as float64 does, so there its own result is one ULP off.
        ulps = ulps + 1 if self.dtype == "float64" else ulps
        if ulps:
            low = low - ulps * dtypes.spacing(low, self.dtype)
            high = high + ulps * dtypes.spacing(high, self.dtype)
        return self._stored(low, high)

    def _stored(self, low: np.ndarray, high: np.ndarray) -> "Interval":
        low = np.minimum(low, dtypes.widen(dtypes.cast(low, self.dtype)))
        high = np.maximum(high, dtypes.widen(dtypes.cast(high, self.dtype)))
        if self.dtype == "float64":
            # A device's float64 may overflow before the host's does.
            huge = dtypes.huge(self.dtype)
            low, high = np.where(low < -huge, -np.inf, low), np.where(high > huge, np.inf, high)
        tiny = dtypes.tiny(self.dtype)
        low, high = (
            np.where((low > 0) & (low < tiny), 0.0, low),
            np.where((high < 0) & (high > -tiny), -0.0, high),
        )
        return Interval(low, high, self.dtype)

    def _operand(self, other: Any) -> "Interval":
        """Python numbers are constants that the program rounds; arrays are exact."""
        if isinstance(other, Interval):
            return other
        exact = Interval.exactly(other, self.dtype)
        return exact.to(self.dtype) if type(other) is float else exact

    def _corners(self, primitive: str, operation: Callable[..., Any], other: Any) -> "Interval":
        """For an operation that is monotone in each operand while the other is held."""
        other = self._operand(other)
        ends = (other.low,) if other.low is other.high else (other.low, other.high)
        corners = [operation(a, b) for a in (self.low, self.high) for b in ends]
        low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
        return self._rounded(low, high, ulps_of(primitive, self.dtype))

    def _increasing(self, primitive: str, function: Callable[..., Any]) -> "Interval":
        return self._rounded(function(self.low), function(self.high), ulps_of(primitive, self.dtype))

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.low[index], self.high[index], self.dtype)

    def __neg__(self) -> "Interval":
        return Interval(-self.high, -self.low, self.dtype)

    def __abs__(self) -> "Interval":
        nearest = np.maximum(np.maximum(self.low, -self.high), 0)
        return Interval(nearest, np.maximum(-self.low, self.high), self.dtype)

    def __add__(self, other: Any) -> "Interval":
        other = self._operand(other)
        return self._rounded(self.low + other.low, self.high + other.high, excess("add", self.dtype))

    def __sub__(self, other: Any) -> "Interval":
        return self + -self._operand(other)

    def __rsub__(self, other: Any) -> "Interval":
        return -self + other

    def __mul__(self, other: Any) -> "Interval":
        if isinstance(other, int | float) and other in (0.5, 2, 4):
            # The host's product is exact.
            return self._stored(self.low * other, self.high * other)
        return self._corners("mul", np.multiply, other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Interval":
        other = self._operand(other)
        pole = (other.low < 0) & (other.high >= 0)
        return self._corners("div", np.divide, other).free_where(pole)

    def __rtruediv__(self, other: Any) -> "Interval":
        return self._operand(other) / self

    def __pow__(self, other: Any) -> "Interval":
        power = self.at_least(0)._corners("pow", np.power, other)
        if not (inherited := excess("pow", self.dtype)):
            return power
        # Where it goes by way of a logarithm, its error grows with that of the result.
        eps = dtypes.eps(self.dtype)

        def log_error(end: np.ndarray) -> Any:
            return inherited * eps * (1 + np.abs(np.nan_to_num(np.log(end), neginf=0)))

        return self._stored(
            power.low * np.exp(-log_error(power.low)), power.high * np.exp(log_error(power.high))
        )

    def __lt__(self, other: Any) -> "Interval":
        """Truth as 0 or 1: `low` where it surely holds, and `high` where it may."""
        other = self._operand(other)
        surely_true, surely_false = self.high < other.low, self.low >= other.high
        return Interval(np.where(surely_true, 1.0, 0.0), np.where(surely_false, 0.0, 1.0), self.dtype)

    def choose(self, if_true: Any, if_false: Any) -> "Interval":
        """For a truth. Where it is undecided, the result encloses both."""
        a, b = self._operand(if_true), self._operand(if_false)
        cases, either = [self.low == 1, self.high == 0], a.hull(b)
        low, high = (
            np.select(cases, [a.low, b.low], either.low),
            np.select(cases, [a.high, b.high], either.high),
        )
        return Interval(low, high, self.dtype)

    def hull(self, other: "Interval") -> "Interval":
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high), self.dtype)

    def free_where(self, condition: np.ndarray) -> "Interval":
        return Interval(
            np.where(condition, np.nan, self.low), np.where(condition, np.nan, self.high), self.dtype
        )

    def at_least(self, other: Any) -> "Interval":
        other = self._operand(other)
        return Interval(np.maximum(self.low, other.low), np.maximum(self.high, other.high), self.dtype)

    def at_most(self, other: Any) -> "Interval":
        return -(-self).at_least(-self._operand(other))

    def floor(self) -> "Interval":
        return Interval(np.floor(self.low), np.floor(self.high), self.dtype)

    def square(self) -> "Interval":
        return abs(self)._increasing("square", np.square)

    def sqrt(self) -> "Interval":
        return self.at_least(0)._increasing("sqrt", np.sqrt)

    def exp(self) -> "Interval":
        return self._increasing("exp", np.exp).at_least(0)

    def log(self) -> "Interval":
        return self.at_least(0)._increasing("log", np.log)

    def log1p(self) -> "Interval":
        return self.at_least(-1)._increasing("log1p", np.log1p)

    def tan(self) -> "Interval":
        return self._increasing("tan", np.tan).free_where(abs(self).high >= np.pi / 2)

    def erf(self) -> "Interval":
        return self._increasing("erf", special.erf)

    def erfinv(self) -> "Interval":
        """The usual algorithms start from 1 - x², whose rounding acts as a change of x by a quarter eps."""
        shift = min(dtypes.eps(self.dtype), dtypes.eps("float32")) / (2 if self.dtype == "float64" else 4)
        low, high = self.low - shift * np.abs(self.low), self.high + shift * np.abs(self.high)
        return Interval(np.maximum(low, -1), np.minimum(high, 1), self.dtype)._increasing(
            "erf_inv", special.erfinv
        )

    def total(self) -> "Interval":
        """The sum over the last axis, in any order, of terms that are not negative."""
        slack = self.low.shape[-1] * dtypes.eps(self.dtype) / 2
        return self._rounded(self.low.sum(-1) * (1 - slack), self.high.sum(-1) * (1 + slack))
