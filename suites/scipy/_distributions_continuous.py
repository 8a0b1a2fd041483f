"""The continuous members of `jax.scipy.stats`. Each tail has a formula of its own, which does not cancel."""

from typing import Any

import mpmath as mp
import numpy as np
from numpy.random import Generator

from jax_conformance.suites.lax.elementwise._regions import Draw, Region, binades, each, signed, uniform
from jax_conformance.suites.scipy._distributions import INF, Continuous, xlogy
from jax_conformance.suites.scipy._domains import Regions, mapped, negative
from jax_conformance.suites.scipy._error import ndtr, ndtri
from jax_conformance.suites.scipy._gamma import incomplete_beta, lgamma, log_beta, lower_gamma, upper_gamma
from jax_conformance.suites.scipy._rows import EXTREME

TAILS = "logpdf pdf cdf sf logcdf logsf"
SHAPE, SMALL_SHAPE, LARGE_SHAPE = uniform(0.6, 6), binades(-8, -1), binades(4, 9)
BULK = uniform(-3, 3)
SEAMS = (0, 0.5, 1, -1, 2)


def _vast(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """With room for a scale and a shift."""
    return np.exp2(rng.uniform(30, np.finfo(dtype).maxexp - 8, size))


OUTWARDS = {"tail": binades(1.5, 4), "far": binades(4, 10), "huge": binades(10, 30), EXTREME: _vast}
INWARDS = {"small": binades(-10, -2), "tiny": binades(-30, -10), EXTREME: mapped(np.reciprocal, _vast)}


def _line(*shapes: Draw) -> Regions:
    return {
        "central": each(BULK, *shapes),
        "near_centre": each(signed(binades(-30, -2)), *shapes),
        **{f"right_{name}": each(draw, *shapes) for name, draw in OUTWARDS.items()},
        **{f"left_{name}": each(negative(draw), *shapes) for name, draw in OUTWARDS.items()},
    }


def _half_line(*shapes: Draw) -> Regions:
    return {
        "central": each(uniform(0.25, 6), *shapes),
        **{f"left_{name}": each(draw, *shapes) for name, draw in INWARDS.items()},
        **{f"right_{name}": each(draw, *shapes) for name, draw in OUTWARDS.items()},
        "outside": each(negative(binades(-10, 10)), *shapes),
    }


def _without(regions: Regions, *names: str) -> Regions:
    return {name: points for name, points in regions.items() if name not in names}


LINE: Regions = {**_line(), "exact": (SEAMS,)}


def _symmetric(
    methods: str,
    log_density: Any,
    below: Any,
    lower_quantile: Any = None,
    regions: Regions = LINE,
    **rest: Any,
) -> Continuous:
    return Continuous(
        methods=methods,
        log_density=log_density,
        regions=regions,
        below=below,
        above=lambda z, *shapes: below(-z, *shapes),
        quantile=lambda p, q: lower_quantile(p) if p < q else -lower_quantile(q),
        **rest,
    )


def _normal_log_density(z: Any) -> Any:
    return -(z * z + mp.log(2 * mp.pi)) / 2


def _t_log_density(z: Any, df: Any) -> Any:
    return -log_beta(df / 2, 0.5) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(z * z / df)


def _gennorm_below(z: Any, beta: Any) -> Any:
    beyond = upper_gamma(1 / beta, abs(z) ** beta) / 2
    return beyond if z < 0 else 1 - beyond


def _gamma_log_density(z: Any, a: Any) -> Any:
    return xlogy(a - 1, z) - z - lgamma(a)


def _minus_log(p: Any, complement: Any) -> Any:
    return -mp.log(p) if p < 0.5 else -mp.log1p(-complement)


def _gamma_bulk(shapes: Draw, factor: int) -> Region:
    """Within four standard deviations of a large shape's mean."""

    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        a = shapes(rng, size, dtype)
        return factor * (a + np.sqrt(a) * rng.uniform(-3.5, 4, size)), factor * a

    return draw


def _gamma_regions(factor: int) -> Regions:
    """A chi-squared variable and its degrees of freedom are twice a gamma variable and its shape."""
    return {
        **_half_line(mapped(lambda a: factor * a, SHAPE)),
        "small_shape": each(binades(-10, 3), SMALL_SHAPE),
        "large_shape": _gamma_bulk(LARGE_SHAPE, factor),
        "below_large_shape": each(uniform(0.5, 4), binades(5, 9)),
        "exact": ((0.5, 2), (factor, 2 * factor)),
        "edges": ((0,), (factor / 2, factor, 2 * factor)),
    }


def _beta_bulk(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    a, b = LARGE_SHAPE(rng, size, dtype), LARGE_SHAPE(rng, size, dtype)
    deviates = rng.uniform(-3, 3, size) * np.sqrt(1 / a + 1 / b)
    return 1 / (1 + b / a * np.exp(deviates)), a, b


def _unit_interval(*shapes: Draw) -> Regions:
    return {
        "central": each(uniform(0.1, 0.9), *shapes),
        **{f"left_{name}": each(draw, *shapes) for name, draw in INWARDS.items()},
        "near_one": each(mapped(lambda gap: 1 - gap, binades(-12, -3)), *shapes),
        "outside": each(mapped(lambda gap: np.where(gap > 0, gap + 1, gap), signed(binades(-8, 8))), *shapes),
    }


def _normal_mass(a: Any, b: Any) -> Any:
    return ndtr(b) - ndtr(a) if a < 0 else ndtr(-a) - ndtr(-b)


def _truncated_quantile(p: Any, q: Any, a: Any, b: Any) -> Any:
    mass = _normal_mass(a, b)
    below = ndtr(a) + p * mass
    return ndtri(below) if below < 0.5 else -ndtri(ndtr(-b) + q * mass)


def _between(starts: Draw, widths: Draw, shares: Draw) -> Region:
    """A point at some share of an interval, and its ends. Every other one is mirrored."""

    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        a, width, share = (each_draw(rng, size, dtype) for each_draw in (starts, widths, shares))
        z, b, is_mirrored = a + share * width, a + width, np.arange(size) % 2
        return np.where(is_mirrored, -z, z), np.where(is_mirrored, -b, a), np.where(is_mirrored, -a, b)

    return draw


def _past(starts: Draw, gaps: Draw) -> Region:
    def draw(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
        a = starts(rng, size, dtype)
        return a + gaps(rng, size, dtype), a

    return draw


INSIDE = uniform(0.05, 0.95)
TRUNCATED: Regions = {
    "central": _between(starts=uniform(-3, 0.5), widths=uniform(1, 5), shares=INSIDE),
    "near_end": _between(starts=uniform(-3, 0.5), widths=uniform(1, 5), shares=binades(-12, -4)),
    "wide_shape": _between(starts=uniform(-40, -20), widths=uniform(50, 80), shares=INSIDE),
    "narrow_shape": _between(starts=uniform(-1, 1), widths=binades(-9, -3), shares=INSIDE),
    "tail_shape": _between(starts=uniform(4, 12), widths=uniform(0.5, 3), shares=binades(-5, -1)),
    "far_shape": _between(starts=uniform(14, 34), widths=uniform(0.5, 3), shares=binades(-6, -2)),
    "outside": _between(starts=uniform(-3, 0.5), widths=uniform(1, 5), shares=negative(binades(-4, 4))),
    "exact": ((0.5, 1), (-2, 0), (2,)),
    "centre": ((0,), (-2,), (1, 2)),
    "edges": ((-1, 2), (-1,), (2,)),
}
PARETO: Regions = {
    "central": each(uniform(1.1, 6), SHAPE),
    "near_one": each(mapped(lambda gap: 1 + gap, binades(-12, -3)), SHAPE),
    **{f"right_{name}": each(draw, SHAPE) for name, draw in OUTWARDS.items()},
    "small_shape": each(binades(1, 20), binades(-6, -1)),
    "large_shape": each(uniform(1.01, 1.2), LARGE_SHAPE),
    "outside": each(uniform(-3, 0.99), SHAPE),
    "exact": ((2,), (1, 2)),
    "edges": ((0, 1), (1, 2.5)),
}
_ANGLE, _TURN = uniform(-3.1, 3.1), uniform(0.05, 6.2)

# A key is a member's name, or that and one `form` of it.
CONTINUOUS = {
    "norm": _symmetric(
        methods=f"{TAILS} ppf isf", log_density=_normal_log_density, below=ndtr, lower_quantile=ndtri
    ),
    "cauchy": _symmetric(
        methods=f"{TAILS} ppf isf",
        log_density=lambda z: -mp.log(mp.pi * (1 + z * z)),
        below=lambda z: mp.atan2(1, -z) / mp.pi,
        lower_quantile=lambda p: -mp.cospi(p) / mp.sinpi(p),
    ),
    "laplace": _symmetric(
        methods="logpdf pdf cdf",
        log_density=lambda z: -abs(z) - mp.ln2,
        below=lambda z: mp.exp(z) / 2 if z < 0 else 1 - mp.exp(-z) / 2,
    ),
    "logistic": _symmetric(
        methods="logpdf pdf cdf sf ppf isf",
        log_density=lambda z: -abs(z) - 2 * mp.log(1 + mp.exp(-abs(z))),
        below=lambda z: 1 / (1 + mp.exp(-z)),
        lower_quantile=lambda p: mp.log(p / (1 - p)),
    ),
    "t": Continuous(
        methods="logpdf pdf",
        log_density=_t_log_density,
        regions={
            **_line(uniform(1, 12)),
            "small_shape": each(BULK, SMALL_SHAPE),
            "large_shape": each(BULK, LARGE_SHAPE),
            "huge_shape": each(BULK, binades(10, 24)),
            "exact": (SEAMS, (1, 2)),
        },
    ),
    "gennorm": _symmetric(
        methods="logpdf pdf cdf",
        log_density=lambda z, beta: mp.log(beta / 2) - lgamma(1 / beta) - abs(z) ** beta,
        below=_gennorm_below,
        regions={
            **_line(uniform(0.6, 3)),
            "small_shape": each(signed(binades(-2, 12)), uniform(0.1, 0.5)),
            "large_shape": each(signed(uniform(0.6, 1.05)), binades(2, 5)),
            "exact": ((0.5, 1, -1), (1, 2)),
            "centre": ((0,), (1, 2, 4)),
        },
        has_loc_and_scale=False,
    ),
    # On the steep side exp(exp(z)) is beyond even mpmath.
    "gumbel_r": Continuous(
        methods=f"{TAILS} ppf",
        log_density=lambda z: -z - mp.exp(-z),
        regions=_without(LINE, "left_huge", f"left_{EXTREME}"),
        below=lambda z: mp.exp(-mp.exp(-z)),
        above=lambda z: -mp.expm1(-mp.exp(-z)),
        quantile=lambda p, q: -mp.log(_minus_log(p, q)),
    ),
    "gumbel_l": Continuous(
        methods=f"{TAILS} ppf",
        log_density=lambda z: z - mp.exp(z),
        regions=_without(LINE, "right_huge", f"right_{EXTREME}"),
        below=lambda z: -mp.expm1(-mp.exp(z)),
        above=lambda z: mp.exp(-mp.exp(z)),
        quantile=lambda p, q: mp.log(_minus_log(q, p)),
    ),
    "expon": Continuous(
        methods=f"{TAILS} ppf",
        log_density=lambda z: -z,
        regions={**_half_line(), "exact": ((0.5, 1),), "edges": ((0,),)},
        below=lambda z: -mp.expm1(-z),
        above=lambda z: mp.exp(-z),
        quantile=lambda p, q: _minus_log(q, p),
        support=lambda: (0, INF),
    ),
    "gamma": Continuous(
        methods=TAILS,
        log_density=_gamma_log_density,
        regions=_gamma_regions(factor=1),
        below=lambda z, a: lower_gamma(a, z),
        above=lambda z, a: upper_gamma(a, z),
        support=lambda a: (0, INF),
    ),
    "chi2": Continuous(
        methods=TAILS,
        log_density=lambda z, df: _gamma_log_density(z / 2, df / 2) - mp.ln2,
        regions=_gamma_regions(factor=2),
        below=lambda z, df: lower_gamma(df / 2, z / 2),
        above=lambda z, df: upper_gamma(df / 2, z / 2),
        support=lambda df: (0, INF),
    ),
    "pareto": Continuous(
        methods=f"{TAILS} ppf",
        log_density=lambda z, b: mp.log(b) - (b + 1) * mp.log(z),
        regions=PARETO,
        below=lambda z, b: -mp.expm1(-b * mp.log(z)),
        above=lambda z, b: z**-b,
        quantile=lambda p, q, b: q ** (-1 / b),
        support=lambda b: (1, INF),
    ),
    "uniform": Continuous(
        methods="logpdf pdf cdf ppf",
        log_density=lambda z: 0,
        regions={**_unit_interval(), "exact": ((0.25, 0.5),), "edges": ((0, 1),)},
        below=lambda z: z,
        above=lambda z: 1 - z,
        quantile=lambda p, q: p,
        support=lambda: (0, 1),
    ),
    "beta": Continuous(
        methods=TAILS,
        log_density=lambda z, a, b: xlogy(a - 1, z) + xlogy(b - 1, 1 - z) - log_beta(a, b),
        regions={
            **_unit_interval(SHAPE, SHAPE),
            "small_shape": each(INSIDE, binades(-5, -1), binades(-5, -1)),
            "large_shape": _beta_bulk,
            "lopsided_shape": each(INSIDE, uniform(1, 4), binades(5, 9)),
            "exact": ((0.25, 0.5), (1, 2), (1, 2)),
            "edges": ((0, 1), (0.5, 1, 2), (0.5, 1, 2)),
        },
        below=lambda z, a, b: incomplete_beta(a, b, z),
        above=lambda z, a, b: incomplete_beta(b, a, 1 - z),
        support=lambda a, b: (0, 1),
        tails_differentiate_by_shapes=False,
    ),
    "truncnorm": Continuous(
        methods=f"{TAILS} ppf isf",
        log_density=lambda z, a, b: _normal_log_density(z) - mp.log(_normal_mass(a, b)),
        regions=TRUNCATED,
        below=lambda z, a, b: _normal_mass(a, z) / _normal_mass(a, b),
        above=lambda z, a, b: _normal_mass(z, b) / _normal_mass(a, b),
        quantile=_truncated_quantile,
        support=lambda a, b: (a, b),
    ),
    # A constant end, since no derivative is demanded at an infinite argument.
    "truncnorm/one_sided": Continuous(
        methods="logpdf cdf",
        log_density=lambda z, a: _normal_log_density(z) - mp.log(ndtr(-a)),
        regions={
            "central": _past(starts=uniform(-3, 2), gaps=uniform(0.1, 3)),
            "right_far": _past(starts=uniform(-3, 2), gaps=binades(3, 8)),
            "tail_shape": _past(starts=uniform(4, 12), gaps=binades(-4, 0)),
            "exact": ((0.5, 1), (-1, 0)),
        },
        below=lambda z, a: _normal_mass(a, z) / ndtr(-a),
        above=lambda z, a: ndtr(-z) / ndtr(-a),
        support=lambda a: (a, INF),
        call=lambda function, x, a, loc, scale: function(x, a, INF, loc, scale),
    ),
    "vonmises": Continuous(
        methods="logpdf pdf",
        log_density=lambda z, kappa: kappa * mp.cos(z) - mp.log(2 * mp.pi * mp.besseli(0, kappa)),
        regions={
            "central": each(_ANGLE, SHAPE),
            "many_turns": each(signed(binades(2, 8)), SHAPE),
            "small_shape": each(_ANGLE, binades(-30, -1)),
            "large_shape": each(_ANGLE, binades(3, 20)),
            "sharp_peak": each(signed(binades(-10, -5)), binades(10, 18)),
            "exact": ((0, 1, -2), (1, 8)),
            "zero_shape": ((0, 1, -2), (0,)),
        },
        has_loc_and_scale=False,
    ),
    "wrapcauchy": Continuous(
        methods="logpdf pdf",
        log_density=lambda z, c: mp.log(
            (1 - c) * (1 + c) / (2 * mp.pi * ((1 - c) ** 2 + 4 * c * mp.sin(z / 2) ** 2))
        ),
        regions={
            "central": each(_TURN, uniform(0.1, 0.8)),
            "small_shape": each(_TURN, binades(-30, -3)),
            "large_shape": each(uniform(0.5, 5.8), mapped(lambda gap: 1 - gap, binades(-14, -3))),
            "sharp_peak": each(binades(-14, -6), mapped(lambda gap: 1 - gap, binades(-14, -6))),
            "outside": ((-1, -1e-3, 6.3, 20), (0.5,)),
            "exact": ((1, 2), (0.25, 0.5)),
            "edges": ((0,), (0.25, 0.5)),
        },
        support=lambda c: (0, 2 * mp.pi),
        has_loc_and_scale=False,
    ),
}
