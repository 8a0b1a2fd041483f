"""What a key yields at chosen places of a draw, and the check that a device agrees."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from jax_conformance import Measure, dtypes
from jax_conformance.harness.model.formats import is_paired
from jax_conformance.harness.semantics.composites.intervals import Interval, ulps_of
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.harness.semantics.rules import generators
from jax_conformance.suites.random._keys import DEFAULT

# Most samplers compile several times faster with this generator, whose rounds are not a loop.
QUICK_IMPL = "philox2x32"
# A round of the gamma sampler rejects at most one candidate in twenty.
GAMMA_ROUNDS = 2


@dataclass(frozen=True)
class Source:
    """The elements at the row-major `places` of a draw of `size` elements."""

    # One key, or one for each place.
    key: np.ndarray
    places: np.ndarray
    size: int
    dtype: str
    impl: str = DEFAULT

    @classmethod
    def whole(cls, key: np.ndarray, shape: tuple[int, ...], dtype: str, impl: str = DEFAULT) -> "Source":
        return cls(key, np.arange(math.prod(shape)).reshape(shape), math.prod(shape), dtype, impl)

    def split(self, count: int = 2) -> list["Source"]:
        return [replace(self, key=generators.fold_in(self.impl, self.key, child)) for child in range(count)]

    def layer(self, number: int) -> "Source":
        """The same places in one layer of a draw that has a further leading axis."""
        return replace(self, places=self.places + number * self.size)

    def vectors(self, length: int) -> "Source":
        """The same places in a draw that has a further last axis."""
        places = self.places[..., None] * length + np.arange(length)
        return replace(self, key=self.key[..., None, :], places=places, size=self.size * length)

    def bits(self, width: int) -> np.ndarray:
        return generators.condense(generators.blocks_at(self.impl, self.key, self.places), width)

    def two_words(self, width: int) -> list[np.ndarray]:
        """What `bits(num_streams=2)` gives."""
        if width == 64:
            return [child.bits(width) for child in self.split()]
        return list(np.moveaxis(generators.blocks_at(self.impl, self.key, self.places), -1, 0))

    def exactly(self, values: Any) -> Interval:
        return Interval.exactly(values, self.dtype)

    def unit(self, extra_bits: int = 0) -> Interval:
        """Uniform on [0, 1): the leading bits of a word, as many as the fraction of the dtype holds."""
        fraction = dtypes.finfo(self.dtype).nmant
        width = 8 if fraction < 8 else dtypes.finfo(self.dtype).bits
        kept = fraction + extra_bits
        draws = (self.bits(width) >> (width - kept)) * 2.0**-kept
        if not is_paired(self.dtype):
            return self.exactly(draws)
        # The bits make a value in [1, 2), of which a pair of floats does not hold the last.
        slack = dtypes.eps(self.dtype) / 2
        return Interval(np.maximum(draws - slack, 0), draws + slack, self.dtype)

    def uniform(self, low: Any, high: Any) -> Interval:
        low, high = (end if isinstance(end, Interval) else self.exactly(end) for end in (low, high))
        return (self.unit() * (high - low) + low).at_least(low)

    def positive_unit(self) -> Interval:
        """From the least normal value on. A compiler may fold that offset into another and lose it."""
        tiny = dtypes.tiny(self.dtype)
        return self.uniform(tiny, 1).hull(self.unit().at_least(tiny))

    def signed_unit(self) -> Interval:
        return self.uniform(dtypes.eps(self.dtype) / 2 - 1, 1)

    def normal(self, mode: str = "low") -> Interval:
        if mode == "low":
            return math.sqrt(2) * self.signed_unit().erfinv()
        # A sign bit, and then the midpoint of a cell of the size's own distribution function.
        working = "float64" if self.dtype == "float64" else "float32"
        width = dtypes.finfo(working).bits
        words = self.two_words(width) if mode == "highest" else [self.bits(width)]
        digits = [(words[0] << 1) >> 1, *words[1:]]
        flipped = [(~words[0] << 1) >> 1, *(~word for word in words[1:])]
        below, above = (
            sum(word * 2.0 ** (1 - width * (at + 1)) for at, word in enumerate(each))
            + 2.0 ** (-width * len(words))
            for each in (digits, flipped)
        )
        size = np.where(below < 0.5, math.sqrt(2) * special.erfinv(below), -special.ndtri(above / 2))
        draws = Interval.exactly(np.where(words[0] >> (width - 1), -size, size), working)
        # The tails are a function of a logarithm, and have its error too.
        return draws.within(ulps_of("erf_inv", working) + 2 + excess("log", working)).to(self.dtype)

    def complex_normal(self, mode: str = "low") -> list[Interval]:
        """The real and the imaginary part. A complex division rounds more often than a real one."""
        return [(part.normal(mode) / math.sqrt(2)).within(2) for part in self.split()]

    def generalized_normal(self, p: Interval) -> Interval:
        sizes, signs = self.split()
        return signs.sign() * sizes.gamma(1 / p) ** (1 / p)

    def offsets(self, span: Any, width: int) -> np.ndarray:
        """Integers below `span`, from two words in wrapping arithmetic. A span of 0 stands for 2^width."""
        high, low = (child.bits(width) for child in self.split())
        span = np.asarray(span, low.dtype)
        modulus = np.where(span == 0, 1, span)
        weight = np.array(2 ** (width // 2), low.dtype) % modulus
        return np.where(
            span == 0, low, (high % modulus * (weight * weight % modulus) + low % modulus) % modulus
        )

    def exponential(self) -> Interval:
        return -(-self.unit()).log1p()

    def sign(self) -> Interval:
        """A fair sign, which is drawn in JAX's default floating type whatever the dtype."""
        width = 64 if self.dtype in dtypes.NEEDS_X64 else 32
        return self.exactly(np.where(self.bits(width) >> (width - 1), -1, 1))

    def gumbel(self, mode: str = "low") -> Interval:
        tiny = dtypes.tiny(self.dtype)
        if mode == "low":
            return -(-self.positive_unit().log()).log()
        if mode == "highest" and self.dtype == "float32":
            # 64 bits, cut to a float at their distance from the nearer end of (0, 1).
            word = generators.join(*self.two_words(32))
            upper = word >> 63 == 1
            distance = np.where(upper, -word, word) * 2.0**-64
            near = Interval(distance * (1 - dtypes.eps(self.dtype)), distance, self.dtype)
            return -(-self.exactly(upper).choose(near.log(), (-near).log1p())).log()
        coarse, fine, step = self.unit(), self.layer(1).unit(), dtypes.eps(self.dtype)
        # Releases differ in the offset that keeps the sum from zero.
        offset = Interval(np.array(tiny), np.array(max(tiny, step**2 / 2)), self.dtype)
        return -(-(-(coarse < 0.5).choose(coarse + step * fine + offset, coarse)).log1p()).log()

    def _gamma_parts(self, a: Interval) -> tuple[Interval, Interval, "Source"]:
        """Marsaglia and Tsang's d and v³ for a shape of at least 1, and the source of the boost below 1.

        An element is free if rounding could decide a rejection, or if its first rounds all reject.
        """
        own = Source.whole(generators.fold_in(self.impl, self.key, self.places), (), self.dtype, self.impl)
        chain, boost = own.split()
        d = (a < 1).choose(a + 1, a) - 1 / 3
        c = (1 / 3) / d.sqrt()
        cubes, pending = self.exactly(np.nan), np.ones(self.places.shape, bool)
        for _ in range(GAMMA_ROUNDS):
            chain, normals, uniforms = chain.split(3)
            x, u = normals.split()[1].normal(), uniforms.unit()
            v, xx = 1 + x * c, x.square()
            cube = v * v * v
            squeezed, exact = u < 1 - 0.0331 * xx.square(), u.log() < xx * 0.5 + d * (1 - cube + cube.log())
            pending = pending & (v.low > 0)
            surely_accepted = (squeezed.low == 1) | (exact.low == 1)
            surely_rejected = (squeezed.high == 0) & (exact.high == 0)
            cubes = self.exactly(pending & surely_accepted).choose(cube, cubes)
            pending &= surely_rejected
        return d, cubes, boost

    def gamma(self, a: Interval) -> Interval:
        d, cubes, boost = self._gamma_parts(a)
        return d * cubes * (a < 1).choose((1 - boost.unit()) ** (1 / a), 1)

    def loggamma(self, a: Interval) -> Interval:
        d, cubes, boost = self._gamma_parts(a)
        return d.log() + cubes.log() + (a < 1).choose(-boost.exponential() * (1 / a), 0)


def rejection_logarithms(*sizes: float) -> float:
    """A gamma of shape a, or a binomial of a trials, is accepted by a · log(1 + z / √a) for a normal z."""
    return 4 * math.sqrt(max(sizes))


def places_to_compare(draws: np.ndarray, count: int) -> np.ndarray:
    """Row-major places: all if they are few, else an even spread, both ends and the most extreme draws."""
    if draws.size <= count:
        return np.arange(draws.size)
    edge = 32
    flat = draws.ravel()
    least, greatest = np.partition(flat, edge)[edge], np.partition(flat, -edge)[-edge]
    chosen = (flat < least) | (flat > greatest)
    chosen[np.linspace(0, draws.size - 1, count).astype(np.intp)] = True
    chosen[:edge] = chosen[-edge:] = True
    return np.flatnonzero(chosen)


def agrees(
    differs: np.ndarray, places: np.ndarray, describe: Callable[[int], str], error: float = 1
) -> Measure:
    """The check named `stream`. A failure tells the first place that differs."""
    if not differs.any():
        return Measure("stream", 0.0, 0.0)
    first = int(differs.argmax())
    tally = f"{np.count_nonzero(differs)} of {differs.size} compared differ"
    return Measure(
        "stream", float(error), 0.0, f"stream changed: draw {places.flat[first]} {describe(first)} ({tally})"
    )


def stream(observed: np.ndarray, expected: Interval, places: np.ndarray) -> Measure:
    """The error is in ULPs, or for integers in units, outside the legal interval."""
    low, high = (np.broadcast_to(end, observed.shape).ravel() for end in (expected.low, expected.high))
    got = observed.ravel()
    differs = ~((low <= got) & (got <= high) | np.isnan(low) | np.isnan(high))
    nearest = np.clip(got[differs], low[differs], high[differs])
    errors = np.abs(got[differs] - nearest) / (
        dtypes.spacing(nearest, expected.dtype) if got.dtype.kind == "f" else 1
    )
    worst = np.where(np.isnan(errors), np.inf, errors).max(initial=0)
    return agrees(differs, places, lambda i: f"is {got[i]}, and its bits give {low[i]} to {high[i]}", worst)


def same_stream(observed: np.ndarray, expected: np.ndarray, places: np.ndarray) -> Measure:
    """For values that are moved or counted, and so have no legal rounding."""
    return agrees(
        observed != expected, places, lambda i: f"is {observed.flat[i]}, and its bits give {expected.flat[i]}"
    )
