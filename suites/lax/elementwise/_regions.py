"""Ways to draw operands from one region of a function's domain."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from jax_conformance import dtypes, inputs
from jax_conformance.harness.model.formats import limits
from jax_conformance.harness.semantics.rules.elementwise.complex_plane import join

# Each takes a generator, a number of elements and a dtype. A Draw gives one operand, a Region all of them.
Draw = Callable[[Generator, int, str], np.ndarray]
Region = Callable[[Generator, int, str], tuple[np.ndarray, ...]]


def each(*draws: Draw) -> Region:
    """Independent operands."""
    return lambda rng, size, dtype: tuple(draw(rng, size, dtype) for draw in draws)


def every(*choices: Sequence[float]) -> Region:
    """Every combination of one value for each operand, repeated in random order."""
    rows = np.array(list(itertools.product(*choices)), np.float64)
    return lambda rng, size, dtype: tuple(rows[rng.permutation(size) % len(rows)].T)


def among(*values: float) -> Draw:
    return lambda rng, size, dtype: rng.choice(np.array(values, np.float64), size)


def uniform(low: float, high: float) -> Draw:
    return lambda rng, size, dtype: rng.uniform(low, high, size)


def binades(low: float, high: float) -> Draw:
    """Log-uniform from 2^low to 2^high, as far as the dtype has normal values there."""

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        info = limits(dtype)
        first, last = np.clip([low, high], info.minexp, info.maxexp - 0.01)
        return np.exp2(rng.uniform(first, last, size))

    return draw


def signed(draw: Draw) -> Draw:
    return lambda rng, size, dtype: draw(rng, size, dtype) * rng.choice([-1, 1], size)


def off_whole(low: float, high: float) -> Draw:
    """A small whole number plus a fraction, so that differences do not straddle a step or a kink."""
    return lambda rng, size, dtype: rng.integers(-4, 4, size) + rng.uniform(low, high, size)


def near(points: ArrayLike | Callable[[str], ArrayLike]) -> Draw:
    """Each point, and values on both sides at every distance from one ULP to an eighth of it."""

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        centres = rng.choice(np.asarray(points(dtype) if callable(points) else points, np.float64), size)
        distances = signed(uniform(3, limits(dtype).nmant + 3))(rng, size, dtype)
        return centres + centres * np.copysign(np.exp2(-np.abs(distances)), distances)

    return draw


def neighbours(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    """Two floats of any magnitude that are equal, opposite, or a few ULP from that."""
    x = dtypes.widen(dtypes.cast(ANY_NORMAL(rng, size, dtype), dtype))
    return x, (x + dtypes.spacing(x, dtype) * rng.integers(-2, 3, size)) * rng.choice([-1, 1, 1], size)


def bits_of(dtype: str) -> str:
    return f"uint{dtypes.bits(dtype)}"


def any_bits(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Uniform over bit patterns; all of them, if they fit."""
    if dtype == "bool":
        return rng.random(size) < 0.5
    count = 256 ** np.dtype(dtype).itemsize
    patterns = rng.permutation(size) if count <= size else rng.integers(count, size=size, dtype=np.uint64)
    return patterns.astype(bits_of(dtype)).view(dtype)


def any_length(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Integers whose number of digits is uniform."""
    return any_bits(rng, size, dtype) >> rng.integers(dtypes.bits(dtype), size=size).astype(dtype)


def integer_edges(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Half are the ends of the range, zero and their neighbours; half are powers of two and theirs."""
    powers = np.ones(size, dtype) << rng.integers(dtypes.bits(dtype), size=size).astype(dtype)
    others = powers * rng.choice([-1, 1], size).astype(dtype) + rng.integers(-1, 2, size).astype(dtype)
    return np.where(rng.random(size) < 0.5, inputs.integer_extremes(rng, (size,), dtype), others)


@dataclass(frozen=True)
class Band:
    """The values of one sign between two magnitudes, counted by their bit patterns."""

    edges: tuple[str, str]
    negative: bool

    def patterns(self, dtype: str) -> range:
        def pattern(value: float) -> int:
            return int(dtypes.cast(value, dtype).view(bits_of(dtype)))

        starts = {
            "subnormal": pattern(dtypes.tiny(dtype) * dtypes.eps(dtype)),
            "tiny": pattern(dtypes.tiny(dtype)),
            "small": pattern(2.0**-12),
            "moderate": pattern(0.5),
            "large": pattern(8.0),
            "huge": pattern(2.0**12),
            "infinity": pattern(dtypes.huge(dtype)) + 1,
            "nan": pattern(np.inf) + 1,
            "end": pattern(-0.0),
        }
        sign_bit = pattern(-0.0) if self.negative else 0
        low, high = (starts[edge] + sign_bit for edge in self.edges)
        return range(low, high)

    def __call__(self, rng: Generator, size: int, dtype: str) -> np.ndarray:
        """Every value if they fit; otherwise one from each of `size` equal strata, so every exponent."""
        span = self.patterns(dtype)
        stride = len(span) // size
        offsets = rng.permutation(size)
        if len(span) > size:
            slack = len(span) - stride * size
            offsets = offsets * stride + offsets * slack // (size - 1) + rng.integers(stride, size=size)
        patterns = (offsets % len(span)).astype(np.uint64) + np.uint64(span.start)
        return patterns.astype(bits_of(dtype)).view(dtype)


_EDGES = [*itertools.pairwise(["subnormal", "tiny", "small", "moderate", "large", "huge", "infinity"])]
# With the zeros and the infinities, these are all the bit patterns of a floating-point type.
BANDS = {
    prefix + edges[0]: Band(edges, negative)
    for prefix, negative in (("", False), ("negative_", True))
    for edges in [*_EDGES, ("nan", "end")]
}
SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan)
ANY_NORMAL = signed(binades(-np.inf, np.inf))
ORDINARY = signed(binades(-2, 1))


def parts(real: Draw, imaginary: Draw | None = None) -> Draw:
    """Complex values. The imaginary parts are drawn as the real ones are, unless stated."""

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        part = dtypes.real_of(dtype)
        return join(real(rng, size, part), (imaginary or real)(rng, size, part))

    return draw
