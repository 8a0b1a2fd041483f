"""Special functions: SciPy's, sharpened by mpmath where the device computes in float64."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mpmath
import numpy as np
from scipy import special

from jax_conformance.harness.model.comparators import Ulp
from jax_conformance.harness.semantics.rule import Rule, Rules, Unjudged
from jax_conformance.harness.semantics.rules.elementwise.bounds import (
    Function,
    approximate,
    doubles,
    free,
    ulp_bound,
)
from jax_conformance.harness.semantics.rules.elementwise.elementary import cospi, sinpi

# Bits of mpmath's arithmetic: a long double's, and room for cancellation.
PRECISION = 100
# mpmath takes about 0.1 ms an element, so SciPy alone judges a larger array, with a wider unit.
MOST_SHARPENED = 1024


def to_long_double(value: Any) -> np.longdouble:
    fraction, exponent = mpmath.frexp(value)
    head = float(fraction)
    return np.ldexp(np.longdouble(head) + float(fraction - head), max(-20000, min(exponent, 20000)))


def sharpened(fast: Function, exact: Function, most: float = math.inf) -> Function:
    """SciPy's function for doubles, and mpmath's for long doubles. SciPy's conventions hold for both."""

    def reference(*operands: np.ndarray) -> np.ndarray:
        args = np.broadcast_arrays(*doubles(operands))
        values = np.array(fast(*args), operands[0].dtype)
        if values.dtype.type is np.longdouble and values.size <= most:
            regular = np.all([np.isfinite(arg) & (arg != 0) for arg in args], axis=0) & ~np.isnan(values)
            for index in map(tuple, np.argwhere(regular)):
                # mpmath raises at a pole, and cannot split an infinity.
                with mpmath.workprec(PRECISION), suppress(ValueError):
                    values[index] = to_long_double(exact(*(mpmath.mpf(arg[index]) for arg in args)))
        return values

    return reference


def conditioned(reference: Function, wrt: tuple[int, ...]) -> Function:
    """|f| + Σ |x ∂f/∂x|: how far the value moves when it and its arguments are rounded."""
    step = 2.0**-20

    def scale(*args: np.ndarray) -> np.ndarray:
        def at(position: int | None) -> np.ndarray:
            moved = (arg * (1 - step) if i == position else arg for i, arg in enumerate(args))
            return np.asarray(np.ma.filled(reference(*moved), np.nan))

        value = at(None)
        terms = [value, *((at(position) - value) / step for position in wrt)]
        return np.asarray(sum(np.where(np.isfinite(term), np.abs(term), 0) for term in terms))

    return scale


def _unary(fast: Function, exact: Function, ulps: float, terms: Function | None = None, **rest: Any) -> Rule:
    """`terms(x)` is the size of what every algorithm must subtract."""

    def with_error_of_scipy(x: np.ndarray) -> Any:
        size = terms(x) if terms else 0.0
        return size if x.size <= MOST_SHARPENED else 2 * (size + conditioned(fast, wrt=(0,))(x))

    function = sharpened(fast, exact, MOST_SHARPENED)
    usual, in_double = (approximate(function, ulps, scale=s, **rest) for s in (terms, with_error_of_scipy))

    def bound(operand_dtypes: Sequence[str], accuracy: Any = None) -> Any:
        of_params = (in_double if operand_dtypes[0] == "float64" else usual).bound
        assert callable(of_params)
        return of_params(operand_dtypes, accuracy)

    return Rule(usual.reference, bound)


def _odd(function: Function) -> Function:
    """SciPy drops the sign of a zero."""
    return lambda x: np.copysign(function(x), x)


def _erf_inv(y: np.ndarray) -> np.ndarray:
    """SciPy takes 200 times as long to refuse an argument as to answer one."""
    return special.erfinv(np.where(np.abs(y) <= 1, y, np.nan))


def _exact_erf_inv(y: Any) -> Any:
    """One Newton step from SciPy's value, which doubles its digits at a fraction of mpmath's own cost."""
    x = mpmath.mpf(special.erfinv(float(y)))
    return x if mpmath.isinf(x) else x - (mpmath.erf(x) - y) * mpmath.exp(x * x) * mpmath.sqrt(mpmath.pi) / 2


def _exact_bessel(order: int) -> Function:
    def exact(x: Any) -> Any:
        if abs(x) > 2**80:
            return mpmath.sign(x) ** order / mpmath.sqrt(2 * mpmath.pi * abs(x))
        return mpmath.besseli(order, x) * mpmath.exp(-abs(x))

    return exact


def _lgamma(x: np.ndarray) -> np.ndarray:
    """C gives +inf at -inf, and SciPy -inf."""
    return np.where(np.isinf(x), np.inf, special.gammaln(x))


def _lgamma_terms(x: np.ndarray) -> np.ndarray:
    """Left of zero the value is a difference, log|π / sin(πx)| - lgamma(1 - x), and it has roots."""
    return np.where(x < 0, 1 + np.abs(special.gammaln(1 - x)), 0)


def _digamma(x: np.ndarray) -> np.ndarray:
    """ψ(x) = ψ(1 - x) - π cot(πx). SciPy's own reflection loses digits just below a whole number."""
    return np.where(x < 0, special.digamma(1 - x) - np.pi * cospi(x) / sinpi(x), special.digamma(x))


def _digamma_terms(x: np.ndarray) -> np.ndarray:
    """The recurrence and the reflection subtract terms of size 1 and log|x|."""
    return 1 + np.where(x < 0, np.log1p(np.abs(x)), 0)


def _is_pole(x: np.ndarray) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _betainc(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> Any:
    return free(special.betainc(a, b, x), (a == 0) | (b == 0) | np.isposinf(a) | np.isposinf(b))


# SciPy's Hurwitz zeta adds a term for each unit below zero, which at -1e12 takes hours.
FAR_LEFT = -1000


def _zeta(s: np.ndarray, q: np.ndarray) -> Any:
    return free(special.zeta(s, np.maximum(q, FAR_LEFT)), (s < 1) | (q <= 0) | np.isinf(s))


def _polygamma(m: np.ndarray, x: np.ndarray) -> Any:
    no_order = (m < 0) | (m != np.floor(m)) | np.isinf(m)
    two_sided_pole = _is_pole(x) & (m % 2 == 0)
    is_far, fraction = (x < FAR_LEFT) & (m > 0), x - np.floor(x)
    values = special.polygamma(m, np.where(is_far, fraction, np.where(m > 0, x, 1)))
    # The terms between x and its fraction, as a difference of two tails.
    between = special.polygamma(m, 1 - fraction) - special.polygamma(m, np.where(is_far, 1 - x, 1))
    values = np.where(m == 0, special.digamma(x), np.where(is_far, values - (-1.0) ** m * between, values))
    return free(values, no_order | two_sided_pole | np.isneginf(x))


def slope_in_a(a: np.ndarray, x: np.ndarray) -> np.ndarray:
    """∂P/∂a, by differencing the logarithm of the smaller tail, which is nearly linear."""
    lower, step = special.gammainc(a, x) < 0.5, 1e-5 * np.minimum(a, np.sqrt(a))
    below, at, above = (
        np.where(lower, special.gammainc(b, x), -special.gammaincc(b, x)) for b in (a - step, a, a + step)
    )
    return np.where(at == 0, 0.0, at * np.log(above / below) / (2 * step))


def exact_slope_in_a(a: Any, x: Any) -> Any:
    # Far into the upper tail, P is 1 to more digits than these.
    ends, sign = ((x, mpmath.inf), -1) if x > 2 * a + 30 else ((0, x), 1)
    with mpmath.workprec(200):
        step = a * 2.0**-40
        try:
            below, above = (mpmath.gammainc(b, *ends, regularized=True) for b in (a - step, a + step))
        except mpmath.libmp.NoConvergence as error:
            raise Unjudged(f"mpmath cannot differentiate igamma at a = {float(a):g}") from error
        return sign * (above - below) / (2 * step)


def gamma_derivative(fast: Function, exact: Function) -> Rule:
    """For a function of (a, x) that is made of ∂P/∂a. JAX gives no values at the edges of the domain."""

    def is_open(dtype: str, a: np.ndarray, x: np.ndarray) -> Any:
        return ~((a > 0) & (x > 0) & np.isfinite(a + x) & np.isfinite(fast(*doubles((a, x)))))

    scale = conditioned(fast, wrt=(0, 1))
    return approximate(sharpened(fast, exact), ulps=64, scale=scale, signed_zero=False, open_at=is_open)


def _by_scipy(function: Function, ulps: float, continuous: tuple[int, ...] = (0, 1)) -> Rule:
    def bound(operand_dtypes: Sequence[str]) -> Ulp:
        # SciPy errs too in float64. A test holds it to the plain tolerance, against mpmath.
        allowed = 2 * ulps if operand_dtypes[0] == "float64" else ulps
        return ulp_bound(
            operand_dtypes[0], allowed, scale=conditioned(function, continuous), signed_zero=False
        )

    return Rule(lambda *operands: function(*doubles(operands)), bound)


RULES: Rules = {
    "erf": _unary(special.erf, mpmath.erf, ulps=4),
    # Past 40 the value is zero in every type, and mpmath is slow.
    "erfc": _unary(special.erfc, lambda x: mpmath.erfc(min(x, 40)), ulps=7),
    "erf_inv": _unary(_odd(_erf_inv), _exact_erf_inv, ulps=7),
    "lgamma": _unary(
        _lgamma, lambda x: mpmath.loggamma(x).real, ulps=7, terms=_lgamma_terms, signed_zero=False
    ),
    # At a pole the limits from the two sides differ, and libraries disagree.
    "digamma": _unary(
        _digamma, mpmath.digamma, ulps=7, terms=_digamma_terms, open_at=lambda dtype, x: _is_pole(x)
    ),
    "bessel_i0e": _unary(special.i0e, _exact_bessel(0), ulps=8),
    "bessel_i1e": _unary(_odd(special.i1e), _exact_bessel(1), ulps=8),
    # The tolerance doubles from a sum of powers, to a series times a gamma function, to several of those.
    "zeta": _by_scipy(_zeta, ulps=16),
    "polygamma": _by_scipy(_polygamma, ulps=16, continuous=(1,)),
    "igamma": _by_scipy(special.gammainc, ulps=32),
    "igammac": _by_scipy(special.gammaincc, ulps=32),
    "regularized_incomplete_beta": _by_scipy(_betainc, ulps=64, continuous=(0, 1, 2)),
    "igamma_grad_a": gamma_derivative(slope_in_a, exact_slope_in_a),
}
