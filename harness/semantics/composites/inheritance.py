"""What a function with no published accuracy inherits from the functions that compilers build it on.

Each `error(share, value, *operands)` is the furthest that the value can move, if each of those functions is
off by that share of its own result.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

# An exponent that may be this far off can take any value out of range.
MOST_EXPONENT_ERROR = 20


def _in_proportion(share: float, value: np.ndarray, *operands: np.ndarray) -> Any:
    return 2 * share * np.abs(value)


@dataclass(frozen=True)
class Inheritance:
    parts: tuple[str, ...]
    error: Callable[..., Any] = _in_proportion
    # On ordinary arguments, the error in shares of the value. For bounds that see no arguments.
    gain: float = 2


def _lanczos_terms(x: np.ndarray) -> Any:
    """The sizes of the logarithms in lgamma: (x - 1/2) log(x + 13/2), that of a sum, and the reflection's."""
    size = np.abs(x)
    to_pole = np.where(x < 0.5, np.abs(x - np.rint(x)), 1)
    return (size + 1) * np.log(size + 8) + 6 + np.abs(np.log(to_pole))


def _through_exp(share: float, factor: Any, terms: Any) -> Any:
    """Of `factor`, which is the exponential of a sum of terms of that total size."""
    exponent = share * (1 + terms)
    return np.where(exponent < MOST_EXPONENT_ERROR, np.abs(factor) * np.expm1(exponent), np.inf)


def _lgamma(share: float, value: np.ndarray, x: np.ndarray) -> Any:
    return share * _lanczos_terms(x)


def _pow(share: float, value: np.ndarray, x: np.ndarray, y: np.ndarray) -> Any:
    terms = np.abs(y * np.log(x if x.dtype.kind == "c" else np.abs(x)))
    # Far past the range, an error of the exponent changes nothing.
    return _through_exp(share, value, np.minimum(terms, 1000))


def _gamma_terms(a: np.ndarray, x: np.ndarray) -> Any:
    return np.abs(a * np.log(x)) + _lanczos_terms(a)


def _igamma(share: float, lower: np.ndarray, a: np.ndarray, x: np.ndarray) -> Any:
    """A series gives the lower tail, and a continued fraction the upper one."""
    return _through_exp(share, np.where((x <= 1) | (x <= a), lower, 1 - lower), _gamma_terms(a, x))


def _igammac(share: float, upper: np.ndarray, a: np.ndarray, x: np.ndarray) -> Any:
    return _through_exp(share, np.where((x < 1) | (x < a), 1 - upper, upper), _gamma_terms(a, x))


def _igamma_grad_a(share: float, value: np.ndarray, a: np.ndarray, x: np.ndarray) -> Any:
    """The tail is multiplied by log x - ψ(a), which cancels by up to √a."""
    cancellation = (2 + np.sqrt(a)) * (np.abs(np.log(x)) + np.log(a + 8))
    return _through_exp(share, value, _gamma_terms(a, x) + cancellation)


def _betainc(share: float, value: np.ndarray, a: np.ndarray, b: np.ndarray, x: np.ndarray) -> Any:
    terms = np.abs(a * np.log(x)) + np.abs(b * np.log1p(-x)) + sum(map(_lanczos_terms, (a, b, a + b)))
    return _through_exp(share, np.where(x < (a + 1) / (a + b + 2), value, 1 - value), terms)


def _zeta(share: float, value: np.ndarray, s: np.ndarray, q: np.ndarray) -> Any:
    return _through_exp(share, value, np.abs(s) * (np.abs(np.log(np.abs(q))) + 1))


def _digamma(share: float, value: np.ndarray, x: np.ndarray) -> Any:
    return share * (np.abs(value) + np.log(np.abs(x) + 8))


def _polygamma(share: float, value: np.ndarray, m: np.ndarray, x: np.ndarray) -> Any:
    by_zeta = _zeta(share, value, m + 1, x) + _through_exp(share, value, _lanczos_terms(m + 1))
    return np.where(m == 0, _digamma(share, value, x), by_zeta)


_LOGARITHMS, _EXPONENTIALS = ("log", "log1p"), ("exp", "expm1")
_BOTH = ("exp", *_LOGARITHMS)

OF_REAL: Mapping[str, Inheritance] = {
    "exp2m1": Inheritance(("exp2", "expm1")),
    "log2p1": Inheritance(("log2", "log1p")),
    **{f"{name}pi": Inheritance((name,)) for name in ("tan", "asin", "acos", "atan", "atan2")},
    **dict.fromkeys(("sinpi", "cospi"), Inheritance(("sin", "cos"))),
    "pow": Inheritance(("exp2", "log2"), _pow, gain=4),
    "lgamma": Inheritance(_LOGARITHMS, _lgamma, gain=4),
    "digamma": Inheritance(_LOGARITHMS, _digamma, gain=4),
    "polygamma": Inheritance(_BOTH, _polygamma, gain=32),
    "zeta": Inheritance(_BOTH, _zeta, gain=16),
    "igamma": Inheritance(_BOTH, _igamma, gain=32),
    "igammac": Inheritance(_BOTH, _igammac, gain=32),
    "igamma_grad_a": Inheritance(_BOTH, _igamma_grad_a, gain=32),
    "random_gamma_grad": Inheritance(_BOTH, _igamma_grad_a, gain=32),
    "random_gamma": Inheritance((*_BOTH, "erf_inv"), gain=1),
    "random_poisson": Inheritance(_LOGARITHMS, gain=1),
    "regularized_incomplete_beta": Inheritance(_BOTH, _betainc, gain=64),
}
# The parts are the real functions.
OF_COMPLEX: Mapping[str, Inheritance] = {
    **{name: Inheritance((name,)) for name in ("add", "add_any", "sub", "mul", "square", "div")},
    **dict.fromkeys(("exp", "expm1", "exp2", "logistic"), Inheritance(_EXPONENTIALS)),
    **dict.fromkeys(("sin", "cos", "tan", "sinh", "cosh", "tanh"), Inheritance(_EXPONENTIALS)),
    **dict.fromkeys(("log", "log1p", "log2", "atan2"), Inheritance(_LOGARITHMS)),
    **dict.fromkeys(("asin", "acos", "atan", "asinh", "acosh", "atanh"), Inheritance(_LOGARITHMS)),
    "pow": Inheritance(_BOTH, _pow, gain=4),
}
