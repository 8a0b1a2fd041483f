"""Rows of logits and of masks, and how rows are laid along the axes of an array."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes
from jax_conformance.harness.semantics.composites.estimates import Axes
from jax_conformance.suites.nn._judging import Shape

Axis = int | Axes | None
# Takes a generator, the number of rows and their length, and a real dtype.
Rows = Callable[[Generator, Shape, str], Any]


@dataclass(frozen=True)
class Along:
    """An array, seen as rows that run along `axis`."""

    shape: Shape
    axis: Axis

    @property
    def axes(self) -> Axes:
        if self.axis is None:
            return tuple(range(len(self.shape)))
        return tuple(
            each % len(self.shape) for each in (self.axis if isinstance(self.axis, tuple) else [self.axis])
        )

    @property
    def others(self) -> Axes:
        return tuple(each for each in range(len(self.shape)) if each not in self.axes)

    @property
    def reduced(self) -> Shape:
        return tuple(self.shape[each] for each in self.others)

    @property
    def kept(self) -> Shape:
        return tuple(1 if each in self.axes else size for each, size in enumerate(self.shape))

    @property
    def rows(self) -> Shape:
        return math.prod(self.reduced), math.prod(self.shape[each] for each in self.axes)

    def laid(self, rows: np.ndarray) -> np.ndarray:
        order = (*self.others, *self.axes)
        return rows.reshape([self.shape[each] for each in order]).transpose(np.argsort(order).tolist()).copy()

    def first_row(self, array: np.ndarray) -> np.ndarray:
        """It broadcasts to the whole."""
        return array[tuple(np.s_[:] if each in self.axes else np.s_[:1] for each in range(array.ndim))]


def one_in_each(rng: Generator, shape: Shape) -> Any:
    return np.arange(shape[-1]) == rng.integers(max(shape[-1], 1), size=(*shape[:-1], 1))


def random_mask(rng: Generator, shape: Shape, dtype: str = "") -> Any:
    """Each row has a density of its own, and keeps something."""
    return (rng.random(shape) < rng.uniform(0.1, 0.9, (*shape[:-1], 1))) | one_in_each(rng, shape)


def late_mask(rng: Generator, shape: Shape, dtype: str = "") -> Any:
    """Hides the first blocks of each row, where an online softmax has no maximum yet."""
    length = shape[-1]
    return np.arange(length) >= rng.integers(length // 2, max(length, 1), (*shape[:-1], 1))


def _some_rows(rng: Generator, shape: Shape) -> Any:
    """At least one row, and from two rows on not all of them."""
    return (rng.permutation(shape[0]) % 3 == 0)[:, None]


def normal(rng: Generator, shape: Shape, dtype: str) -> Any:
    return 2 * rng.standard_normal(shape)


def _wide(rng: Generator, shape: Shape, dtype: str) -> Any:
    """The smallest probabilities underflow."""
    return rng.uniform(-0.6, 0.6, shape) * np.log(dtypes.tiny(dtype))


def _offsets(rng: Generator, shape: Shape, dtype: str) -> Any:
    """From where exp leaves the range, to where the dtype holds few fractions."""
    least = 1.2 * np.log(dtypes.huge(dtype))
    return np.exp(rng.uniform(np.log(least), np.log(max(0.25 / dtypes.eps(dtype), least)), (shape[0], 1)))


def _huge(rng: Generator, shape: Shape, dtype: str) -> Any:
    sizes = dtypes.huge(dtype) ** np.linspace(1, 0.3, shape[0])[:, None]
    return rng.uniform(-1, 1, shape) * sizes


def _huge_ties(rng: Generator, shape: Shape, dtype: str) -> Any:
    """Adding the logarithm of the sum leaves such a maximum as it is."""
    return rng.choice([-1, 0.5, 1], shape) * dtypes.huge(dtype) ** rng.uniform(0.5, 1, (shape[0], 1))


def _lowest(rng: Generator, shape: Shape, dtype: str) -> Any:
    """The usual additive mask."""
    kept = random_mask(rng, shape) & ~_some_rows(rng, shape)
    return np.where(kept, normal(rng, shape, dtype), -dtypes.huge(dtype))


def _peak(place: Callable[[Generator, Shape], Any], height: float) -> Rows:
    """One logit whose weight is about exp(height) times that of the others together."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> Any:
        return np.where(place(rng, shape), np.log(shape[1] + 1) + height, rng.standard_normal(shape))

    return draw


def _last(rng: Generator, shape: Shape) -> Any:
    return np.arange(shape[1]) == shape[1] - 1


def _with(value: float, place: Callable[[Generator, Shape], Any]) -> Rows:
    return lambda rng, shape, dtype: np.where(place(rng, shape), value, normal(rng, shape, dtype))


def _once_in_some_rows(rng: Generator, shape: Shape) -> Any:
    return one_in_each(rng, shape) & _some_rows(rng, shape)


FINITE_LOGITS: dict[str, Rows] = {
    "normal": normal,
    "wide": _wide,
    "far_above": lambda rng, shape, dtype: normal(rng, shape, dtype) + _offsets(rng, shape, dtype),
    "far_below": lambda rng, shape, dtype: normal(rng, shape, dtype) - _offsets(rng, shape, dtype),
    "huge": _huge,
    "huge_ties": _huge_ties,
    "lowest": _lowest,
    "ties": lambda rng, shape, dtype: rng.integers(-2, 3, shape).astype(float),
    "equal": lambda rng, shape, dtype: np.zeros(shape) + rng.integers(-2, 3, (shape[0], 1)),
    "rising": lambda rng, shape, dtype: rng.standard_normal(shape) + np.linspace(-20, 20, shape[1]),
    "late_maximum": _peak(_last, 1),
    "one_dominant": _peak(one_in_each, 12),
}
# The functions have derivatives here, as limits.
SMOOTH_LOGITS = FINITE_LOGITS | {
    "minus_infinity": _with(-np.inf, lambda rng, shape: ~random_mask(rng, shape)),
    "leading_minus_infinity": _with(-np.inf, lambda rng, shape: ~late_mask(rng, shape)),
}
LOGITS = SMOOTH_LOGITS | {
    "only_minus_infinity": _with(-np.inf, _some_rows),
    "plus_infinity": _with(np.inf, _once_in_some_rows),
    "nan": _with(np.nan, _once_in_some_rows),
}
MASKS: dict[str, Rows] = {
    "leading_masked": late_mask,
    "one_unmasked": lambda rng, shape, dtype: one_in_each(rng, shape),
    "wholly_masked": lambda rng, shape, dtype: random_mask(rng, shape) & ~_some_rows(rng, shape),
}
