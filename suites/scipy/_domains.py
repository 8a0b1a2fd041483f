"""Regions that many functions share."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from jax_conformance import dtypes
from jax_conformance.suites.lax.elementwise._points import Points
from jax_conformance.suites.lax.elementwise._regions import (
    SPECIAL,
    Draw,
    binades,
    each,
    near,
    parts,
    signed,
    uniform,
)
from jax_conformance.suites.scipy._rows import EXTREME

Regions = dict[str, Points]

MAGNITUDES = {
    "tiny": binades(-100, -12),
    "small": binades(-12, -1),
    "moderate": uniform(0.5, 8),
    "large": binades(3, 7),
    "far": binades(7, 12),
    "huge": binades(12, 100),
}


def mapped(function: Callable[..., np.ndarray], draw: Draw) -> Draw:
    return lambda rng, size, dtype: function(draw(rng, size, dtype))


def negative(draw: Draw) -> Draw:
    return mapped(np.negative, draw)


def whole(low: int, high: int) -> Draw:
    """Both ends included."""
    return mapped(np.floor, uniform(low, high + 1))


def integers(low: int, high: int) -> Draw:
    return mapped(lambda values: values.astype(int), whole(low, high))


def extreme(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Towards both ends of the dtype's range."""
    low, high = binades(-np.inf, -100)(rng, size, dtype), binades(100, np.inf)(rng, size, dtype)
    return np.where(np.arange(size) % 2, low, high)


def last_stretch(log_size: Callable[[float], float], sign: int = 1) -> Draw:
    """Arguments past 2 at which a size that grows with them is within a factor of 100 of overflow."""

    def argument(target: float) -> float:
        low, high = 2.0, 1000.0
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if log_size(middle) < target else (low, middle)
        return low

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        end = math.log(dtypes.huge(dtype))
        return sign * rng.uniform(argument(end - math.log(100)), argument(end), size)

    return draw


def of_one(**draws: Draw) -> Regions:
    return {name: each(draw) for name, draw in draws.items()}


# Formulas change branches at round numbers, and a `where` can spoil the derivative at the very point.
ROUND = (0.25, 0.5, 0.75, 1, 1.5, 2, 2.25, 2.5, 3, 3.25, 4, 5, 6, 6.25, 8, 10, 16, 20, 32, 64)
POSITIVE: Regions = {
    **of_one(**MAGNITUDES, extreme=extreme),
    "round_numbers": ((0, *ROUND),),
    "special": ((*SPECIAL, -0.5, -1, -2.5),),
}
LINE: Regions = {
    **POSITIVE,
    **of_one(**{f"negative_{name}": negative(draw) for name, draw in MAGNITUDES.items()}),
    f"negative_{EXTREME}": each(negative(extreme)),
    "negative_round_numbers": (tuple(-x for x in ROUND),),
    "special": (SPECIAL,),
}
# For an odd or an even function.
SYMMETRIC: Regions = {
    **of_one(**{name: signed(draw) for name, draw in MAGNITUDES.items()}, extreme=signed(extreme)),
    "round_numbers": ((0, *ROUND, -1, -4, -8),),
    "special": (SPECIAL,),
}
PROBABILITIES = {
    "tiny": binades(-100, -20),
    "small": binades(-20, -3),
    "central": uniform(0.1, 0.9),
    "near_half": near([0.5]),
    "near_one": mapped(partial(np.subtract, 1), binades(-23, -3)),
}
UNIT_INTERVAL: Regions = {
    **of_one(**PROBABILITIES, extreme=binades(-np.inf, -100)),
    "round_numbers": ([eighths / 8 for eighths in range(1, 8)],),
    "special": ((*SPECIAL, 1, -0.5, 2.5),),
}
_BESIDE = signed(binades(-20, -3))
PLANE: Regions = of_one(
    small=parts(signed(binades(-12, -1))),
    moderate=parts(uniform(-4, 4)),
    large=parts(signed(binades(2, 5))),
    near_real_axis=parts(uniform(-12, 12), _BESIDE),
    near_imaginary_axis=parts(_BESIDE, uniform(-12, 12)),
    far_along_imaginary_axis=parts(uniform(-4, 4), signed(binades(4, 9))),
)
