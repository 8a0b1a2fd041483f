"""Elementary functions of one real argument. Each keeps its argument's precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Ulp
from jax_conformance.harness.semantics.rule import Rule
from jax_conformance.harness.semantics.rules.elementwise.bounds import (
    approximate,
    correctly_rounded,
    extended,
    for_kinds,
    free,
    in_range,
    ulp_bound,
)

DIVISION_ULPS = 2.5


def pi(like: np.ndarray) -> Any:
    return np.arccos(like.real.dtype.type(-1))


def ln2(like: np.ndarray) -> Any:
    return np.log(like.real.dtype.type(2))


def sinpi(x: np.ndarray) -> np.ndarray:
    """The argument is reduced exactly. As in IEEE 754, a zero has the sign of x."""
    turn = np.fmod(x, 2)
    whole = np.rint(turn)
    value = np.sin(pi(x) * (turn - whole)) * np.where(whole % 2 == 0, 1, -1)
    return np.where(value == 0, np.copysign(0, x), value)


def cospi(x: np.ndarray) -> np.ndarray:
    turn = np.fmod(np.abs(x), 2)
    return np.sin(pi(x) * (0.5 - np.minimum(turn, 2 - turn)))


def _round(x: np.ndarray, *, rounding_method: Any) -> np.ndarray:
    if rounding_method.name == "TO_NEAREST_EVEN":
        return np.rint(x)
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _integer_pow(x: np.ndarray, *, y: int, operand_dtypes: Sequence[str]) -> Any:
    dtype = operand_dtypes[0]
    x = extended(x, dtype)
    # NumPy is several times slower on a negative base.
    size = np.abs(x) ** y
    values = in_range(np.copysign(size, x) if y % 2 else size, dtype)
    if y >= -1:
        return values
    # Where x^-y is subnormal, a backend may have flushed it before taking the reciprocal.
    power = in_range(abs(x) ** -y, dtype)
    return free(values, np.ma.filled((x != 0) & (power < dtypes.tiny(dtype)), True))


def _integer_pow_bound(y: int, operand_dtypes: Sequence[str]) -> Ulp:
    """Documented as repeated multiplication: in any order, |y| - 1 roundings; then perhaps a division."""
    ulps = max(abs(y) - 1, 0) + (DIVISION_ULPS if y < 0 else 0.0)
    return ulp_bound(operand_dtypes[0], ulps, half_ulps=ulps)


RULES = for_kinds(
    "f",
    {
        "abs": Rule(np.abs),
        "neg": Rule(np.negative),
        "sign": Rule(lambda x: np.copysign(np.sign(x), x)),
        "floor": Rule(np.floor),
        "ceil": Rule(np.ceil),
        "round": Rule(_round),
        "is_finite": Rule(np.isfinite),
        "square": correctly_rounded(np.square),
        "one_minus_square": approximate(lambda x: (1 - x) * (1 + x), ulps=3, half_ulps=3, signed_zero=False),
        "integer_pow": Rule(_integer_pow, _integer_pow_bound),
        "sqrt": approximate(np.sqrt, DIVISION_ULPS),
        "rsqrt": approximate(lambda x: 1 / np.sqrt(x), ulps=4),
        "cbrt": approximate(np.cbrt, ulps=4),
        "exp": approximate(np.exp, ulps=4),
        "expm1": approximate(np.expm1, ulps=4),
        "exp2": approximate(np.exp2, ulps=4),
        "exp2m1": approximate(lambda x: np.where(x < 1, np.expm1(x * ln2(x)), np.exp2(x) - 1), ulps=4),
        "log": approximate(np.log, ulps=4),
        "log1p": approximate(np.log1p, ulps=4),
        "log2": approximate(np.log2, ulps=4),
        "log2p1": approximate(lambda x: np.log1p(x) / ln2(x), ulps=4),
        # Documented as an exponential, a sum and a quotient, each of them rounded.
        "logistic": approximate(special.expit, ulps=6, half_ulps=3),
        "sin": approximate(np.sin, ulps=4),
        "cos": approximate(np.cos, ulps=4),
        "tan": approximate(np.tan, ulps=5),
        "sinpi": approximate(sinpi, ulps=4),
        "cospi": approximate(cospi, ulps=4),
        "tanpi": approximate(lambda x: sinpi(x) / cospi(x), ulps=5),
        "asin": approximate(np.arcsin, ulps=4),
        "acos": approximate(np.arccos, ulps=4),
        "atan": approximate(np.arctan, ulps=4),
        "asinpi": approximate(lambda x: np.arcsin(x) / pi(x), ulps=4),
        "acospi": approximate(lambda x: np.arccos(x) / pi(x), ulps=4),
        "atanpi": approximate(lambda x: np.arctan(x) / pi(x), ulps=4),
        "sinh": approximate(np.sinh, ulps=4),
        "cosh": approximate(np.cosh, ulps=4),
        "tanh": approximate(np.tanh, ulps=4),
        "asinh": approximate(np.arcsinh, ulps=4),
        "acosh": approximate(np.arccosh, ulps=5),
        "atanh": approximate(np.arctanh, ulps=4),
    },
)
