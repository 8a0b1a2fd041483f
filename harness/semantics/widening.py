"""Widens a primitive's bound by the device's figure for it, or by what it inherits from other figures."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.accuracy import Function, Widening
from jax_conformance.harness.model.comparators import Exact, Ulp
from jax_conformance.harness.semantics.composites.inheritance import OF_COMPLEX, OF_REAL, Inheritance
from jax_conformance.harness.semantics.rule import Oracle

# Tables name the power -1 as JAX does.
RECIPROCAL = "reciprocal"
# Those that a table may give a figure for.
FUNCTIONS = (
    *("add", "sub", "mul", "div", "rem", "square", RECIPROCAL, "sqrt", "rsqrt", "cbrt", "fma", "fmuladd"),
    *("exp", "expm1", "exp2", "log", "log1p", "log2", "logistic", "erf", "erfc", "erf_inv"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "bessel_i0e", "bessel_i1e"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *OF_REAL,
)
CORRECTLY_ROUNDED = 0.5
# The usual oracle of a primitive in a dtype.
Usual = Callable[..., Oracle]


@dataclass(frozen=True)
class _Inheriting(Ulp):
    """Its `scale` gives the unit itself. That is infinite where the parts' errors can leave nothing."""

    def unit(self, expected: np.ndarray, dtype: np.dtype, scale: Any) -> Any:
        return scale

    def errors(self, observed: np.ndarray, expected: np.ndarray, dtype: np.dtype, scale: Any) -> np.ndarray:
        return np.where(np.isinf(scale), 0.0, super().errors(observed, expected, dtype, scale))


def _usual_ulps(oracle: Oracle) -> float:
    return oracle.tolerance.ulps if isinstance(oracle.tolerance, Ulp) else CORRECTLY_ROUNDED


def _own_excess(widening: Widening, usual: Usual, name: str, dtype: str) -> float:
    """By how many ULP the function's figure is past its usual bound."""
    function = Function("add" if name == "add_any" else name, dtype)
    if not widening.accuracy.figure(function):
        return 0.0
    ulps = _usual_ulps(usual("integer_pow", dtype, y=-1) if name == RECIPROCAL else usual(name, dtype))
    return widening.ulps(function, ulps) - ulps


def _inheritance(primitive: str, dtype: str) -> Inheritance | None:
    return (OF_COMPLEX if dtypes.kind(dtype) == "c" else OF_REAL).get(primitive)


def _inherited_share(widening: Widening, usual: Usual, inheritance: Inheritance, dtype: str) -> float:
    """The worst relative error of the parts, beyond their usual bounds. Narrow types work in float32."""
    working = "float64" if dtype in dtypes.NEEDS_X64 else "float32"
    ulps = max(_own_excess(widening, usual, part, working) for part in inheritance.parts)
    return ulps * dtypes.eps(working)


def excess_in(widening: Widening, usual: Usual, primitive: str, dtype: str) -> float:
    own = _own_excess(widening, usual, RECIPROCAL if primitive == "integer_pow" else primitive, dtype)
    if own or not (inheritance := _inheritance(primitive, dtype)):
        return own
    return inheritance.gain * _inherited_share(widening, usual, inheritance, dtype) / dtypes.eps(dtype)


def _remainder_unit(ulps: float, dtype: str, x: np.ndarray, y: np.ndarray) -> Any:
    """Of x - trunc(x / y) · y: a ULP of x, and y where the quotient may round to a whole number."""
    quotient = np.abs(x / y)
    to_whole = np.abs(quotient - np.maximum(np.rint(quotient), 1))
    is_near_whole = to_whole <= ulps * dtypes.spacing(quotient, dtype)
    unit = np.where(quotient >= 1, dtypes.spacing(x, dtype), 0) + np.where(is_near_whole, np.abs(y) / ulps, 0)
    # The formula gives NaN or an infinity where the true remainder is finite.
    overflows = np.fmax(quotient, np.abs(x)) * (1 + ulps * dtypes.eps(dtype)) > dtypes.huge(dtype)
    breaks = (np.isinf(y) | overflows) & np.isfinite(x) & (y != 0)
    return np.where(breaks, np.inf, np.nan_to_num(unit, posinf=0) + dtypes.tiny(dtype))


def widened(
    widening: Widening, usual: Usual, oracle: Oracle, primitive: str, dtype: str, params: Mapping[str, Any]
) -> Ulp | None:
    """The wider bound, if there is one."""
    bound, reference = oracle.tolerance, oracle.reference
    if not reference or not isinstance(bound, Ulp | Exact):
        return None
    in_ulps = bound if isinstance(bound, Ulp) else Ulp(CORRECTLY_ROUNDED, bound.signed_zero)
    if primitive == "integer_pow":
        extra = _own_excess(widening, usual, RECIPROCAL, dtype) if params["y"] < 0 else 0.0
        return replace(in_ulps, ulps=in_ulps.ulps + extra) if extra else None
    at_highest = getattr(params.get("accuracy"), "name", "") == "HIGHEST"
    function = Function("add" if primitive == "add_any" else primitive, dtype, at_highest)
    if widening.accuracy.figure(function):
        if primitive == "rem":
            ulps = widening.ulps(function, 0)
            scale = partial(_remainder_unit, ulps, dtype)
            return _Inheriting(ulps, signed_zero=False, scale=scale) if ulps else None
        ulps = widening.ulps(function, in_ulps.ulps)
        return replace(in_ulps, ulps=ulps) if ulps > in_ulps.ulps else None
    inheritance = _inheritance(primitive, dtype)
    if not inheritance or not (share := _inherited_share(widening, usual, inheritance, dtype)):
        return None

    def unit(*operands: np.ndarray) -> Any:
        value = np.ma.getdata(reference(*operands))
        own = in_ulps.unit(value, np.dtype(dtype), in_ulps.scales(reference, operands))
        inherited = inheritance.error(share, value, *operands)
        # At a pole or an edge of the domain, the value is not computed that way.
        is_regular = np.isfinite(value) & ~np.isnan(inherited)
        for x in operands:
            is_regular = is_regular & np.isfinite(x) & (x != 0)
        return own + np.where(is_regular, inherited, 0) / in_ulps.ulps

    return _Inheriting(in_ulps.ulps, in_ulps.signed_zero, unit)
