"""Input families for operations that move or compare values without rounding them."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes, inputs
from jax_conformance.harness.model.formats import limits
from jax_conformance.harness.semantics.rules.elements import extremes
from jax_conformance.suites.lax._grids import GRADS, Shape


def planted(values: np.ndarray, place: int, value: Any) -> np.ndarray:
    """`values` with one element replaced, by its flat index."""
    values = np.array(values)
    if values.size:
        values.flat[place % values.size] = value
    return values


@inputs.family("biufc")
def arbitrary(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Values that use every bit, at every exponent. Subnormals are left out: a comparison may flush them."""
    if not dtypes.is_inexact(dtype):
        return (inputs.boolean if dtype == "bool" else inputs.large)(rng, shape, dtype)
    info, parts = limits(dtype), 2 if dtypes.kind(dtype) == "c" else 1
    size = math.prod(shape) * parts
    values = np.ldexp(rng.uniform(1, 2, size), rng.integers(info.minexp, info.maxexp - 1, size))
    values *= rng.choice([-1, 1], size)
    return values.view(np.complex128 if parts == 2 else np.float64).reshape(shape)


@inputs.family("fc")
def special(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Both zeros, both infinities, NaN of both signs and the ends of the range, among a few plain values."""
    sizes = np.array([0, np.inf, np.nan, dtypes.huge(dtype), dtypes.tiny(dtype), 1, 2])
    values = rng.choice(np.concatenate([sizes, -sizes]), (*shape, 2))
    return values.view(np.complex128)[..., 0] if dtypes.kind(dtype) == "c" else values[..., 0]


@inputs.family("f")
def signed_zeros(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return rng.choice([0.0, -0.0], shape)


@inputs.family("f")
def negative_zeros(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """A copy that is made by adding to zero loses their sign."""
    return np.full(shape, -0.0)


@inputs.family("iuf")
def neighbours(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Adjacent values, which a comparison in fewer bits takes for equal."""
    steps = rng.integers(0, 8, shape)
    if dtypes.is_inexact(dtype):
        return 1 + steps * dtypes.eps(dtype)
    return np.asarray(np.iinfo(dtype).max, dtype) - steps.astype(dtype)


@inputs.family("iuf")
def ascending(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Rising along every axis, so that the extremes are where a loop starts and where its remainder ends."""
    size = math.prod(shape)
    if dtypes.is_inexact(dtype):
        return np.linspace(-2, 3, size).reshape(shape)
    return np.sort(inputs.large(rng, (size,), dtype)).reshape(shape)


@inputs.family("iuf")
def descending(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.flip(ascending(rng, shape, dtype)).copy()


@inputs.family("f")
def distinct(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Well apart, so that their order holds while a derivative is taken by differences."""
    spaced = ascending(rng, shape, "float64").ravel()
    return rng.permutation(spaced + rng.random(spaced.size) / max(spaced.size, 1)).reshape(shape)


@inputs.family("if")
def negative(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """With `positive`, this shows a zero that stands in for the identity of max or min."""
    return -inputs.positive(rng, shape, dtype)


@inputs.family("f")
def offset(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """So far from zero that their exponentials overflow or vanish."""
    return rng.standard_normal(shape) + rng.choice([-800, 800], (*shape[:-1], 1))


@inputs.family("biuf")
def all_lowest(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.full(shape, extremes(dtype)[0], dtype)


@inputs.family("biuf")
def all_highest(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return np.full(shape, extremes(dtype)[1], dtype)


@inputs.family("fc")
def nan_first(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return planted(inputs.normal(rng, shape, dtype), 0, np.nan)


@inputs.family("fc")
def nan_last(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return planted(inputs.normal(rng, shape, dtype), -1, np.nan)


@inputs.family("fc")
def nan_once(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    return planted(inputs.normal(rng, shape, dtype), int(rng.integers(2**31)), np.nan)


def moved(variant: str) -> list[inputs.Family]:
    """For an operation that copies values."""
    return [inputs.normal] if variant in GRADS else [arbitrary, special, negative_zeros]


def compared(variant: str) -> list[inputs.Family]:
    """For an operation that orders values. None has zeros of both signs, and every NaN is positive."""
    if variant in GRADS:
        return [distinct]
    return [
        *(inputs.normal, arbitrary, inputs.small, inputs.positive, negative, ascending, descending),
        *(inputs.with_ties, neighbours, all_lowest, all_highest, inputs.integer_extremes),
        *(inputs.with_infinities, inputs.with_nan, nan_first, nan_last, nan_once),
    ]
