"""Functions of complex arguments. The error is normwise: in ULP of the result's larger part."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.model.comparators import Exact, Ulp
from jax_conformance.harness.semantics.rule import Rule, Rules
from jax_conformance.harness.semantics.rules.elementwise.bounds import (
    Function,
    approximate,
    extended,
    for_kinds,
    free,
    ulp_bound,
)
from jax_conformance.harness.semantics.rules.elementwise.elementary import ln2

# √5 roundings of the modulus, which is up to √2 of the larger part.
PRODUCT_ULPS = 4
# Two or three real functions, and the products and sums that join them.
COMPOSED_ULPS = 8


def join(real: np.ndarray, imaginary: np.ndarray) -> np.ndarray:
    """Unlike x + 1j * y, keeps infinities and the signs of zeros."""
    shape = np.broadcast_shapes(np.shape(real), np.shape(imaginary))
    z = np.empty(shape, np.result_type(real, imaginary, np.complex128))
    z.real, z.imag = real, imaginary
    return z


def _any_infinite(operands: Sequence[np.ndarray]) -> Any:
    """Neither JAX nor StableHLO adopts C99's rules for complex infinities."""
    return reduce(np.logical_or, map(np.isinf, operands))


def product(values: np.ndarray, dtype: str, *factors: np.ndarray) -> Any:
    """Once the modulus overflows, so may a term of a part that does not."""
    return free(values, _any_infinite(factors) | (np.abs(values) > dtypes.huge(dtype)))


def _on_finite(
    function: Function, ulps: float = COMPOSED_ULPS, *, open_at: Function | None = None, **rest: Any
) -> Rule:
    def is_open(dtype: str, *operands: np.ndarray) -> Any:
        return _any_infinite(operands) | (open_at(dtype, *operands) if open_at else False)

    return approximate(function, ulps, open_at=is_open, **rest)


def _square_overflows(dtype: str, z: np.ndarray) -> Any:
    return np.abs(z) > np.sqrt(dtypes.huge(dtype))


def _integer_pow(z: np.ndarray, *, y: int, operand_dtypes: Sequence[str]) -> Any:
    dtype = operand_dtypes[0]
    z = extended(z, dtype)
    if y == -1:
        return free(np.reciprocal(z), np.isinf(z))
    # A negative power is the reciprocal of a product, which may have left the range.
    modulus = np.abs(z) ** abs(y)
    return free(z**y, (modulus > dtypes.huge(dtype)) | (y < 0) & (modulus < dtypes.tiny(dtype)))


def _integer_pow_bound(y: int, operand_dtypes: Sequence[str]) -> Ulp:
    ulps = PRODUCT_ULPS * max(abs(y) - 1, 0) + (COMPOSED_ULPS if y < 0 else 0)
    return ulp_bound(operand_dtypes[0], ulps)


def _log1p(z: np.ndarray) -> np.ndarray:
    """NumPy rounds 1 + z first, which loses a small z."""
    x, y = z.real, z.imag
    real = np.where(np.abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, np.log(1 + z).real)
    return join(real, np.arctan2(y, 1 + x))


def _logistic(z: np.ndarray) -> np.ndarray:
    return np.where(z.real < 0, np.exp(z) / (1 + np.exp(z)), 1 / (1 + np.exp(-z)))


def _power_scale(x: Any, y: np.ndarray) -> np.ndarray:
    """exp(y log x) magnifies the rounding of its argument."""
    return np.abs(x**y) * (1 + np.abs(y * np.log(x)))


def _power_is_open(dtype: str, x: np.ndarray, y: np.ndarray) -> Any:
    """Libraries disagree on 0^y unless y is positive, and on NaN^0 and 1^NaN."""
    positive = (y.real > 0) & (y.imag == 0)
    return ((x == 0) & ~positive) | (np.isnan(x) != np.isnan(y))


def _far_right(y: np.ndarray, x: np.ndarray) -> Any:
    """StableHLO gives atan2 no formula. With x far right of y, every one agrees with atan(y / x)."""
    return x.real >= 2 * np.maximum(np.abs(y), np.abs(x.imag))


def _atan2(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(_far_right(y, x), np.arctan(y / x), -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)))


def _atan2_is_open(dtype: str, y: np.ndarray, x: np.ndarray) -> Any:
    """The usual formula squares x."""
    underflows = np.abs(x) ** 2 < dtypes.tiny(dtype) / dtypes.eps(dtype)
    return ~_far_right(y, x) | underflows | _square_overflows(dtype, 2 * x)


_PLAIN = ("sqrt", "exp", "expm1", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSES = ("asin", "acos", "atan", "asinh", "acosh", "atanh")

RULES: Rules = {
    "complex": Rule(join),
    "conj": {"c": Rule(np.conj), "f": Rule(lambda x: x + 0j, Exact(signed_zero=False))},
    **for_kinds(
        "c",
        {
            "real": Rule(lambda z: z.real),
            "imag": Rule(lambda z: z.imag),
            "neg": Rule(np.negative),
            "abs": _on_finite(np.abs, ulps=4),
            "sign": _on_finite(lambda z: np.where(z == 0, 0, (z / 2) / np.abs(z / 2))),
            "square": _on_finite(np.square, PRODUCT_ULPS, open_at=_square_overflows),
            "one_minus_square": _on_finite(lambda z: (1 - z) * (1 + z), open_at=_square_overflows),
            "integer_pow": Rule(_integer_pow, _integer_pow_bound),
            "rsqrt": _on_finite(lambda z: 1 / np.sqrt(z)),
            "exp2": _on_finite(lambda z: np.exp(z * ln2(z)), scale=partial(_power_scale, 2.0)),
            "log1p": _on_finite(_log1p),
            "log2": _on_finite(lambda z: np.log(z) / ln2(z)),
            # In the documented formula 1 + exp(-z) cancels beside a pole, and overflows far to the left.
            "logistic": _on_finite(
                _logistic,
                scale=lambda z: np.abs(_logistic(z)) * (1 + np.abs(_logistic(-z))),
                open_at=lambda dtype, z: -z.real > np.log(dtypes.huge(dtype)) - 1,
            ),
            **{name: _on_finite(getattr(np, name)) for name in (*_PLAIN, *_INVERSES)},
            "div": _on_finite(np.divide),
            "pow": _on_finite(np.power, scale=_power_scale, open_at=_power_is_open),
            "atan2": _on_finite(_atan2, scale=lambda y, x: 1.0, open_at=_atan2_is_open),
        },
    ),
}
