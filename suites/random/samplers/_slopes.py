"""How a draw moves with a sampler's parameters while its randomness is held: the reparameterised gradient.

Each function gives a slope for each parameter, with the sum of the sizes of its terms.
"""

import math
from functools import cache
from typing import Any

import mpmath
import numpy as np
from scipy import special, stats

Array = np.ndarray
Slope = tuple[Array, Array]

# NumPy's longer rules have weights that are off by a hundred ULPs.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_PANELS = 12
# Past e⁻⁴⁵ of its peak an integrand is lost in rounding.
_DECAY = 45


def summed(*terms: Any) -> Slope:
    return np.asarray(sum(terms)), np.asarray(sum(map(np.abs, terms)))


@cache
def _log_less_digamma(a: float, shift: int) -> float:
    with mpmath.workprec(100):
        return float(mpmath.log(max(a, 1)) - mpmath.digamma(mpmath.mpf(a) + shift))


def _gap(a: Array, log_ratio: Array, shift: int) -> Array:
    """log x - ψ(a + shift), without the cancellation of a large a."""
    return np.asarray(log_ratio + np.array([_log_less_digamma(each, shift) for each in a]))


def _by_series(a: Array, x: Array, log_ratio: Array) -> Array:
    """-Σ xⁿ (log x - ψ(a + n + 1)) / (a (a + 1) ... (a + n)), from the series of the lower tail."""
    weight, gap = 1 / a, _gap(a, log_ratio, 1)
    total = -weight * gap
    for n in range(1, 30 + 10 * math.isqrt(int(a.max(initial=0)))):
        weight, gap = weight * x / (a + n), gap - 1 / (a + n)
        total = total - weight * gap
    return np.asarray(total)


def _by_quadrature(a: Array, x: Array, log_ratio: Array) -> Array:
    """∫ (log x - ψ(a) + s) exp(a s - x (eˢ - 1)) ds over s > 0, from the upper tail. Nothing cancels."""
    width = np.log1p(np.sqrt(2 * _DECAY / x) + _DECAY / x) / _PANELS
    s = width * (np.arange(_PANELS)[:, None, None] + (_NODES[:, None] + 1) / 2)
    integrand = (_gap(a, log_ratio, 0) + s) * np.exp(a * s - x * np.expm1(s))
    return np.asarray(width / 2 * (_WEIGHTS @ integrand.sum(0)))


def log_gamma_slope(a: Any, log_x: Any) -> Array:
    """d log x / da for a gamma draw x that keeps its quantile. It holds where x itself underflows, too."""
    a, log_x = np.broadcast_arrays(a, log_x)
    middle = np.maximum(a, 1)
    log_ratio, slopes = log_x - np.log(middle), np.empty(a.shape)
    x, upper = middle * np.exp(log_ratio), log_ratio > 0
    for method, chosen in ((_by_quadrature, upper), (_by_series, ~upper)):
        slopes[chosen] = method(a[chosen], x[chosen], log_ratio[chosen])
    return slopes


def _log(x: Array) -> Array:
    """Finite for a draw that has underflowed, whose slope is then zero."""
    return np.asarray(np.log(np.maximum(np.abs(x), 5e-324)))


# A draw x of these keeps its quantile, so dx/dθ = -(∂F/∂θ) / density, whatever bits it was made of.


def uniform(x: Array, low: Array, high: Array) -> list[Slope]:
    return [summed((high - x) / (high - low)), summed((x - low) / (high - low))]


def lognormal(x: Array, sigma: Array) -> list[Slope]:
    return [summed(x * _log(x) / sigma)]


def pareto(x: Array, b: Array) -> list[Slope]:
    return [summed(-x * _log(x) / b)]


def rayleigh(x: Array, scale: Array) -> list[Slope]:
    return [summed(x / scale)]


def weibull_min(x: Array, scale: Array, concentration: Array) -> list[Slope]:
    return [summed(x / scale), summed(-x * _log(x / scale) / concentration)]


def double_sided_maxwell(x: Array, loc: Array, scale: Array) -> list[Slope]:
    return [summed(np.ones_like(x)), summed((x - loc) / scale)]


def triangular(x: Array, left: Array, mode: Array, right: Array) -> list[Slope]:
    rising = np.where(mode == left, False, (x < mode) | (mode == right))
    end = np.where(rising, left, right)
    by_mode, by_far_end = (x - end) / (mode - end) / 2, np.abs(x - end) / (right - left) / 2
    near, far = summed(1, -by_mode, -by_far_end), summed(by_far_end)
    by_left, by_right = np.where(rising, near, far), np.where(rising, far, near)
    return [(by_left[0], by_left[1]), summed(by_mode), (by_right[0], by_right[1])]


def truncated_normal(x: Array, lower: Array, upper: Array) -> list[Slope]:
    def mass(low: Array, high: Array) -> Any:
        """Twice the probability, by whichever of erf and erfc keeps its digits."""
        low, high, side = low / math.sqrt(2), high / math.sqrt(2), np.where(lower > 0, 1, -1)
        in_a_tail = side * (special.erfc(side * low) - special.erfc(side * high))
        return np.where((lower > 0.5) | (upper < -0.5), in_a_tail, special.erf(high) - special.erf(low))

    def by(end: Array, beyond: Array) -> Slope:
        """The density at an end magnifies the rounding of its square."""
        slope = beyond / mass(lower, upper) * stats.norm.pdf(end) / stats.norm.pdf(x)
        return slope, np.abs(slope) * (1 + np.nan_to_num(end**2, posinf=0) / 8)

    return [by(lower, mass(x, upper)), by(upper, mass(lower, x))]


def gamma(x: Array, a: Array) -> list[Slope]:
    return [summed(x * log_gamma_slope(a, _log(x)))]


def loggamma(x: Array, a: Array) -> list[Slope]:
    return [summed(log_gamma_slope(a, x))]


def chisquare(x: Array, df: Array) -> list[Slope]:
    return gamma(x / 2, df / 2)


def generalized_normal(x: Array, p: Array) -> list[Slope]:
    log_gamma = p * _log(x)
    return [summed(-x * log_gamma / p**2, -x * log_gamma_slope(1 / p, log_gamma) / p**3)]


def wald(x: Array, mean: Array) -> list[Slope]:
    """The draw stays the same root of (x - mean)² = y · mean² · x. That formula's terms cancel as y grows."""
    slope = 2 * x**2 / (mean * (x + mean))
    return [(slope, slope * (1 + (x - mean) ** 2 / (mean * x)) ** 3)]


def multivariate_normal(x: Array, *parameters: Array) -> list[Slope]:
    """By the mean, and then by the covariance's lower triangle. Its factor L moves by L · Φ(L⁻¹ dΣ L⁻ᵀ)."""
    size = x.shape[1]
    factor = np.linalg.cholesky(symmetric(np.hstack(parameters[size:]), size))
    inverse, centred = np.tril(np.linalg.inv(factor)), (x - np.hstack(parameters[:size]))[..., None]
    phi = np.tri(size) - np.eye(size) / 2

    def moved(factor: Array, inverse: Array, change: Array, centred: Array) -> Array:
        return np.asarray(factor @ (phi * (inverse @ change @ inverse.mT)) @ inverse @ centred)[..., 0]

    changes = symmetric(np.eye(len(parameters) - size), size)
    by_cov = [(factor, inverse, change, centred) for change in changes]
    by_mean = [summed(unit + 0 * x) for unit in np.eye(size)]
    return by_mean + [(moved(*each), moved(*map(np.abs, each))) for each in by_cov]


def symmetric(triangle: Any, size: int) -> Any:
    """Matrices from their lower triangles, which lie row by row along the last axis."""
    row, column = np.sort(np.indices((size, size)), 0)[::-1]
    return triangle[..., row * (row + 1) // 2 + column]


# These combine several draws, each of which keeps its quantile. They take the gammas' logarithms after x.


def t(x: Array, log_gamma: Array, df: Array) -> list[Slope]:
    return [summed(x / df / 2, -x * log_gamma_slope(df / 2, log_gamma) / 4)]


def f(x: Array, above: Array, below: Array, dfnum: Array, dfden: Array) -> list[Slope]:
    return [
        summed(x * log_gamma_slope(dfnum / 2, above) / 2, -x / dfnum),
        summed(x / dfden, -x * log_gamma_slope(dfden / 2, below) / 2),
    ]


def beta(x: Array, first: Array, second: Array, a: Array, b: Array) -> list[Slope]:
    by_a, by_b = log_gamma_slope(a, first), log_gamma_slope(b, second)
    return [summed(x * by_a, -x * x * by_a), summed(-x * special.expit(second - first) * by_b)]


def dirichlet(x: Array, log_gammas: Array, *alpha: Array) -> list[Slope]:
    pulls = special.softmax(log_gammas, 1) * log_gamma_slope(np.hstack(alpha), log_gammas)
    return [summed(own * pulls, -x * pulls[:, [j]]) for j, own in enumerate(np.eye(len(alpha)))]


def ball(x: Array, log_gammas: Array, exponential: Array, p: Array) -> list[Slope]:
    """|x| is (g / (Σ g + e))^(1/p), for gammas g of shape 1/p."""
    slopes, total = log_gamma_slope(1 / p, log_gammas), np.exp(log_gammas).sum(1, keepdims=True) + exponential
    pull = (np.exp(log_gammas) * slopes).sum(1, keepdims=True) / total
    return [summed(*(x * term / p**2 for term in (np.log(total), -log_gammas, pull / p, -slopes / p)))]
