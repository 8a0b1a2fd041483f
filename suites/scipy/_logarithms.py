"""Functions that are built on logarithms and exponentials: logits, entropies, Box-Cox and the dilogarithm."""

from typing import Any

import mpmath as mp
import numpy as np
from numpy.random import Generator

from jax_conformance.suites.lax.elementwise._regions import binades, each, near, signed, uniform
from jax_conformance.suites.scipy._domains import (
    LINE,
    MAGNITUDES,
    POSITIVE,
    SYMMETRIC,
    UNIT_INTERVAL,
    Regions,
    extreme,
    mapped,
    of_one,
)
from jax_conformance.suites.scipy._rows import Row, only_if

INF, NAN = np.inf, np.nan
MODERATE, ANY = MAGNITUDES["moderate"], binades(-60, 60)


def _rel_entr(p: Any, q: Any) -> Any:
    only_if(p > 0 and q > 0)
    return p * mp.log(p / q)


def _boxcox(log: Any, power: Any) -> Any:
    only_if(not log.imag)
    return mp.expm1(power * log) / power if power else log


def _dilogarithm(z: Any) -> Any:
    """For z up to 1. Reflections bring it within a half of zero, where the series is quick."""
    if z < -0.5:
        return -_dilogarithm(z / (z - 1)) - mp.log1p(-z) ** 2 / 2
    if z > 0.5:
        return mp.pi**2 / 6 - mp.log(z) * mp.log1p(-z) - _dilogarithm(1 - z)
    return z * mp.hyp3f2(1, 1, 1, 2, 2, z)


def _spence(x: Any) -> Any:
    only_if(x > 0)
    return _dilogarithm(1 - x)


def _close(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    p = binades(-8, 8)(rng, size, dtype)
    return p, p * near([1.0])(rng, size, dtype)


DIVERGENCES: Regions = {
    "moderate": each(MODERATE, MODERATE),
    "any": each(ANY, ANY),
    "close": _close,
    "equal": lambda rng, size, dtype: (binades(-8, 8)(rng, size, dtype),) * 2,
    "extreme": lambda rng, size, dtype: (
        extreme(rng, size, dtype),
        rng.permutation(extreme(rng, size, dtype)),
    ),
    "special": ((0, 1, 2.5, -1, NAN), (0, 1, 2.5, -1, INF, NAN)),
}
WEIGHTED: Regions = {
    "moderate": each(uniform(-8, 8), MODERATE),
    "any": each(signed(ANY), ANY),
    "near_one": each(uniform(-8, 8), near([1.0])),
    "negative": each(uniform(-8, 8), uniform(-1, 0)),
    "zero_weight": ((0,), (0.5, 1, 3, 1e-20, 1e20)),
    "special": ((0, 1, -2.5, INF, NAN), (0, 1, -1, -2, INF, NAN)),
}
POWERS: Regions = {
    "moderate": each(MODERATE, uniform(-3, 3)),
    "any": each(ANY, uniform(-1, 1)),
    "near_one": each(near([1.0]), uniform(-3, 3)),
    "slight_power": each(MODERATE, signed(binades(-40, -3))),
    "round_numbers": ((0.5, 1, 3), (0, 1, 2, -1)),
    "special": ((0, -1, -2, INF, NAN), (0, 0.5, -0.5, NAN)),
}

ROWS = {
    "expit": Row(lambda x: 1 / (1 + mp.exp(-x)), LINE),
    "logit": Row(lambda p: mp.log(p / (1 - p)), UNIT_INTERVAL),
    "entr": Row(lambda x: -x * mp.log(x), POSITIVE | of_one(near_one=near([1.0, np.exp(-1)]))),
    "xlogy": Row(lambda x, y: x * mp.log(y), WEIGHTED, wrt=(0, 1)),
    "xlog1py": Row(lambda x, y: x * mp.log1p(y), WEIGHTED, wrt=(0, 1)),
    "rel_entr": Row(_rel_entr, DIVERGENCES, wrt=(0, 1)),
    "kl_div": Row(
        lambda p, q: _rel_entr(p, q) - p + q, DIVERGENCES, wrt=(0, 1), open_at=lambda p, q: np.isinf(q)
    ),
    "boxcox": Row(lambda x, power: _boxcox(mp.log(x), power), POWERS, wrt=(0, 1)),
    "boxcox1p": Row(lambda x, power: _boxcox(mp.log1p(x), power), POWERS, wrt=(0, 1)),
    "cosm1": Row(
        lambda x: -2 * mp.sin(x / 2) ** 2,
        SYMMETRIC | of_one(near_turns=mapped(lambda k: 2 * np.pi * k, near([1.0, 2, 3, 50]))),
        rounded=(),
    ),
    "spence": Row(_spence, POSITIVE | of_one(near_one=near([1.0])), value_points=32, derivative_points=8),
}
