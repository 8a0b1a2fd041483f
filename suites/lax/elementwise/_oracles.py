"""Right values that NumPy and SciPy lack, or give too coarsely. Each keeps its arguments' precision."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mpmath
import numpy as np
from scipy import special

# Bits of mpmath's arithmetic: a long double's, and room for cancellation.
PRECISION = 100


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


def round_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def complex_log1p(z: np.ndarray) -> np.ndarray:
    """NumPy rounds 1 + z first, which loses a small z."""
    x, y = z.real, z.imag
    value = np.array(np.log1p(x * (2 + x) + y * y) / 2, z.dtype)
    value.real = np.where(np.abs(z) < 0.5, value.real, np.log(1 + z).real)
    value.imag = np.arctan2(y, 1 + x)
    return value


def to_long_double(value: Any) -> np.longdouble:
    fraction, exponent = mpmath.frexp(value)
    head = float(fraction)
    return np.ldexp(np.longdouble(head) + float(fraction - head), max(-20000, min(exponent, 20000)))


def sharpened(fast: Callable[..., Any], exact: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """SciPy's function for doubles, and mpmath's for long doubles. SciPy's conventions hold for both."""

    def reference(*args: np.ndarray) -> np.ndarray:
        doubles = np.broadcast_arrays(*(np.asarray(arg, np.float64) for arg in args))
        values = np.array(fast(*doubles), args[0].dtype)
        if values.dtype.type is np.longdouble:
            regular = np.all([np.isfinite(arg) & (arg != 0) for arg in doubles], axis=0) & ~np.isnan(values)
            for index in map(tuple, np.argwhere(regular)):
                # mpmath raises at a pole, and cannot split an infinity.
                with mpmath.workprec(PRECISION), suppress(ValueError):
                    values[index] = to_long_double(exact(*(mpmath.mpf(arg[index]) for arg in doubles)))
        return values

    return reference


def _odd(function: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy drops the sign of a zero."""
    return lambda x: np.copysign(function(x), x)


def _erf_inv(y: Any) -> Any:
    """One Newton step from SciPy's value, which doubles its digits at a fraction of mpmath's own cost."""
    x = mpmath.mpf(special.erfinv(float(y)))
    return x if mpmath.isinf(x) else x - (mpmath.erf(x) - y) * mpmath.exp(x * x) * mpmath.sqrt(mpmath.pi) / 2


def _scaled_bessel(order: int) -> Callable[[Any], Any]:
    def exact(x: Any) -> Any:
        if abs(x) > 2**80:
            return mpmath.sign(x) ** order / mpmath.sqrt(2 * mpmath.pi * abs(x))
        return mpmath.besseli(order, x) * mpmath.exp(-abs(x))

    return exact


erf = sharpened(special.erf, mpmath.erf)
# Past 40 the value is zero in every type, and mpmath is slow.
erfc = sharpened(special.erfc, lambda x: mpmath.erfc(min(x, 40)))
# SciPy takes 200 times as long to refuse an argument as to answer one.
erf_inv = sharpened(_odd(lambda y: special.erfinv(np.where(np.abs(y) <= 1, y, np.nan))), _erf_inv)
bessel_i0e = sharpened(special.i0e, _scaled_bessel(0))
bessel_i1e = sharpened(_odd(special.i1e), _scaled_bessel(1))
# C gives +inf at -inf, and SciPy -inf.
lgamma = sharpened(
    lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), lambda x: mpmath.loggamma(x).real
)


def _digamma(x: np.ndarray) -> np.ndarray:
    """ψ(x) = ψ(1 - x) - π cot(πx). SciPy's own reflection loses digits just below a whole number."""
    return np.where(x < 0, special.digamma(1 - x) - np.pi * cospi(x) / sinpi(x), special.digamma(x))


digamma = sharpened(_digamma, mpmath.digamma)
