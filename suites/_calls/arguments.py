"""The kinds of argument that a row can name, and the values that fill them.

Axes are written as in `einsum`: a letter is a size that a case may change, and a digit is itself.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes, inputs

Family = inputs.Family
Shape = inputs.Shape

# `e` has room for every pair of EDGES, and `t` for several segments of a signal.
SIZES = {"k": 3, "m": 4, "n": 5, "p": 11, "t": 43, "e": 256}
_INTEGER_EDGES = (-12, -3, -2, -1, 0, 1, 2, 3, 7, 12)
_FLOAT_EDGES = (0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 2.5, -3, math.inf, -math.inf, math.nan)


@dataclass(frozen=True)
class Drawing:
    """All that one argument of one input is made from."""

    rng: Generator
    shape: Shape
    dtype: str
    family: Family
    sizes: Mapping[str, int]

    def values(self) -> np.ndarray:
        return self.family(self.rng, self.shape, self.dtype)


@dataclass(frozen=True)
class Array:
    """An argument that the device gets at run time."""

    axes: str
    draw: Callable[[Drawing], np.ndarray] = Drawing.values
    # Whether it has the case's dtype, and so is promoted and differentiated.
    is_data: bool = True
    # Whether it is not data, and yet is rounded on its way.
    is_rounded: bool = False

    # In a case's id, if it is the value of an option.
    name: str = "array"

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in self.axes)


@dataclass(frozen=True)
class Named:
    """The value of an option, where it cannot stand in a case's id."""

    name: str
    value: Any


def named(**values: Any) -> list[Any]:
    return [replace(x, name=name) if isinstance(x, Array) else Named(name, x) for name, x in values.items()]


def mask(axes: str) -> Array:
    return Array(axes, lambda d: np.asarray(d.rng.random(d.shape) < 0.6), is_data=False, name="mask")


def whole(axes: str, low: int, high: int, dtype: str = "int32") -> Array:
    """From `low` to `high` inclusive."""
    return Array(axes, lambda d: np.asarray(d.rng.integers(low, high + 1, d.shape), dtype), is_data=False)


def index(axes: str, into: str, *, beyond: int = 0, is_distinct: bool = False) -> Array:
    """Places along the axis `into`, counted from either end."""

    def draw(d: Drawing) -> np.ndarray:
        size = math.prod(d.sizes[axis] for axis in into)
        if is_distinct:
            rows = d.rng.permuted(np.broadcast_to(np.arange(size), (*d.shape[:-1], size)), axis=-1)
            return (rows[..., : d.shape[-1]] - size * d.rng.integers(0, 2, d.shape)).astype(np.int32)
        return np.asarray(d.rng.integers(-size - beyond, size + beyond, d.shape), np.int32)

    return Array(axes, draw, is_data=False)


def eighths(axes: str, low: float, high: float) -> Array:
    """Floats that often land on a threshold, and never near one."""

    def draw(d: Drawing) -> np.ndarray:
        dtype = "float64" if d.dtype in dtypes.NEEDS_X64 else "float32"
        return np.asarray(low + (high - low) * d.rng.integers(0, 9, d.shape) / 8, dtype)

    return Array(axes, draw, is_data=False)


def of_family(axes: str, family: Family) -> Array:
    return Array(axes, lambda d: replace(d, family=family).values())


def ordered(axes: str) -> Array:
    return Array(axes, lambda d: dtypes.cast(np.sort(dtypes.widen(d.values())), d.dtype))


def ascending(axes: str, start: float = -2) -> Array:
    """In uneven steps of whole numbers, or of quarters."""

    def draw(d: Drawing) -> np.ndarray:
        steps = d.rng.integers(2, 6, d.shape) / (4 if dtypes.is_inexact(d.dtype) else 2)
        return dtypes.cast(np.cumsum(steps, -1) + start * (dtypes.kind(d.dtype) != "u"), d.dtype)

    return Array(axes, draw)


def descending(axes: str) -> Array:
    return Array(axes, lambda d: ascending(axes).draw(d)[..., ::-1].copy(), name="descending")


weights = partial(of_family, family=inputs.positive)

# Gives the family of the argument at a position.
Values = Callable[[int], Family]


def spaced(low: float, high: float, position: int) -> Family:
    """Far from each other, from round numbers and from another argument's values, and so from most kinks."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        cells = 2 ** math.ceil(math.log2(max(math.prod(shape), 16)))

        def part() -> np.ndarray:
            places = rng.choice(cells, shape, replace=False) + 0.15 + 0.2 * (position % 4)
            return np.asarray(low + (high - low) * (places + rng.uniform(0, 0.1, shape)) / cells)

        return part() + 1j * part() if dtypes.kind(dtype) == "c" else part()

    return Family("spaced", "fc", draw)


def edges(position: int) -> Family:
    """Each type's ends, and the values at which functions change. Two arguments go through all pairs."""

    def draw(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
        if dtypes.is_inexact(dtype):
            huge = dtypes.huge(dtype)
            values = dtypes.cast([*_FLOAT_EDGES, huge, -huge, 4 * dtypes.tiny(dtype)], dtype)
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            ends = [low, low + 1, high // 2, high // 2 + 1, high - 1, high]
            values = np.concatenate([np.array(_INTEGER_EDGES).astype(dtype), np.array(ends, dtype)])
        places = np.arange(size := math.prod(shape))
        # An argument that is too short for all pairs takes a sample.
        places = (
            places // len(values) ** (position % 2) if size >= SIZES["e"] else rng.permutation(places + size)
        )
        return np.asarray(values[places % len(values)].reshape(shape))

    return Family("edges", "iuf", draw)


@inputs.family("f")
def nan_rows(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """A whole row and a whole column."""
    values = inputs.normal(rng, shape, dtype)
    for axis in range(len(shape))[-2:]:
        np.moveaxis(values, axis, 0)[:1] = np.nan
    return values


@inputs.family("iufc")
def quarters(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Or small integers. They are on a threshold or far from it, in any precision."""
    values = np.asarray(rng.integers(0 if dtypes.kind(dtype) == "u" else -12, 13, shape))
    return values / 4 if dtypes.is_inexact(dtype) else values


@inputs.family("biufc")
def constant(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.full(shape, rng.integers(0, 3))


def _for_all(*families: Family) -> tuple[Values, ...]:
    return tuple(lambda position, each=each: each for each in families)  # type: ignore[misc]


def _real(family: Family) -> Family:
    """Nothing specifies which part of a complex result is NaN, nor the sign of a zero on a branch cut."""
    return replace(family, kinds=family.kinds.replace("c", ""))


ORDINARY = _for_all(inputs.normal)
QUARTERS = _for_all(quarters)
COARSE = (*QUARTERS, *_for_all(inputs.boolean))
CONSTANT, INFINITIES, SMALL = _for_all(*map(_real, (constant, inputs.with_infinities, inputs.small)))
(INTEGER_ENDS,) = _for_all(inputs.integer_extremes)
NANS = (SOME_NANS, _) = _for_all(_real(inputs.with_nan), nan_rows)
VARIED = (*ORDINARY, *_for_all(*map(_real, (inputs.with_ties, inputs.with_zeros, inputs.large))))
FINITE = (*VARIED, CONSTANT)
WITH_NAN = (*FINITE, *NANS)
ANY = (*WITH_NAN, INFINITIES, INTEGER_ENDS)
EXTREME = (*ANY, SMALL, edges)
TIED = _for_all(inputs.with_ties)
