"""Judges draws against a law, by exact or rigorous bounds that hold at any sample size.

The draws are counted once, against edges at the law's quantiles. The output's rounding makes the chance
of falling below an edge an interval, and each check allows every value in that interval.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special, stats

from jax_conformance import Measure, dtypes
from jax_conformance.harness.semantics.registry import excess_of_program
from jax_conformance.suites.random._significance import ALPHA
from jax_conformance.suites.random.samplers._laws import Law, Table, is_discrete

BULK_BINS = 64
# Below this chance, counted from the nearer end, an edge belongs to a tail.
TAIL = 1 / 32
# A discrete law that spans no more values than this has each of them counted.
MOST_CELLS = 1024
# With fewer draws than this, only the support and the outliers are judged.
FEWEST_DRAWS = 256
# Outliers are counted up to this many at each end.
MOST_OUTLIERS = 32
MOMENTS = ("mean", "variance", "skewness", "kurtosis")
LAGS = (1, 2, 128, 1024)
SEGMENTS = 32


def judge(
    draws: np.ndarray, law: Law, dtype: str, *, abs_error: float = 0.0, of: str = "", logarithms: float = 0.0
) -> Iterator[Measure]:
    """Every check of independent draws that were rounded to `dtype`.

    A quantity derived from several outputs has a further `abs_error`, and is named by `of`.
    `logarithms` is the size of those that a sampler compares to accept or reject a draw.
    """
    excess = excess_of_program()
    rounding = _Rounding(
        dtype=dtype,
        abs_error=abs_error,
        discrete=is_discrete(law),
        # Such a draw may be the exponential of its own logarithm, whose size magnifies the error.
        rel_error=excess * (1 + math.log1p(logarithms)),
        chance_factor=math.exp(min(excess * (1 + logarithms), 700)),
    )
    for measure in _measures(np.ravel(draws), law, rounding):
        yield replace(measure, detail=f"{of}: {measure.detail}") if of and not measure.ok else measure


@dataclass(frozen=True)
class _Rounding:
    """A true value may be returned as either of its neighbours in `dtype`, or as zero if subnormal."""

    dtype: str
    abs_error: float
    discrete: bool
    # On a device whose functions are less accurate than usual: by what share of itself a draw may be
    # further off, and by what factor the chance of any event.
    rel_error: float
    chance_factor: float

    def error_at(self, x: Any) -> Any:
        if self.discrete or not self.rel_error:
            return self.abs_error
        return self.abs_error + self.rel_error * np.nan_to_num(np.abs(x), posinf=0)

    def nearest(self, x: np.ndarray) -> np.ndarray:
        if not dtypes.is_inexact(self.dtype):
            return x
        largest = dtypes.huge(self.dtype)
        return dtypes.widen(dtypes.cast(np.clip(x, -largest, largest), self.dtype))

    def surely_at_most(self, x: np.ndarray) -> np.ndarray:
        """True values up to this are returned as `x` or less."""
        if not dtypes.is_inexact(self.dtype):
            return x
        return np.where(x < 0, np.minimum(x, -dtypes.tiny(self.dtype)), x) - self.error_at(x)

    def possibly_at_most(self, x: np.ndarray) -> np.ndarray:
        """True values beyond this are returned as more than `x`."""
        if not dtypes.is_inexact(self.dtype):
            return x
        largest = dtypes.huge(self.dtype)
        step = dtypes.spacing(np.where(x < 0, np.nextafter(x, 0), x), self.dtype)
        beyond = np.where(x >= largest, np.inf, np.maximum(x + step, -largest))
        beyond = np.where(x >= 0, np.maximum(beyond, dtypes.tiny(self.dtype)), beyond) + self.error_at(x)
        return np.ceil(beyond) - 1 if self.discrete else beyond


@dataclass(frozen=True)
class _Tally:
    """For each edge: how many of the draws are at most that, and bounds on the chance of it."""

    size: int
    edges: np.ndarray
    counts: np.ndarray
    least: np.ndarray
    most: np.ndarray

    def expectation(self, scores: np.ndarray) -> tuple[float, float]:
        """Bounds on the mean of a score that is constant on each bin, from summation by parts."""
        drops = -np.diff(scores)
        ends = drops * self.least, drops * self.most
        return scores[-1] + np.minimum(*ends).sum(), scores[-1] + np.maximum(*ends).sum()


def _measures(draws: np.ndarray, law: Law, rounding: _Rounding) -> Iterator[Measure]:
    yield _support(draws, law, rounding)
    ordered = np.sort(draws.astype(np.float64))
    yield _outliers(ordered, law, rounding)
    if draws.size >= FEWEST_DRAWS:
        tally = _tally(ordered, law, rounding)
        yield from _frequencies(tally)
        yield _moments(tally)
        yield _independence(draws, ordered[draws.size // 2])


def _support(draws: np.ndarray, law: Law, rounding: _Rounding) -> Measure:
    low, high = law.support()
    if dtypes.is_inexact(rounding.dtype):
        floor = -rounding.possibly_at_most(np.array(-float(low)))
        ceiling = rounding.possibly_at_most(np.array(float(high)))
        # An end that the dtype holds exactly needs no allowance.
        holds_low, holds_high = (rounding.nearest(np.array(float(end))) == end for end in (low, high))
        low = low - rounding.error_at(low) if holds_low else min(low, floor)
        high = high + rounding.error_at(high) if holds_high else max(high, ceiling)
    inside = (draws >= low) & (draws <= high)
    if rounding.discrete and draws.dtype.kind == "f":
        inside &= draws == np.floor(draws)
    if isinstance(law, Table):
        inside &= law.pmf(draws) > 0
    strays = np.flatnonzero(~inside)
    detail = f"draw {strays[0]} is {draws[strays[0]]}, which cannot occur" if strays.size else ""
    return Measure("support", strays.size, 0, detail)


def _outliers(ordered: np.ndarray, law: Law, rounding: _Rounding) -> Measure:
    """The chance that any of n draws lies as far out as x is at most n · P(X as far out as x)."""
    low, high = law.support()
    # What lies outside the support is another check's finding. A finite end of a continuous law, or the value
    # next to it, is where an inverse CDF sends the least uniform, so a draw there is no outlier.
    if rounding.discrete:
        first, last = low - 0.5, high + 0.5
    else:
        first, last = rounding.possibly_at_most(np.array([low, -high], float)) * [1, -1]
    start = np.searchsorted(ordered, first, "right") if np.isfinite(low) else 0
    stop = np.searchsorted(ordered, last) if np.isfinite(high) else np.searchsorted(ordered, np.inf, "right")
    lowest, highest = ordered[start:stop][:MOST_OUTLIERS], ordered[start:stop][::-1][:MOST_OUTLIERS]
    reach = -rounding.possibly_at_most(-highest)
    # Past 2⁵³ an integer may have been rounded up on its way here.
    below = np.ceil(np.nextafter(reach, -np.inf)) - 1 if rounding.discrete else reach
    chances = np.append(law.cdf(rounding.possibly_at_most(lowest)), law.sf(below))
    far = np.flatnonzero(~(ordered.size * chances * rounding.chance_factor >= ALPHA / 2))
    if not far.size:
        return Measure("outliers", 0, 0)
    detail = (
        f"drew {np.append(lowest, highest)[far[0]]}; a draw so far out has a chance of {chances[far[0]]:.2g}"
    )
    return Measure("outliers", far.size, 0, detail)


@lru_cache(maxsize=16)
def _edges(law: Law, size: int, rounding: _Rounding) -> np.ndarray:
    # Each tail is halved in two steps until it should hold four draws.
    tails = 2 ** -np.arange(-math.log2(TAIL) + 0.5, math.log2(size / 4), 0.5)
    edges = law.ppf(np.concatenate([tails, np.arange(1, BULK_BINS) / BULK_BINS, 1 - tails]))
    if rounding.discrete:
        few = np.ptp(edges) <= MOST_CELLS
        edges = np.arange(edges.min() - 1, edges.max() + 1) if few else np.append(edges, edges.min() - 1)
    return np.unique(rounding.nearest(edges))


def _tally(ordered: np.ndarray, law: Law, rounding: _Rounding) -> _Tally:
    edges = _edges(law, ordered.size, rounding)
    least, most = law.cdf(np.stack([rounding.surely_at_most(edges), rounding.possibly_at_most(edges)]))
    counts = np.searchsorted(ordered, edges, side="right")
    least, most, factor = np.minimum(least, most), np.maximum(least, most), rounding.chance_factor
    if factor > 1:
        least = np.maximum(least / factor, 1 - (1 - least) * factor)
        most = np.minimum(most * factor, 1 - (1 - most) / factor)
    return _Tally(ordered.size, edges, counts, least, most)


def _worst(check: str, errors: np.ndarray, bounds: np.ndarray, describe: Callable[[int], str]) -> Measure:
    """The largest error that breaks its bound, so that a limitation can cap it; else the nearest miss."""
    broken = ~(errors <= bounds)
    at = int(np.argmax(np.where(broken, errors, -1) if broken.any() else errors / np.maximum(bounds, 1e-300)))
    return Measure(check, float(errors[at]), float(bounds[at]), describe(at) if broken.any() else "")


def count_bounds(size: int, least: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Exact binomial limits that the counts of all these events keep, but for a chance of ALPHA."""
    each = ALPHA / (2 * len(least))
    return stats.binom.ppf(each, size, least), stats.binom.isf(each, size, most)


def _shares(
    check: str,
    size: int,
    counts: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    event: Callable[[int], str],
) -> Measure:
    """The error is how far an event's share of the draws lies from its chance."""
    least, most = np.clip(least, 0, 1), np.clip(most, 0, 1)
    fewest, greatest = count_bounds(size, least, most)
    shares = counts / size
    over = shares > most
    errors = np.maximum(np.where(over, shares - most, least - shares), 0)
    bounds = np.maximum(np.where(over, greatest / size - most, least - fewest / size), 0)
    return _worst(
        check,
        errors,
        bounds,
        lambda i: (
            f"{counts[i]} of {size} draws are {event(i)}; expected {fewest[i]:.0f} to {greatest[i]:.0f}"
        ),
    )


def _frequencies(tally: _Tally) -> Iterator[Measure]:
    edges, counts, least, most = tally.edges, tally.counts, tally.least, tally.most
    in_tail = (most < TAIL) | (least > 1 - TAIL)
    if (outer := np.flatnonzero(in_tail)).size:
        yield _shares(
            "tails", tally.size, counts[outer], least[outer], most[outer], lambda i: f"≤ {edges[outer[i]]}"
        )
    if (inner := np.flatnonzero(~in_tail)).size:
        # All that lies below each edge shows a drift, and each bin alone shows a hole or a spike.
        upper = np.concatenate([inner, inner[1:]])
        lower = np.concatenate([np.zeros_like(inner), inner[:-1] + 1])
        starts = np.append(-np.inf, edges)
        yield _shares(
            "bulk",
            tally.size,
            counts[upper] - np.append(0, counts)[lower],
            least[upper] - np.append(0, most)[lower],
            most[upper] - np.append(0, least)[lower],
            lambda i: f"in ({starts[lower[i]]}, {edges[upper[i]]}]",
        )


def bernstein(size: float, variance: float, reach: float, chance: float) -> float:
    """How far a mean of `size` terms, each within `reach` of its own mean, strays with at most `chance`."""
    exponent = math.log(2 / chance)
    skew = reach * exponent / 3
    return (skew + math.sqrt(skew**2 + 2 * size * variance * exponent)) / size


def _moments(tally: _Tally) -> Measure:
    """Neyman's smooth test: Hermite moments of the normal score of each draw's bin.

    Scores are bounded, so this holds for laws with no moments too. For a normal law these are its moments.
    """
    chances = np.concatenate([[0], (tally.least + tally.most) / 2, [1]])
    rarest = 1 / tally.size
    normal_scores = special.ndtri(np.clip((chances[1:] + chances[:-1]) / 2, rarest, 1 - rarest))
    shares = np.diff(tally.counts, prepend=0, append=tally.size) / tally.size
    shifts, bounds = np.zeros((2, len(MOMENTS)))
    for at in range(len(MOMENTS)):
        scores = special.eval_hermitenorm(at + 1, normal_scores) / math.sqrt(math.factorial(at + 1))
        low, high = tally.expectation(scores)
        observed = shares @ scores
        variance = max(tally.expectation((scores - (low + high) / 2) ** 2)[1], 0)
        shifts[at] = observed - np.clip(observed, low, high)
        bounds[at] = bernstein(tally.size, variance, np.ptp(scores), ALPHA / len(MOMENTS))
    return _worst(
        "moments",
        np.abs(shifts),
        bounds,
        lambda i: f"the {MOMENTS[i]} of the normal scores is off by {shifts[i]:+.3g}, in standard units",
    )


def _independence(draws: np.ndarray, median: float) -> Measure:
    """Whether being above the median depends on another draw, or on the place in the array.

    Given the totals each count is hypergeometric, whatever the law, and so no wilder than a binomial.
    """
    above = draws > median
    if not above.any():
        above = draws >= median
    # For each: how many were chosen, how many of those are above, and the share above of all that might be.
    tables: dict[str, tuple[Any, Any, Any]] = {}
    count = np.count_nonzero
    for lag in (*LAGS, draws.size // 4, draws.size // 2):
        pairs = above[: draws.size - draws.size % (2 * lag)].reshape(-1, 2, lag)
        first, second = pairs[:, 0].ravel(), pairs[:, 1].ravel()
        share = count(first) / max(first.size, 1)
        tables[f"draws {lag} apart depend on each other"] = count(second), count(first & second), share
    share = count(above) / above.size
    for number, part in enumerate(np.array_split(above, SEGMENTS)):
        tables[f"part {number + 1} of {SEGMENTS} is unlike the rest"] = part.size, count(part), share
    errors, bounds = np.zeros((2, len(tables)))
    for at, (chosen, hits, share) in enumerate(tables.values()):
        if chosen:
            errors[at] = abs(hits / chosen - share)
            bounds[at] = bernstein(chosen, share * (1 - share), 1, ALPHA / len(tables))
    return _worst("independence", errors, bounds, lambda i: list(tables)[i])
