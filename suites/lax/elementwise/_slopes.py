"""First and second derivatives in closed forms that do not cancel. Each keeps its argument's precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from jax_conformance.harness.model.records import Partial
from jax_conformance.harness.semantics.rules.elementwise.elementary import cospi, ln2, pi, sinpi

Slopes = Callable[..., Any]
Pair = tuple[Any, Any]


def _scaled(factor: Callable[[np.ndarray], Any], slopes: Slopes) -> Slopes:
    return lambda x: tuple(factor(x) * slope for slope in slopes(x))


def _unless(is_kink: Any, *slopes: Any) -> tuple[Any, ...]:
    return tuple(np.where(is_kink, np.nan, slope) for slope in slopes)


def power(x: np.ndarray, y: Any) -> Pair:
    """A zero coefficient leaves nothing of the power beside it, even at x = 0."""
    return np.where(y == 0, 0, y * x ** (y - 1)), np.where(y * (y - 1) == 0, 0, y * (y - 1) * x ** (y - 2))


def _root(value: np.ndarray, x: np.ndarray, y: Any) -> Pair:
    return y * value / x, y * (y - 1) * value / x / x


def _exp2(x: np.ndarray) -> Pair:
    slope = ln2(x) * (np.exp(x * ln2(x)) if x.dtype.kind == "c" else np.exp2(x))
    return slope, ln2(x) * slope


def _log(x: np.ndarray) -> Pair:
    return 1 / x, -1 / x / x


def _tanh(x: np.ndarray) -> Pair:
    right = np.where(x.real < 0, -x, x)
    # Far out, cosh overflows even a long double.
    slope = np.where(right.real > 50, 4 * np.exp(-2 * right), 1 / np.cosh(x) ** 2)
    return slope, -2 * np.tanh(x) * slope


def _logistic(x: np.ndarray) -> Pair:
    first, second = _tanh(x / 2)
    return first / 4, second / 8


def _tan(x: np.ndarray) -> Pair:
    slope = _tanh(1j * x)[0] if x.dtype.kind == "c" else 1 / np.cos(x) ** 2
    return slope, 2 * np.tan(x) * slope


def _asin(x: np.ndarray) -> Pair:
    slope = 1 / (np.sqrt(1 - x) * np.sqrt(1 + x))
    return slope, x * slope**3


def _one_plus_square(x: np.ndarray) -> np.ndarray:
    return np.asarray((x - 1j) * (x + 1j) if x.dtype.kind == "c" else 1 + x * x)


def _atan(x: np.ndarray) -> Pair:
    slope = 1 / _one_plus_square(x)
    return slope, -2 * x * slope * slope


def _asinh(x: np.ndarray) -> Pair:
    slope = _asin(1j * x)[0] if x.dtype.kind == "c" else 1 / np.sqrt(1 + x * x)
    return slope, -x * slope**3


def _acosh(x: np.ndarray) -> Pair:
    slope = 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))
    return slope, -x * slope**3


def _atanh(x: np.ndarray) -> Pair:
    slope = 1 / ((1 - x) * (1 + x))
    return slope, 2 * x * slope * slope


def _erf(x: np.ndarray) -> Pair:
    slope = 2 / np.sqrt(pi(x)) * np.exp(-x * x)
    return slope, -2 * x * slope


def _erf_inv(y: np.ndarray) -> Pair:
    x = special.erfinv(np.clip(y, -1, 1).astype(float)).astype(y.dtype)
    slope = 1 / _erf(x)[0]
    return slope, 2 * x * slope * slope


UNARY: dict[str, Slopes] = {
    "abs": lambda x: _unless(x == 0, np.sign(x), 0),
    "neg": lambda x: (-1.0, 0.0),
    "sign": lambda x: _unless(x == 0, 0, 0),
    **dict.fromkeys(("floor", "ceil"), lambda x: _unless(x == np.floor(x), 0, 0)),
    "round": lambda x: _unless(x - np.floor(x) == 0.5, 0, 0),
    "square": lambda x: (2 * x, 2.0),
    "one_minus_square": lambda x: (-2 * x, -2.0),
    "reciprocal": lambda x: _root(1 / x, x, -1),
    "sqrt": lambda x: _root(np.sqrt(x), x, 0.5),
    "rsqrt": lambda x: _root(1 / np.sqrt(x), x, -0.5),
    "cbrt": lambda x: _root(np.cbrt(x), x, x.dtype.type(1) / 3),
    **dict.fromkeys(("exp", "expm1"), lambda x: (np.exp(x), np.exp(x))),
    **dict.fromkeys(("exp2", "exp2m1"), _exp2),
    "log": _log,
    "log1p": lambda x: _log(1 + x),
    "log2": _scaled(lambda x: 1 / ln2(x), _log),
    "log2p1": _scaled(lambda x: 1 / ln2(x), lambda x: _log(1 + x)),
    "logistic": _logistic,
    "sin": lambda x: (np.cos(x), -np.sin(x)),
    "cos": lambda x: (-np.sin(x), -np.cos(x)),
    "tan": _tan,
    "sinpi": lambda x: (pi(x) * cospi(x), -(pi(x) ** 2) * sinpi(x)),
    "cospi": lambda x: (-pi(x) * sinpi(x), -(pi(x) ** 2) * cospi(x)),
    "tanpi": lambda x: (pi(x) / cospi(x) ** 2, 2 * pi(x) ** 2 * sinpi(x) / cospi(x) ** 3),
    "asin": _asin,
    "acos": _scaled(lambda x: -1, _asin),
    "atan": _atan,
    "asinpi": _scaled(lambda x: 1 / pi(x), _asin),
    "acospi": _scaled(lambda x: -1 / pi(x), _asin),
    "atanpi": _scaled(lambda x: 1 / pi(x), _atan),
    "sinh": lambda x: (np.cosh(x), np.sinh(x)),
    "cosh": lambda x: (np.sinh(x), np.cosh(x)),
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
    "erf": _erf,
    "erfc": _scaled(lambda x: -1, _erf),
    "erf_inv": _erf_inv,
}


def _pow(x: np.ndarray, y: np.ndarray) -> dict[Partial, Any]:
    """Where x is not positive, a whole exponent leaves a derivative in x, and only in x."""
    has_neighbours = x != 0 if x.dtype.kind == "c" else (x > 0) | (y == np.floor(y))
    first, second = _unless(~has_neighbours, *power(x, y))
    log = np.log(x)
    return {
        (0,): first,
        (0, 0): second,
        (1,): log * x**y,
        (1, 1): log * log * x**y,
        (0, 1): x ** (y - 1) * (1 + y * log),
    }


def _atan2(y: np.ndarray, x: np.ndarray) -> dict[Partial, Any]:
    square = np.where((y == 0) & (x.real < 0), np.nan, x * x + y * y)
    curvature = 2 * x * y / square / square
    mixed = (y - x) * (y + x) / square / square
    return {(0,): x / square, (1,): -y / square, (0, 0): -curvature, (1, 1): curvature, (0, 1): mixed}


def _rem(x: np.ndarray, y: np.ndarray) -> dict[Partial, Any]:
    remainder = np.fmod(x, y)
    first, second = _unless((remainder == 0) & (x != 0), 1, -np.rint((x - remainder) / y))
    return {(0,): first, (1,): second}


def _choice(*is_chosen: np.ndarray) -> dict[Partial, Any]:
    """At a tie none is chosen."""
    slopes = _unless(~np.any(is_chosen, axis=0), *is_chosen)
    return {(position,): slope for position, slope in enumerate(slopes)}


SEVERAL: dict[str, Slopes] = {
    "add": lambda x, y: {(0,): 1.0, (1,): 1.0},
    "sub": lambda x, y: {(0,): 1.0, (1,): -1.0},
    "mul": lambda x, y: {(0,): y, (1,): x, (0, 1): 1.0},
    "div": lambda x, y: {(0,): 1 / y, (1,): -x / y / y, (0, 1): -1 / y / y, (1, 1): 2 * x / y / y / y},
    "rem": _rem,
    "pow": _pow,
    "atan2": _atan2,
    "atan2pi": lambda y, x: {partial: slope / pi(x) for partial, slope in _atan2(y, x).items()},
    "max": lambda x, y: _choice(x > y, y > x),
    "min": lambda x, y: _choice(x < y, y < x),
    "clamp": lambda low, x, high: _choice(
        (x < low) & (low < high), (low < x) & (x < high), (low < high) & (high < x)
    ),
    **dict.fromkeys(("fma", "fmuladd"), lambda a, b, c: {(0,): b, (1,): a, (2,): 1.0, (0, 1): 1.0}),
}


def _modulus(x: np.ndarray, y: np.ndarray) -> dict[Partial, Any]:
    r = np.hypot(x, y)
    return {(0,): x / r, (1,): y / r, (0, 0): y * y / r**3, (1, 1): x * x / r**3, (0, 1): -x * y / r**3}


def _phase(x: np.ndarray, y: np.ndarray) -> dict[Partial, Any]:
    turn = 1j * (x + 1j * y) / np.hypot(x, y) ** 3
    return {(0,): -y * turn, (1,): x * turn}


# Of complex functions that are not holomorphic, in the real and the imaginary part.
OF_PARTS: dict[str, Slopes] = {"abs": _modulus, "sign": _phase}
