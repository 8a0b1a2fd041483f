"""The gamma function, its ratios, and its incomplete forms with their inverses."""

import math
from functools import partial
from typing import Any

import mpmath as mp
import numpy as np
from numpy.random import Generator
from scipy import special

from jax_conformance.suites.lax.elementwise._regions import (
    Draw,
    Region,
    among,
    binades,
    each,
    near,
    signed,
    uniform,
)
from jax_conformance.suites.scipy._domains import (
    LINE,
    MAGNITUDES,
    PLANE,
    POSITIVE,
    PROBABILITIES,
    Regions,
    integers,
    last_stretch,
    mapped,
    of_one,
    whole,
)
from jax_conformance.suites.scipy._inverses import solved
from jax_conformance.suites.scipy._rows import Row, only_if

INF, NAN = np.inf, np.nan
SMALL, MODERATE, LARGE = (MAGNITUDES[name] for name in ("small", "moderate", "large"))
OFF_THE_POLES = mapped(lambda x: np.floor(x) + 0.1 + 0.8 * (x % 1), uniform(-20, 0))


def lgamma(x: Any) -> Any:
    return mp.loggamma(x).real


def lower_gamma(a: Any, x: Any) -> Any:
    """P(a, x), by a series of positive terms."""
    only_if(a > 0 and x >= 0)
    if x > 2 * a + 4 * mp.mp.prec:
        return 1 - upper_gamma(a, x)
    return mp.exp(-x - lgamma(a + 1)) * x**a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def upper_gamma(a: Any, x: Any) -> Any:
    only_if(a > 0 and x >= 0)
    if x > 2 * a + 4 * mp.mp.prec:
        return mp.exp(-x - lgamma(a)) * x ** (a - 1) * mp.hyp2f0(1, 1 - a, -1 / x)
    lost = max(0, x - a - a * mp.log(x / a)) / math.log(2) if x > a else 0
    with mp.extraprec(int(lost) + 16):
        return 1 - mp.exp(-x - lgamma(a + 1)) * x**a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)


def log_beta(a: Any, b: Any) -> Any:
    return mp.log(abs(mp.beta(a, b)))


def incomplete_beta(a: Any, b: Any, x: Any) -> Any:
    """I(a, b, x). The series of positive terms converges quickly below the mean."""
    only_if(a > 0 and b > 0 and 0 <= x <= 1)
    if x > (a + 1) / (a + b + 2):
        return 1 - incomplete_beta(b, a, 1 - x)
    series = mp.mp.hypsum(2, 1, "RRR", [a + b, mp.mpf(1), a + 1], x, maxterms=10**6)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * series


def _gamma_quantile(a: Any, y: Any, *, is_upper: bool) -> Any:
    only_if(a > 0 and 0 < y < 1)
    if y > 0.5:
        y, is_upper = 1 - y, not is_upper
    start = (special.gammainccinv if is_upper else special.gammaincinv)(float(a), float(y))
    tail, sign = (upper_gamma, -1) if is_upper else (lower_gamma, 1)
    log_gamma = lgamma(a)
    return solved(partial(tail, a), lambda x: sign * mp.exp(-x - log_gamma) * x ** (a - 1), y, start)


def _beta_quantile(a: Any, b: Any, y: Any) -> Any:
    only_if(a > 0 and b > 0 and 0 < y < 1)
    start, beta = special.betaincinv(float(a), float(b), float(y)), mp.beta(a, b)
    return solved(
        partial(incomplete_beta, a, b), lambda x: x ** (a - 1) * (1 - x) ** (b - 1) / beta, y, start
    )


def _loggamma(x: Any) -> Any:
    only_if(x > 0)
    return lgamma(x)


def _comb(n: Any, k: Any) -> Any:
    return mp.binomial(n, k) if 0 <= k <= n else 0


def _multigammaln(a: Any) -> Any:
    only_if(a > 1)
    return 1.5 * mp.log(mp.pi) + lgamma(a) + lgamma(a - 0.5) + lgamma(a - 1)


def _zeta(s: Any, q: Any) -> Any:
    only_if(s > 1 and q > 0)
    # mpmath aims at an absolute error.
    with mp.extraprec(int(s * mp.log(max(q, 1), 2))):
        return mp.zeta(s, q)


def _is_pole(x: np.ndarray) -> Any:
    return (x <= 0) & (x == np.floor(x))


def _beta_is_open(a: np.ndarray, b: np.ndarray) -> Any:
    """A pole has both signs."""
    return np.isinf(a) | np.isinf(b) | (np.isinf(special.beta(a, b)) & (_is_pole(a) | _is_pole(b)))


def _cancelling_poles(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    """A whole a below zero, and a whole b that leaves a + b at a pole too."""
    a = whole(-30, -1)(rng, size, dtype)
    return a, np.ceil(-a * rng.uniform(0, 1, size))


def _either_order(region: Region) -> Region:
    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        (a, b), is_swapped = region(rng, size, dtype), np.arange(size) % 2
        return np.where(is_swapped, b, a), np.where(is_swapped, a, b)

    return draw


def _share_of(totals: Draw) -> Region:
    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        n = np.floor(totals(rng, size, dtype))
        return n, np.floor(n * rng.uniform(0, 1, size))

    return draw


def _around_the_mean(shapes: Draw, octaves: float) -> Region:
    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        a = shapes(rng, size, dtype)
        return a, a * np.exp2(rng.uniform(-octaves, octaves, size))

    return draw


# Every float past 2^24 is whole, and so a pole.
GAMMA: Regions = {
    **{name: points for name, points in LINE.items() if name not in ("negative_huge", "negative_extreme")},
    **of_one(near_roots=near([1.0, 1.4616321449683623, 2.0]), near_poles=near(-np.arange(1.0, 33))),
    **of_one(
        last_stretch=last_stretch(math.lgamma), negative_last_stretch=last_stretch(math.lgamma, sign=-1)
    ),
}
BETA: Regions = {
    **{name: each(draw, draw) for name, draw in MAGNITUDES.items()},
    "equal": lambda rng, size, dtype: (binades(-4, 8)(rng, size, dtype),) * 2,
    "lopsided": _either_order(each(binades(-6, 3), binades(8, 40))),
    "one_negative": _either_order(each(OFF_THE_POLES, uniform(0, 30))),
    "both_negative": each(OFF_THE_POLES, OFF_THE_POLES),
    "cancelling_poles": _either_order(_cancelling_poles),
    "round_numbers": ((0.5, 1, 2, 8),) * 2,
    "poles": ((0, -1, -2.5, 1.5, 4),) * 2,
    "special": ((INF, NAN, 1.5),) * 2,
}
POCHHAMMER: Regions = {
    "moderate": each(MODERATE, uniform(0, 8)),
    "small": each(binades(-30, -1), uniform(0, 3)),
    "large": each(binades(5, 20), uniform(-3, 3)),
    "slight_step": each(MODERATE, signed(binades(-20, -3))),
    "falling": each(uniform(8, 30), uniform(-7, 0)),
    "negative": each(OFF_THE_POLES, whole(-4, 8)),
    "whole": (range(1, 5), range(4)),
    "poles": (range(-4, 1), (-2, -1, 0, 1, 2, 5, 0.5)),
    "special": ((NAN, 1.5), (NAN, 2)),
}
COMBINATIONS: Regions = {
    "few": _share_of(uniform(1, 30)),
    "many": _share_of(uniform(30, 130)),
    "few_of_many": each(mapped(np.floor, binades(8, 23)), whole(1, 4)),
    "fractional": each(uniform(8, 30), uniform(0, 8)),
    "edges": ((-1, 0, 1, 5), (-1, 0, 1, 5, 6)),
}
INCOMPLETE_GAMMA: Regions = {
    "small": each(SMALL, binades(-12, 3)),
    "moderate": _around_the_mean(MODERATE, octaves=2),
    "large": _around_the_mean(LARGE, octaves=0.5),
    "tails": _around_the_mean(MODERATE, octaves=5),
    "round_numbers": ((0.5, 1, 2), (0.5, 1, 2, 3)),
    "special": ((0.5, 1, 3, NAN), (0, INF, NAN, -1)),
}
INCOMPLETE_BETA: Regions = {
    "small": each(binades(-4, 0), binades(-4, 0), uniform(0, 1)),
    **{name: each(MODERATE, MODERATE, PROBABILITIES[name]) for name in ("central", "near_one")},
    "near_zero": each(MODERATE, MODERATE, PROBABILITIES["small"]),
    "large": each(LARGE, LARGE, uniform(0.3, 0.7)),
    "round_numbers": ((0.5, 1, 2), (1, 2), (0.25, 0.5)),
    "special": ((0.5, 1, 3, NAN), (1, 3), (0, 1, NAN, 1.5)),
}
GAMMA_QUANTILES: Regions = {
    **{name: each(MODERATE, PROBABILITIES[name]) for name in ("tiny", "central", "near_one")},
    "small_shape": each(binades(-4, -1), uniform(0.1, 0.99)),
    "large_shape": each(binades(3, 10), uniform(0.01, 0.99)),
    "round_numbers": ((1, 2), (0.25, 0.5)),
    "special": ((0.5, 1, 3, NAN), (0, 1, NAN, -0.5, 1.5)),
}
ZETA: Regions = {
    "small": each(uniform(1.1, 6), SMALL),
    "moderate": each(uniform(1.1, 6), MODERATE),
    "large": each(uniform(1.1, 4), binades(3, 20)),
    "near_pole": each(mapped(lambda x: 1 + x, binades(-20, -3)), MODERATE),
    "high_order": each(binades(2.5, 5), binades(-1, 2)),
    "special": ((1, 2, NAN), (1, NAN)),
}
POLYGAMMA: Regions = {
    **{name: each(integers(0, 3), MAGNITUDES[name]) for name in ("small", "moderate", "large", "far")},
    "high_order": each(integers(4, 12), binades(-1, 4)),
    "negative_moderate": each(integers(0, 2), uniform(-3, 0)),
    "round_numbers": each(integers(0, 3), among(0.5, 1, 2)),
}

incomplete_gamma = partial(Row, regions=INCOMPLETE_GAMMA, wrt=(0, 1), twice=(1,))
gamma_quantile = partial(
    Row, regions=GAMMA_QUANTILES, wrt=(0, 1), twice=(1,), value_points=16, derivative_points=4
)

ROWS = {
    # Libraries disagree at -inf, and on the sign at a pole.
    "gamma": Row(mp.gamma, GAMMA, open_at=np.isneginf),
    "gamma/complex": Row(mp.gamma, PLANE, is_complex=True),
    "gammaln": Row(lgamma, GAMMA, open_at=np.isneginf),
    "gammasgn": Row(lambda x: mp.sign(mp.gamma(x)), GAMMA, open_at=np.isneginf),
    "loggamma": Row(_loggamma, POSITIVE, open_at=np.isneginf),
    "loggamma/complex": Row(mp.loggamma, PLANE, is_complex=True),
    "digamma": Row(mp.digamma, GAMMA, open_at=_is_pole),
    "polygamma": Row(
        lambda n, x: mp.psi(int(n), x), POLYGAMMA, wrt=(1,), value_points=24, derivative_points=8
    ),
    "factorial": Row(lambda n: mp.gamma(n + 1) if n >= 0 else 0, POSITIVE | {"whole": (range(173),)}),
    "multigammaln": Row(
        _multigammaln,
        of_one(near_edge=mapped(lambda x: 1 + x, SMALL), moderate=uniform(1.5, 8), large=binades(3, 40)),
        call=lambda function, a: function(a, 3),
    ),
    # All their derivatives together take minutes to compile. The regions are symmetric in a and b.
    # The derivatives that these three leave out would take minutes to compile.
    "beta": Row(mp.beta, BETA, twice=(), rounded=(0, 1), open_at=_beta_is_open),
    "betaln": Row(log_beta, BETA, rounded=(0, 1), open_at=lambda a, b: np.isinf(a) | np.isinf(b)),
    "poch": Row(
        mp.rf,
        POCHHAMMER,
        wrt=(0, 1),
        twice=(),
        open_at=lambda z, m: np.isinf(special.poch(z, m)) & (z + m <= 0),
    ),
    "comb": Row(_comb, COMBINATIONS, wrt=(0, 1)),
    "comb/repetition": Row(
        lambda n, k: _comb(n + k - 1, k),
        {"few": each(whole(1, 20), whole(0, 12))},
        wrt=(0, 1),
        call=lambda function, n, k: function(n, k, repetition=True),
    ),
    "gammainc": incomplete_gamma(lower_gamma),
    "gammaincc": incomplete_gamma(upper_gamma),
    "gammaincinv": gamma_quantile(partial(_gamma_quantile, is_upper=False)),
    "gammainccinv": gamma_quantile(partial(_gamma_quantile, is_upper=True)),
    "betainc": Row(incomplete_beta, INCOMPLETE_BETA, wrt=(2,), rounded=(0, 1, 2)),
    "betaincinv": Row(
        _beta_quantile, INCOMPLETE_BETA, wrt=(2,), rounded=(0, 1, 2), value_points=16, derivative_points=4
    ),
    "zeta": Row(_zeta, ZETA, wrt=(0, 1), value_points=16, derivative_points=3),
}
