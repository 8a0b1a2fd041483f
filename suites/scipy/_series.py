"""Bessel functions, exponential and sine integrals, hypergeometric series and spherical harmonics."""

from functools import partial
from typing import Any

import mpmath as mp
import numpy as np
from numpy.random import Generator
from scipy import special

from jax_conformance.harness.model.records import Partial
from jax_conformance.suites.lax.elementwise._regions import Draw, Region, binades, each, near, signed, uniform
from jax_conformance.suites.scipy._domains import (
    LINE,
    MAGNITUDES,
    PLANE,
    POSITIVE,
    PROBABILITIES,
    SYMMETRIC,
    Regions,
    integers,
    last_stretch,
    mapped,
    of_one,
    whole,
)
from jax_conformance.suites.scipy._rows import Function, Row, only_if

INF, NAN = np.inf, np.nan
MODERATE, PARAMETER = MAGNITUDES["moderate"], uniform(0.25, 5)
HIGHEST_DEGREE = 12


def _scaled_bessel(order: int, x: Any) -> Any:
    """I(x) exp(-|x|). Far out, the asymptotic series is exact to the precision."""
    if abs(x) < mp.mp.prec:
        return (x / 2) ** order * mp.hyp0f1(order + 1, x * x / 4) * mp.exp(-abs(x))
    return (
        mp.sign(x) ** order * mp.hyp2f0(0.5 + order, 0.5 - order, 0.5 / abs(x)) / mp.sqrt(2 * mp.pi * abs(x))
    )


def _bessel(value: Function, derivative: Function, order: int, regions: Regions, **rest: Any) -> Row:
    """mpmath takes tens of milliseconds at a whole order, so SciPy's recurrences give the derivatives."""

    def slopes(x: np.ndarray) -> dict[Partial, Any]:
        return {(0,): derivative(order, x, 1), (0, 0): derivative(order, x, 2)}

    return Row(
        None,
        regions,
        call=lambda function, x: function(order, x),
        scipy=partial(value, order),
        slopes=slopes,
        value_points=256,
        derivative_points=256,
        **rest,
    )


def _expn(n: Any, x: Any) -> Any:
    only_if(n >= 0 and x > 0)
    return mp.expint(int(n), x)


def _hyp2f1(a: Any, b: Any, c: Any, x: Any) -> Any:
    only_if(x < 1)
    # The plain series. mpmath's transformations are slow where c - a - b is whole.
    return mp.mp.hypsum(2, 1, "RRR", [a, b, c], x, maxterms=10**6) if x else 1


def _spherical_harmonic(n: Any, m: Any, theta: Any, phi: Any) -> Any:
    """By the recurrence in the degree, from the function whose degree is its order."""
    k, previous = abs(int(m)), 0
    legendre = (-mp.sin(theta)) ** k * mp.fac2(2 * k - 1)
    for degree in range(k, int(n)):
        higher = ((2 * degree + 1) * mp.cos(theta) * legendre - (degree + k) * previous) / (degree - k + 1)
        previous, legendre = legendre, higher
    norm = mp.sqrt((2 * n + 1) / (4 * mp.pi) * mp.factorial(n - k) / mp.factorial(n + k))
    return (-1) ** (k if m < 0 else 0) * norm * legendre * mp.expj(m * phi)


def _harmonics(colatitudes: Draw) -> Region:
    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        n = integers(0, HIGHEST_DEGREE)(rng, size, dtype)
        return n, rng.integers(-n, n + 1), colatitudes(rng, size, dtype), rng.uniform(0, 2 * np.pi, size)

    return draw


def _whole_excess(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    """c - a - b is whole, so the expansion around x = 1 has logarithms."""
    a, b = (np.round(8 * uniform(1.25, 4)(rng, size, dtype)) / 8 for _ in range(2))
    return a, b, a + b + whole(-2, 2)(rng, size, dtype), rng.uniform(0.8, 0.97, size)


GROWING = SYMMETRIC | of_one(last_stretch=signed(last_stretch(lambda x: x - np.log(2 * np.pi * x) / 2)))
# SciPy's error grows with the argument.
_WITHIN_REACH = {name: MAGNITUDES[name] for name in ("small", "moderate", "large", "far")}
REGULAR_BESSEL: Regions = {
    **of_one(**{name: signed(draw) for name, draw in _WITHIN_REACH.items()}),
    "round_numbers": SYMMETRIC["round_numbers"],
    "special": ((0, NAN),),
}
SINGULAR_BESSEL: Regions = {
    **of_one(**_WITHIN_REACH),
    "round_numbers": POSITIVE["round_numbers"],
    "special": ((0, NAN),),
}
BESSELS: dict[str, tuple[Function, Function, Regions]] = {
    "jn": (special.jv, special.jvp, REGULAR_BESSEL),
    "iv": (special.iv, special.ivp, REGULAR_BESSEL),
    "yn": (special.yv, special.yvp, SINGULAR_BESSEL),
    "kn": (special.kv, special.kvp, SINGULAR_BESSEL),
}
EXPONENTIAL_INTEGRAL: Regions = {
    **{name: each(whole(0, 8), MAGNITUDES[name]) for name in ("tiny", "small", "moderate", "large")},
    "high_order": each(whole(9, 60), binades(-3, 5)),
    "round_numbers": ((0, 1, 2, 5), (0.5, 1, 2)),
    "special": ((0, 1, 2, 5), (0, INF, NAN, -1)),
}
# JAX documents both series for positive arguments only.
# JAX documents `hyp1f1` and `hyp2f1` only for positive arguments.
CONFLUENT: Regions = {
    **{name: each(PARAMETER, PARAMETER, MAGNITUDES[name]) for name in ("small", "moderate")},
    "large": each(PARAMETER, PARAMETER, uniform(8, 80)),
    "far": each(PARAMETER, PARAMETER, uniform(80, 600)),
    "large_parameters": each(uniform(5, 50), uniform(5, 50), uniform(0.5, 20)),
    "round_numbers": ((1, 2), (1, 2), (0, 1)),
}
GAUSS: Regions = {
    "small": each(PARAMETER, PARAMETER, PARAMETER, PROBABILITIES["small"]),
    "central": each(PARAMETER, PARAMETER, PARAMETER, uniform(0.1, 0.8)),
    "near_one": each(PARAMETER, PARAMETER, PARAMETER, uniform(0.8, 0.97)),
    "whole_excess": _whole_excess,
    "large_parameters": each(*[uniform(5, 25)] * 3, uniform(0.1, 0.6)),
    "round_numbers": ((1, 2), (1,), (1, 2, 3), (0, 0.5)),
}
HARMONICS: Regions = {
    "typical": _harmonics(uniform(0.2, 2.9)),
    "near_poles": _harmonics(mapped(lambda x: x % np.pi, signed(binades(-12, -3)))),
    "at_pole": _harmonics(uniform(0, 0)),
}

ROWS = {
    "i0": Row(lambda x: _scaled_bessel(0, x) * mp.exp(abs(x)), GROWING, open_at=np.isinf),
    "i1": Row(lambda x: _scaled_bessel(1, x) * mp.exp(abs(x)), GROWING, open_at=np.isinf),
    "i0e": Row(partial(_scaled_bessel, 0), SYMMETRIC),
    "i1e": Row(partial(_scaled_bessel, 1), SYMMETRIC),
    **{
        f"{name}/{order}": _bessel(value, derivative, order, regions)
        for name, (value, derivative, regions) in BESSELS.items()
        for order in (0, 3, 20)
    },
    **{
        f"{name}/complex": _bessel(value, derivative, 2, PLANE, is_complex=True)
        for name, (value, derivative, _) in BESSELS.items()
    },
    "exp1": Row(partial(_expn, 1), POSITIVE),
    "expn": Row(_expn, EXPONENTIAL_INTEGRAL, wrt=(1,), value_points=32, derivative_points=8),
    "expi": Row(
        mp.ei,
        LINE
        | of_one(near_root=near([0.3725074107813666]), last_stretch=last_stretch(lambda x: x - np.log(x))),
    ),
    "sici/si": Row(mp.si, SYMMETRIC, call=lambda function, x: function(x)[0]),
    "sici/ci": Row(mp.ci, POSITIVE, call=lambda function, x: function(x)[1]),
    "hyp1f1": Row(mp.hyp1f1, CONFLUENT, wrt=(0, 1, 2), twice=(2,), value_points=48, derivative_points=8),
    "hyp2f1": Row(_hyp2f1, GAUSS, wrt=(0, 1, 2, 3), twice=(3,), value_points=24, derivative_points=4),
    "sph_harm_y": Row(
        _spherical_harmonic,
        HARMONICS,
        wrt=(2, 3),
        call=lambda function, *args: function(*args, n_max=HIGHEST_DEGREE),
        scipy=special.sph_harm_y,
        gives_complex=True,
    ),
}
