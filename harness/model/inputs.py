"""Input families: ways to fill an array of any shape and dtype from a random generator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance.harness.model import dtypes

__all__ = [
    "ALL",
    "FINITE",
    "Draw",
    "Family",
    "Inputs",
    "Shape",
    "boolean",
    "falling",
    "families",
    "family",
    "integer_extremes",
    "large",
    "large_mean",
    "nonzero",
    "normal",
    "outliers",
    "positive",
    "rising",
    "scaled",
    "shifted",
    "small",
    "small_positive",
    "uneven_rows",
    "with_infinities",
    "with_nan",
    "with_ties",
    "with_zeros",
    "zero_rows",
]

Shape = tuple[int, ...]
Draw = Callable[[Generator, Shape, str], np.ndarray]
# For each input's name, a function that builds the arguments of one call.
Inputs = Mapping[str, Callable[[Generator], tuple[Any, ...]]]


@dataclass(frozen=True)
class Family:
    name: str
    kinds: str
    draw: Draw

    def fits(self, dtype: str) -> bool:
        return dtypes.kind(dtype) in self.kinds

    def __call__(self, rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return dtypes.cast(self.draw(rng, shape, dtype), dtype)


def family(kinds: str) -> Callable[[Draw], Family]:
    """Declares a family for the dtype kinds (of b, i, u, f and c) in which it makes sense."""
    return lambda draw: Family(draw.__name__, kinds, draw)


def families(
    shape: Shape, dtype: str, chosen: Iterable[Family], *, others: Sequence[Shape] = (), draws: int = 1
) -> dict[str, Callable[[Generator], tuple[Any, ...]]]:
    """`draws` inputs from each chosen family that fits `dtype`. `others` are further operands' shapes."""

    def build(source: Family, rng: Generator) -> tuple[Any, ...]:
        return tuple(source(rng, each, dtype) for each in (shape, *others))

    return {
        source.name + (f"#{draw + 1}" if draw else ""): partial(build, source)
        for source in chosen
        if source.fits(dtype)
        for draw in range(draws)
    }


def _each_part(dtype: str, draw: Callable[[], Any]) -> np.ndarray:
    if dtypes.kind(dtype) != "c":
        return np.asarray(draw())
    values = np.array(draw(), np.complex128)
    values.imag = draw()
    return values


def _signs(rng: Generator, shape: Shape, dtype: str) -> Any:
    return 1 if dtypes.kind(dtype) == "u" else rng.choice([-1, 1], shape)


def _magnitudes(rng: Generator, shape: Shape, dtype: str, low: float, high: float) -> Any:
    """Log-uniform between two powers of the dtype's largest value, so that products still fit."""
    return dtypes.huge(dtype) ** rng.uniform(low, high, shape)


def _sprinkled(rng: Generator, shape: Shape, dtype: str, specials: Sequence[Any]) -> np.ndarray:
    """Normal values with at least one special value, at a density that varies from draw to draw.

    A lone special value is what a blocked kernel loses, and many would hide that.
    """
    values = normal(rng, shape, dtype).ravel()
    if values.size:
        count = int(max(1, values.size / 4) ** rng.random())
        places = rng.choice(values.size, count, replace=False)
        values[places] = np.resize(rng.permutation(dtypes.cast(specials, dtype)), count)
    return values.reshape(shape)


@family("biufc")
def normal(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Standard normal values; integers up to 100 in size; fair booleans."""
    if dtypes.is_inexact(dtype):
        return _each_part(dtype, lambda: rng.standard_normal(shape))
    if dtype == "bool":
        return boolean(rng, shape, dtype)
    return rng.integers(0, 101, shape) * _signs(rng, shape, dtype)


@family("iuf")
def positive(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return 2 ** rng.uniform(-3, 3, shape) if dtypes.is_inexact(dtype) else rng.integers(1, 101, shape)


@family("iufc")
def nonzero(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    real = dtypes.real_of(dtype)
    return _each_part(dtype, lambda: positive.draw(rng, shape, real) * _signs(rng, shape, dtype))


@family("iuf")
def small_positive(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    if dtypes.is_inexact(dtype):
        return _magnitudes(rng, shape, dtype, -0.4, -0.3)
    return rng.integers(1, 4, shape)


@family("iufc")
def small(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    real = dtypes.real_of(dtype)
    return _each_part(dtype, lambda: small_positive.draw(rng, shape, real) * _signs(rng, shape, dtype))


@family("iufc")
def large(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Floats whose squares still fit; integers from the whole range."""
    if dtypes.is_inexact(dtype):
        return _each_part(dtype, lambda: _magnitudes(rng, shape, dtype, 0.2, 0.3) * _signs(rng, shape, dtype))
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, np.dtype(dtype), endpoint=True)


@family("iufc")
def with_ties(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Whole numbers from -2 to 2. They repeat, and their sums are exact in any order."""
    return _each_part(dtype, lambda: rng.integers(0, 3, shape) * _signs(rng, shape, dtype))


@family("iufc")
def with_zeros(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return _sprinkled(rng, shape, dtype, [0.0, -0.0])


@family("fc")
def with_infinities(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return _sprinkled(rng, shape, dtype, [np.inf, -np.inf])


@family("fc")
def with_nan(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return _sprinkled(rng, shape, dtype, [np.nan])


@family("biufc")
def boolean(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Zeros and ones."""
    return rng.integers(0, 2, shape)


@family("iu")
def integer_extremes(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Both ends of the range, zero, and their neighbours."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    edges = {low, low + 1, max(low, -1), 0, 1, high // 2, high // 2 + 1, high - 1, high}
    return rng.choice(np.array(sorted(edges), dtype), shape)


# The families from here on break hand-written kernels, and are in neither FINITE nor ALL.
def scaled(factor: float) -> Family:
    """As far as the dtype has room for the sum of a few."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return min(factor, dtypes.huge(dtype) / 16) * normal.draw(rng, shape, dtype)

    return Family(f"scaled by {factor:.3g}" if factor < 1 else f"scaled by {factor}", "fc", draw)


def shifted(mean: float) -> Family:
    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        return np.clip(mean, -dtypes.huge(dtype) / 2, dtypes.huge(dtype) / 2) + normal.draw(rng, shape, dtype)

    return Family(f"shifted by {mean}", "fc", draw)


@family("fc")
def large_mean(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """The spread keeps half of the dtype's digits, so a variance from the mean square keeps none."""
    return 2 / dtypes.eps(dtype) ** 0.5 + normal.draw(rng, shape, dtype)


def _for_each_row(rng: Generator, shape: Shape, low: float, high: float) -> np.ndarray:
    return rng.uniform(low, high, (*shape[:-1], 1) if shape else ())


@family("fc")
def uneven_rows(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return 2 ** _for_each_row(rng, shape, -8, 4) * normal.draw(rng, shape, dtype)


@family("fc")
def zero_rows(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    is_zero = np.array(_for_each_row(rng, shape, 0, 1) < 1 / 4)
    is_zero.flat[:1] = is_zero.size > 1
    return np.where(is_zero, 0, normal.draw(rng, shape, dtype))


@family("fc")
def rising(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Along the longest axis, so that a running maximum changes in each tile."""
    later = int(np.argmax(shape[::-1] or [0]))
    ramp = np.linspace(-1, 1, shape[-1 - later]).reshape(-1, *[1] * later) if shape else 0
    return (4 if later else 64) * ramp + normal.draw(rng, shape, dtype)


@family("fc")
def falling(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.flip(rising.draw(rng, shape, dtype))


def outliers(axis: int, draw: int) -> Family:
    """One in each line along the axis. Draw by draw they take each place: the ends, then tiles' edges."""

    def drawn(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        values = normal.draw(rng, shape, dtype)
        if values.size < 2:
            return values
        lines = np.moveaxis(values, max(axis, -len(shape)), -1)
        *others, length = lines.shape
        # The largest power of two that divides a place, or the next one.
        edge = np.maximum(*((x & -x) for x in (np.arange(length), np.arange(1, length + 1))))
        edge[[0, -1]] = 2 * length
        count = values.size // length
        places = np.argsort(-edge, kind="stable")[(draw * count + np.arange(count)) % length]
        heights = rng.choice([8, 32, 256], (*others, 1))
        np.put_along_axis(lines, places.reshape(*others, 1), heights, -1)
        return values

    return Family("outliers", "fc", drawn)


FINITE = (normal, nonzero, positive, small, large, small_positive, with_ties, with_zeros, boolean)
ALL = (*FINITE, with_infinities, with_nan, integer_extremes)
