"""Holds draws to their distribution, where JAX leaves the values to the device.

A right draw's CDF, under its own parameters, is uniform on [0, 1]. Steps and rounding make it an interval.
This sees no correlation between draws, and assumes that the parameters were not drawn from the same key.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from jax_conformance.harness.model.measures import Measure, at_most, holds

# For each check. Besides, a double rounds a right draw's CDF to 1 once in 10^16 draws.
FALSE_ALARM = 1e-12


def are_uniform(
    low: Any, high: Any, is_defined: Any = True, is_independent: Any = True, grain: float = 0.0
) -> Iterator[Measure]:
    """`grain` is the probability that a sampler may misplace, since its own uniforms have few bits."""
    is_plausible = np.minimum(high, 1 - low) > FALSE_ALARM / 2 / max(np.size(low), 1)
    yield holds("outliers", is_plausible | np.logical_not(is_defined), "a draw is all but impossible")
    counted = np.broadcast_to(is_defined & is_independent & is_plausible, np.shape(low))
    if n := np.count_nonzero(counted):
        shares = np.arange(n + 1) / n
        gap = max((shares[1:] - np.sort(high[counted])).max(), (np.sort(low[counted]) - shares[:-1]).max())
        # The inequality of Dvoretzky, Kiefer and Wolfowitz.
        limit = float(np.sqrt(np.log(2 / FALSE_ALARM) / (2 * n))) + grain
        yield at_most("distribution", gap, limit, lambda _: f"the CDF of {n} draws is off by {gap:.2g}")


def are_fair(bits: np.ndarray) -> Iterator[Measure]:
    """The values' CDF sees only their leading bits, so each place's count of ones is a draw too."""
    width = 8 * bits.itemsize
    yield from are_uniform(bits / 2.0**width, (bits + 1.0) / 2.0**width)
    ones = np.array([np.count_nonzero(bits & bits.dtype.type(1 << place)) for place in range(width)])
    below = np.where(ones, special.bdtr(ones - 1, bits.size, 0.5), 0)
    is_fair = all(each.ok for each in are_uniform(below, special.bdtr(ones, bits.size, 0.5)))
    yield holds("bit-counts", is_fair, f"of {bits.size} draws, {ones.min()} to {ones.max()} set each bit")


def gamma_cdf(shape: np.ndarray, x: np.ndarray) -> np.ndarray:
    # SciPy's series is cut short in the tails of a large shape, where the cube root is all but normal.
    is_large = shape > 1e6
    root = 3 * np.sqrt(shape) * np.expm1(np.log1p((x - shape) / shape) / 3) + 1 / (3 * np.sqrt(shape))
    return np.where(is_large, special.ndtr(root), special.gammainc(np.where(is_large, 1, shape), x))


def log_gamma_cdf(shape: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Where exp(y) may underflow, the first term of the series is all of it."""
    return np.where(y < -40, np.exp(shape * y - special.gammaln(shape + 1)), gamma_cdf(shape, np.exp(y)))
