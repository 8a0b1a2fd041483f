"""The discrete members of `jax.scipy.stats`.

At an end of a parameter's range the derivative is one-sided. It is demanded where the mass is not zero.
"""

from typing import Any

import mpmath as mp
import numpy as np
from numpy.random import Generator

from jax_conformance.suites.lax.elementwise._regions import Draw, Region, among, binades, each, uniform
from jax_conformance.suites.scipy._distributions import INF, NAN, Discrete, xlogy
from jax_conformance.suites.scipy._domains import PROBABILITIES, Regions, mapped, of_one, whole
from jax_conformance.suites.scipy._gamma import lgamma, log_beta, upper_gamma
from jax_conformance.suites.scipy._rows import Row, only_if

CHANCE, SHAPE = PROBABILITIES["central"], uniform(0.6, 6)
CHANCES = {"central": CHANCE, "rare": binades(-40, -4), "nearly_sure": PROBABILITIES["near_one"]}
FEW, MANY, VERY_MANY = whole(2, 20), mapped(np.floor, binades(5, 10)), mapped(np.floor, binades(10, 22))


def _log_choose(n: Any, k: Any) -> Any:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) if k and k != n else 0


def _log_trials(successes: Any, failures: Any, p: Any) -> Any:
    return xlogy(successes, p) + xlogy(failures, 1 - p)


def _bernoulli_cdf(k: Any, p: Any) -> Any:
    if k < 0:
        return 0
    return 1 - p if k < 1 else 1


def _bernoulli_ppf(q: Any, p: Any) -> Any:
    if not 0 < q < 1:
        return NAN
    return 1 if q > 1 - p else 0


def _poisson_entropy(mu: Any) -> Any:
    only_if(mu > 0)
    log_mu = mp.log(mu)
    log, mass, total, k = -mu, mp.exp(-mu), mp.mpf(0), 0
    while k <= mu or -mass * log > total * mp.eps:
        total, k = total - mass * log, k + 1
        log, mass = log + log_mu - mp.log(k), mass * mu / k
    return total


def _out_of(totals: Draw, shares: Draw, *shapes: Draw) -> Region:
    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        n, share, *others = each(totals, shares, *shapes)(rng, size, dtype)
        return np.round(n * share), n, *others

    return draw


def _likely(mean: Any, variance: Any, *shapes: Draw) -> Region:
    """Within three standard deviations of the mean."""

    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        drawn = each(*shapes)(rng, size, dtype)
        return np.round(mean(*drawn) + np.sqrt(variance(*drawn)) * rng.uniform(-3, 3, size)), *drawn

    return draw


ANY_SHARE, EITHER_END, EVEN = uniform(0, 1), among(0, 1), uniform(0.3, 0.7)
SIZES = {"large": MANY, "huge": VERY_MANY}

BINOMIAL: Regions = {
    **{name: _out_of(FEW, ANY_SHARE, draw) for name, draw in CHANCES.items()},
    **{name: _likely(np.multiply, lambda n, p: n * p * (1 - p), draw, EVEN) for name, draw in SIZES.items()},
    "tails": _out_of(MANY, ANY_SHARE, CHANCE),
    "ends": _out_of(FEW, EITHER_END, CHANCE),
    "none_of_rare": each(among(0), MANY, binades(-40, -12)),
    "no_trials": ((0, 1), (0,), (0.25,)),
    "sure": ((0, 2, 5), (5,), (0, 1)),
    "outside": ((-3, -1, 6, 9), (5,), (0.25,)),
}
BETA_BINOMIAL: Regions = {
    "central": _out_of(FEW, ANY_SHARE, SHAPE, SHAPE),
    **{name: _out_of(draw, ANY_SHARE, SHAPE, SHAPE) for name, draw in SIZES.items()},
    "small_shape": _out_of(FEW, ANY_SHARE, binades(-8, -1), binades(-8, -1)),
    "large_shape": _out_of(FEW, ANY_SHARE, binades(4, 12), binades(4, 12)),
    "ends": _out_of(FEW, EITHER_END, SHAPE, SHAPE),
    "exact": ((0, 2, 5), (5,), (1, 2), (1, 2)),
    "no_trials": ((0, 1), (0,), (1.5,), (2.5,)),
    "outside": ((-3, -1, 6, 9), (5,), (1.5, 4.5), (2.5,)),
}
NEGATIVE_BINOMIAL: Regions = {
    **{name: each(whole(0, 20), SHAPE, draw) for name, draw in CHANCES.items()},
    **{
        name: _likely(lambda n, p: n * (1 - p) / p, lambda n, p: n * (1 - p) / p**2, draw, EVEN)
        for name, draw in SIZES.items()
    },
    "small_shape": each(whole(0, 20), binades(-20, -1), CHANCE),
    "long_wait": each(VERY_MANY, SHAPE, binades(-22, -10)),
    "exact": ((0, 1, 3), (1, 2), (0.5,)),
    "sure": ((0, 2), (1, 2.5), (1,)),
    "outside": ((-3, -1), (2.5,), (0.25,)),
}
GEOMETRIC: Regions = {
    **{name: each(whole(1, 20), draw) for name, draw in CHANCES.items()},
    "far": each(VERY_MANY, CHANCE),
    "long_wait": each(VERY_MANY, binades(-30, -10)),
    "sure": ((1, 2), (1,)),
    "outside": ((-3, 0), (0.25,)),
}
POISSON: Regions = {
    "central": each(whole(0, 12), SHAPE),
    "rare": each(whole(0, 3), CHANCES["rare"]),
    "large": _likely(np.positive, np.positive, binades(4, 10)),
    "left_far": each(whole(0, 6), binades(4, 12)),
    "right_far": each(MANY, SHAPE),
    "exact": ((0, 1, 2), (1, 2)),
    "sure": ((0, 2), (0,)),
    "outside": ((-3, -1), (2.5,)),
}
BERNOULLI: Regions = {
    **{name: each(whole(0, 1), draw) for name, draw in CHANCES.items()},
    "sure": ((0, 1), (0, 1)),
    "outside": ((-1, 2), (0.25,)),
}

DISCRETE = {
    "bernoulli": Discrete(
        methods="logpmf pmf",
        log_mass=lambda k, p: _log_trials(k, 1 - k, p),
        regions=BERNOULLI,
        wrt=(1,),
        support=lambda p: (0, 1),
    ),
    "binom": Discrete(
        methods="logpmf pmf",
        log_mass=lambda k, n, p: _log_choose(n, k) + _log_trials(k, n - k, p),
        regions=BINOMIAL,
        wrt=(2,),
        support=lambda n, p: (0, n),
    ),
    "betabinom": Discrete(
        methods="logpmf pmf",
        log_mass=lambda k, n, a, b: _log_choose(n, k) + (log_beta(k + a, n - k + b) - log_beta(a, b)),
        regions=BETA_BINOMIAL,
        wrt=(2, 3),
        support=lambda n, a, b: (0, n),
    ),
    "nbinom": Discrete(
        methods="logpmf pmf",
        log_mass=lambda k, n, p: _log_choose(n + k - 1, k) + _log_trials(n, k, p),
        regions=NEGATIVE_BINOMIAL,
        wrt=(1, 2),
    ),
    "geom": Discrete(
        methods="logpmf pmf",
        log_mass=lambda k, p: _log_trials(1, k - 1, p),
        regions=GEOMETRIC,
        wrt=(1,),
        support=lambda p: (1, INF),
    ),
    "poisson": Discrete(
        methods="logpmf pmf cdf",
        log_mass=lambda k, mu: xlogy(k, mu) - lgamma(k + 1) - mu,
        regions=POISSON,
        wrt=(1,),
        below=lambda k, mu: upper_gamma(k + 1, mu),
    ),
}

# Their arguments are not a point, the shapes and `loc`.
IRREGULAR = {
    "bernoulli.cdf": Row(
        _bernoulli_cdf,
        {**BERNOULLI, "special": ((-INF, -0.5, 0.5, 1.5, INF, NAN), (0.25,))},
        wrt=(1,),
    ),
    "bernoulli.ppf": Row(
        _bernoulli_ppf,
        {"central": each(CHANCE, CHANCE), "exact": ((-0.25, 0.25, 0.5, 0.75, 1.25, NAN), (0.25, 0.5))},
        wrt=(1,),
        rounded=(),
    ),
    "poisson.entropy": Row(
        _poisson_entropy,
        of_one(rare=CHANCES["rare"], central=uniform(0.1, 10), large=uniform(10, 100), far=uniform(100, 200))
        | {"exact": ((0, 1, 10, 100),)},
        value_points=6,
        derivative_points=2,
    ),
}
