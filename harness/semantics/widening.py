"""Widens a primitive's bound by the device's figure for it, or by what it inherits from other figures."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.accuracy import Function, Widening
from jax_conformance.harness.model.comparators import Exact, Ulp
from jax_conformance.harness.semantics.inheritance import OF_COMPLEX, OF_REAL, Inheritance
from jax_conformance.harness.semantics.rule import Oracle

# Tables name the power -1 as JAX does.
RECIPROCAL = "reciprocal"
# Those that a table may give a figure for.
FUNCTIONS = (
    *("add", "sub", "mul", "div", "square", RECIPROCAL, "sqrt", "rsqrt", "cbrt", "fma", "fmuladd"),
    *("exp", "expm1", "exp2", "log", "log1p", "log2", "logistic", "erf", "erfc", "erf_inv"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "bessel_i0e", "bessel_i1e"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *OF_REAL,
)
CORRECTLY_ROUNDED = 0.5
# The usual oracle of a primitive in a dtype.
Usual = Callable[..., Oracle]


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
    return max(_own_excess(widening, usual, part, working) for part in inheritance.parts) * dtypes.eps(
        working
    )


def excess_in(widening: Widening, usual: Usual, primitive: str, dtype: str) -> float:
    own = _own_excess(widening, usual, RECIPROCAL if primitive == "integer_pow" else primitive, dtype)
    if own or not (inheritance := _inheritance(primitive, dtype)):
        return own
    return inheritance.gain * _inherited_share(widening, usual, inheritance, dtype) / dtypes.eps(dtype)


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
        ulps = widening.ulps(function, in_ulps.ulps)
        return replace(in_ulps, ulps=ulps) if ulps > in_ulps.ulps else None
    inheritance = _inheritance(primitive, dtype)
    if not inheritance or not (share := _inherited_share(widening, usual, inheritance, dtype)):
        return None

    def scale(*operands: np.ndarray) -> Any:
        value = np.ma.getdata(reference(*operands))
        size = np.fmax(np.abs(value), np.abs(in_ulps.scale(*operands)) if in_ulps.scale else 0)
        error = np.nan_to_num(inheritance.error(share, value, *operands), posinf=0)
        # The last place of a size is at least half an eps of it.
        return size + 2 * error / (in_ulps.ulps * dtypes.eps(dtype))

    return replace(in_ulps, scale=scale)
