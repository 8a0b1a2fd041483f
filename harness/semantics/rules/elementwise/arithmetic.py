"""Sums and products of every kind, and the other functions of several real arguments."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Accumulated, Comparator, Within
from jax_conformance.harness.semantics.rule import Rule, Rules
from jax_conformance.harness.semantics.rules.elementwise import complex_plane
from jax_conformance.harness.semantics.rules.elementwise.bounds import (
    approximate,
    correctly_rounded,
    extended,
    for_kinds,
    free,
    in_range,
    ulp_bound,
)
from jax_conformance.harness.semantics.rules.elementwise.conversions import converted
from jax_conformance.harness.semantics.rules.elementwise.elementary import DIVISION_ULPS, pi
from jax_conformance.harness.semantics.rules.elementwise.integers import arithmetic
from jax_conformance.harness.semantics.unspecified import overflow_bound


def _product_dtype(operand_dtypes: Sequence[str], out_dtype: Any) -> str:
    return operand_dtypes[0] if out_dtype is None else np.dtype(out_dtype).name


def _mul(*operands: np.ndarray, operand_dtypes: Sequence[str], out_dtype: Any = None) -> Any:
    dtype, unsure = _product_dtype(operand_dtypes, out_dtype), False
    x, y = operands
    if out_dtype is not None:
        factors = [converted(each, old, dtype) for each, old in zip(operands, operand_dtypes, strict=True)]
        x, y = (dtypes.widen(np.ma.getdata(each)) for each in factors)
        unsure = np.ma.getmask(factors[0]) | np.ma.getmask(factors[1])
        if dtypes.is_inexact(dtype):
            # Nothing says whether an operand that `out_dtype` cannot hold is rounded first.
            unsure = unsure | (abs(x - operands[0]) > 0) | (abs(y - operands[1]) > 0)
    if dtypes.kind(dtype) == "c":
        return free(complex_plane.product(extended(x, dtype) * y, dtype, x, y), unsure)
    return free(in_range(np.multiply(x, y), dtype), unsure)


def _mul_bound(operand_dtypes: Sequence[str], out_dtype: Any = None) -> Comparator:
    dtype = _product_dtype(operand_dtypes, out_dtype)
    if dtypes.kind(dtype) == "c":
        return ulp_bound(dtype, complex_plane.PRODUCT_ULPS)
    return overflow_bound(np.multiply)([dtype])


def _pow(x: np.ndarray, y: np.ndarray) -> Any:
    """For a broadcast exponent of 0.5 NumPy takes the square root, which differs at -0 and -inf."""
    if (is_root := y == 0.5).any():
        x = np.where(is_root & ((x == 0) | np.isinf(x)), np.abs(x), x)
    return np.power(x, y)


def _exponent_is_rounded(dtype: str, x: np.ndarray, y: np.ndarray) -> Any:
    """JAX converts an integer exponent to the dtype of the base, and a backend need not."""
    return False if dtypes.is_inexact(y.dtype) else dtypes.widen(dtypes.cast(y, dtype)) != y


def _nextafter(x: np.ndarray, y: np.ndarray, *, operand_dtypes: Sequence[str]) -> np.ndarray:
    x, y = dtypes.cast(x, operand_dtypes[0]), dtypes.cast(y, operand_dtypes[0])
    return dtypes.widen(np.where(x == y, y, np.nextafter(x, y)))


def _fma(*operands: np.ndarray, operand_dtypes: Sequence[str]) -> Any:
    """ab + c in wider precision, or in rational arithmetic where that could round either way."""
    dtype, info = operand_dtypes[0], dtypes.finfo(operand_dtypes[0])
    a, b, c = np.broadcast_arrays(*(extended(x, dtype) for x in operands))
    values = np.array(a * b + c)
    doubt = 2 * np.finfo(values.dtype).eps * (np.abs(a * b) + np.abs(values))
    if dtypes.bits(dtype) < 32:
        # The host reaches the narrow types through float32.
        doubt += 2 * dtypes.eps("float32") * np.abs(values)
    in_doubt = np.isfinite(values) & (
        dtypes.cast(values - doubt, dtype) != dtypes.cast(values + doubt, dtype)
    )
    for index in map(tuple, np.argwhere(in_doubt)):
        x, y, z = (Fraction(*operand[index].as_integer_ratio()) for operand in (a, b, c))
        if exact := x * y + z:
            # The denominator is a power of two.
            exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
            place = max(exponent, info.minexp) - info.nmant
            values[index] = np.ldexp(values.dtype.type(round(exact / Fraction(2) ** place)), place)
    return in_range(values, dtype)


def _product_overflows(dtype: str, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Any:
    return np.isfinite(a * b) & (np.abs(a * b) > dtypes.huge(dtype))


def _horner(x: np.ndarray, *coefficients: np.ndarray) -> Any:
    value, _ = np.broadcast_arrays(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        value = value * x + coefficient
    return value


def _horner_bound(operand_dtypes: Sequence[str]) -> Comparator:
    """Horner's rule rounds twice a term; a complex product costs more."""
    dtype = operand_dtypes[0]
    roundings = (len(operand_dtypes) - 1) * (3 if dtypes.kind(dtype) == "c" else 2)
    if (share := roundings * dtypes.eps(dtype)) < 0.5:
        return Accumulated(roundings)
    # Accumulated refuses so loose a bound, but a user's program may have no better one.
    return Within(lambda *operands: share * _horner(*map(np.abs, operands)) + dtypes.tiny(dtype))


_ADD = {"b": Rule(np.logical_or), "iu": arithmetic(np.add), "fc": correctly_rounded(np.add)}

RULES: Rules = {
    "add": _ADD,
    "add_any": _ADD,
    "sub": {"iu": arithmetic(np.subtract), "fc": correctly_rounded(np.subtract)},
    "mul": Rule(_mul, _mul_bound),
    "polynomial": {"iu": arithmetic(_horner), "fc": Rule(_horner, _horner_bound)},
    **for_kinds(
        "f",
        {
            "div": approximate(np.divide, DIVISION_ULPS),
            "rem": Rule(np.fmod),
            "pow": approximate(_pow, ulps=5, open_at=_exponent_is_rounded),
            "atan2": approximate(np.arctan2, ulps=4),
            "atan2pi": approximate(lambda y, x: np.arctan2(y, x) / pi(x), ulps=5),
            "nextafter": Rule(_nextafter),
            "fma": Rule(_fma),
            # Fused or not: half a ULP of the product, and half a ULP of the sum.
            "fmuladd": approximate(
                lambda a, b, c: a * b + c,
                ulps=1.01,
                half_ulps=1.01,
                scale=lambda a, b, c: a * b,
                open_at=_product_overflows,
            ),
        },
    ),
}
