"""The error function and its relatives: the normal distribution, Dawson, Faddeeva, Fresnel and Owen."""

from typing import Any

import mpmath as mp
import numpy as np
from scipy import special

from jax_conformance.harness.model.records import Partial
from jax_conformance.suites.lax.elementwise._regions import binades, each, near, signed, uniform
from jax_conformance.suites.scipy._domains import (
    LINE,
    MAGNITUDES,
    PLANE,
    PROBABILITIES,
    SYMMETRIC,
    UNIT_INTERVAL,
    Regions,
    last_stretch,
    mapped,
    negative,
    of_one,
)
from jax_conformance.suites.scipy._inverses import solved
from jax_conformance.suites.scipy._rows import Row, only_if


def _is_far(x: Any) -> bool:
    """Whether exp(-x²) is below the precision, so that an asymptotic series serves."""
    return bool(x * x > mp.mp.prec)


def _exp(y: Any) -> Any:
    """mpmath raises e to a whole number by squaring, which is slow for a huge one."""
    return mp.exp(mp.fadd(y, 0.5, exact=True)) / mp.exp(0.5)


def erfcx(x: Any) -> Any:
    if _is_far(x):
        return mp.hyp2f0(1, 0.5, -1 / (x * x)) / (x * mp.sqrt(mp.pi)) + (2 * _exp(x * x) if x < 0 else 0)
    return mp.erfc(x) * mp.exp(x * x)


def erfc(x: Any) -> Any:
    if not _is_far(x):
        return mp.erfc(x)
    return erfcx(x) * _exp(-x * x) if x > 0 else 2 - erfc(-x)


def ndtr(x: Any) -> Any:
    return erfc(-x / mp.sqrt(2)) / 2


def log_ndtr(x: Any) -> Any:
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p: Any) -> Any:
    only_if(0 < p < 1)
    if abs(2 * p - 1) < 0.5:
        return mp.sqrt(2) * _erfinv(2 * p - 1)
    return -ndtri(1 - p) if p > 0.5 else solved(ndtr, mp.npdf, p, special.ndtri(float(p)))


def _erfinv(y: Any) -> Any:
    if abs(y) >= 0.5:
        return -ndtri((1 - y) / 2) / mp.sqrt(2)
    return solved(mp.erf, lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi), y, special.erfinv(float(y)))


def _ndtri_exp(y: Any) -> Any:
    only_if(y < 0)
    if y > -2:
        return -ndtri(-mp.expm1(y))
    return solved(
        log_ndtr, lambda x: mp.sqrt(2 / mp.pi) / erfcx(-x / mp.sqrt(2)), y, special.ndtri_exp(float(y))
    )


def _dawsn(x: Any) -> Any:
    return mp.hyp2f0(1, 0.5, 1 / (x * x)) / (2 * x) if _is_far(x) else x * mp.hyp1f1(1, 1.5, -x * x)


def _wofz(z: Any) -> Any:
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def _owens_t_slopes(h: np.ndarray, a: np.ndarray) -> dict[Partial, Any]:
    density, both = np.exp(-h * h / 2) / np.sqrt(2 * np.pi), np.exp(-h * h * (1 + a * a) / 2) / (2 * np.pi)
    by_h, by_a = -density * special.erf(a * h / np.sqrt(2)) / 2, both / (1 + a * a)
    return {
        (0,): by_h,
        (1,): by_a,
        (0, 0): -h * by_h - a * both,
        (0, 1): -h * both,
        (1, 1): -a * by_a * (h * h + 2 / (1 + a * a)),
    }


TAILS: Regions = {
    **LINE,
    **of_one(last_stretch=last_stretch(np.square), negative_last_stretch=last_stretch(np.square, sign=-1)),
}
NORMAL_TAILS: Regions = {
    **LINE,
    **of_one(shoulders=signed(uniform(8, 16)), last_stretch=signed(last_stretch(lambda x: x * x / 2))),
}
# Far out the phase is lost with the argument's rounding.
FRESNEL: Regions = {
    name: points for name, points in SYMMETRIC.items() if name not in ("huge", "extreme")
} | of_one(huge=signed(binades(12, 24)))
OWEN: Regions = {
    "central": each(uniform(-3, 3), uniform(-1, 1)),
    "steep": each(uniform(-3, 3), signed(binades(0, 8))),
    "slight": each(signed(MAGNITUDES["small"]), signed(binades(-12, 12))),
    "tail": each(signed(uniform(3, 12)), signed(binades(-4, 3))),
    "round_numbers": ((0, 0.5, -1, 2), (0, 0.5, 1, -1, 2)),
    "special": ((0, 1.5, np.inf, np.nan), (0, 0.5, np.inf, -np.inf, np.nan)),
}

ROWS = {
    "erf": Row(lambda x: 1 - erfc(x) if _is_far(x) else mp.erf(x), SYMMETRIC),
    "erfc": Row(erfc, TAILS),
    "erfcx": Row(erfcx, TAILS),
    "erfcx/complex": Row(
        lambda z: _wofz(1j * z), PLANE, is_complex=True, value_points=24, derivative_points=6
    ),
    "wofz": Row(_wofz, PLANE, is_complex=True, value_points=24, derivative_points=6),
    "dawsn": Row(_dawsn, SYMMETRIC),
    "erfinv": Row(
        _erfinv, UNIT_INTERVAL | of_one(negative=uniform(-1, 0)), value_points=32, derivative_points=8
    ),
    "erfcinv": Row(
        lambda y: -ndtri(y / 2) / mp.sqrt(2),
        UNIT_INTERVAL
        | of_one(upper=uniform(1, 2), near_two=mapped(lambda p: 2 * p, PROBABILITIES["near_one"])),
        value_points=32,
        derivative_points=8,
    ),
    "ndtr": Row(ndtr, NORMAL_TAILS),
    "log_ndtr": Row(log_ndtr, NORMAL_TAILS),
    "ndtri": Row(ndtri, UNIT_INTERVAL, value_points=32, derivative_points=8),
    "ndtri_exp": Row(
        _ndtri_exp,
        of_one(**{name: negative(draw) for name, draw in MAGNITUDES.items()}, near_root=near([-np.log(2)]))
        | {"special": ((0, -np.inf, np.nan, 1),)},
        value_points=24,
        derivative_points=6,
    ),
    "fresnel/s": Row(
        mp.fresnels, FRESNEL, call=lambda function, x: function(x)[0], value_points=32, derivative_points=8
    ),
    "fresnel/c": Row(
        mp.fresnelc, FRESNEL, call=lambda function, x: function(x)[1], value_points=32, derivative_points=8
    ),
    "owens_t": Row(None, OWEN, wrt=(0, 1), slopes=_owens_t_slopes, value_points=256, derivative_points=256),
}
