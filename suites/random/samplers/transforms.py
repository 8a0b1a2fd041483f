"""Continuous samplers that transform a fixed number of uniforms."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import stats

from jax_conformance import Harness, Measure, Requires, Spec, dtypes, grid, harnesses, holds
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.suites.random._keys import DEFAULT, flags
from jax_conformance.suites.random.samplers._arguments import keyed, sampler_harness, wrap
from jax_conformance.suites.random.samplers._elementwise import (
    LONG,
    PARAMETER_SHAPE,
    SCALAR_AND_EMPTY,
    SHAPE,
    Sampler,
    Shape,
    elementwise,
    log_spaced,
)
from jax_conformance.suites.random.samplers._laws import TwoSided
from jax_conformance.suites.random.samplers._statistics import judge
from jax_conformance.suites.random.samplers._streams import QUICK_IMPL, Source

INF = math.inf


def _below_maxval(draws: np.ndarray, minval: float, maxval: float) -> Iterator[Measure]:
    yield holds("open-end", draws != maxval, f"drew maxval, {maxval}")


def _strictly_between(draws: np.ndarray, lower: float, upper: float) -> Iterator[Measure]:
    yield holds("open-end", (draws != lower) & (draws != upper), f"drew an end of ({lower}, {upper})")


def _cauchy(source: Source) -> Interval:
    return (math.pi * (source.uniform(dtypes.eps(source.dtype), 1) - 0.5)).tan()


def _laplace(source: Source) -> Interval:
    u = source.signed_unit()
    size = -(-abs(u)).log1p()
    return (u < 0).choose(size, -size)


def _logistic(source: Source) -> Interval:
    u = source.positive_unit()
    return u.log() - (-u).log1p()


def _maxwell(source: Source) -> Interval:
    return source.vectors(3).normal().square().total().sqrt()


def _double_sided_maxwell(source: Source, loc: Interval, scale: Interval) -> Interval:
    sizes, signs = source.split()
    return signs.sign() * _maxwell(sizes) * scale + loc


def _triangular(source: Source, left: Interval, mode: Interval, right: Interval) -> Interval:
    u, width = source.unit(), right - left
    rising, falling = (u * width * (mode - left)).sqrt(), ((1 - u) * width * (right - mode)).sqrt()
    return (u < (mode - left) / width).choose(left + rising, right - falling)


def _triangular_law(left: float, mode: float, right: float) -> Any:
    return stats.triang(np.divide(mode - left, right - left), left, right - left)


def _truncated_normal(source: Source, lower: Interval, upper: Interval) -> Interval:
    ends = ((end / math.sqrt(2)).erf() for end in (lower, upper))
    draws = math.sqrt(2) * source.uniform(*ends).erfinv()
    # An end may be moved inward by one ULP.
    floor = replace(lower, high=lower.high + dtypes.spacing(lower.low, source.dtype))
    ceiling = replace(upper, low=upper.low - dtypes.spacing(upper.low, source.dtype))
    return draws.at_least(floor).at_most(ceiling)


def _wald(source: Source, mean: Interval) -> Interval:
    """Michael, Schucany and Haas: one of the two roots of a quadratic in a squared normal."""
    normals, uniforms = source.split()
    y, squared = normals.normal().square(), mean.square()
    root = mean + squared * y * 0.5 - mean * 0.5 * (4 * mean * y + squared * y.square()).sqrt()
    return (mean / (mean + root) < uniforms.unit()).choose(squared / root, root)


SAMPLERS = {
    "uniform": Sampler(
        law=lambda low, high: stats.uniform(low, high - low),
        stream=Source.uniform,
        names=("minval", "maxval"),
        ordinary=[(1, 2.5), (0, 1), (-3, 5)],
        regions={
            "narrow": [(1000, 1001), (-1.0625, -1)],
            "small": [(0, 1e-30), (-1e-3, 1e-3)],
            "large": [(-1e30, 0), (0, 6e4)],
            "whole_range": [(-3e38, 3e38), (-6e4, 6e4)],
        },
        promise=_below_maxval,
    ),
    "normal": Sampler(stats.norm, Source.normal),
    "exponential": Sampler(stats.expon, Source.exponential),
    "cauchy": Sampler(stats.cauchy, _cauchy),
    "laplace": Sampler(stats.laplace, _laplace),
    "logistic": Sampler(stats.logistic, _logistic),
    "gumbel": Sampler(stats.gumbel_r, Source.gumbel),
    "maxwell": Sampler(stats.maxwell, _maxwell, stream_cost=4),
    "double_sided_maxwell": Sampler(
        law=lambda loc, scale: TwoSided(stats.maxwell(scale=scale), loc),
        stream=_double_sided_maxwell,
        names=("loc", "scale"),
        ordinary=[(0, 1), (-2, 3)],
        regions={"small": [(0, 1e-30)], "large": [(0, 1e30)], "far": [(1e4, 50)]},
        stream_cost=4,
        broadcasts=False,
    ),
    "lognormal": Sampler(
        law=stats.lognorm,
        stream=lambda source, sigma: (source.normal() * sigma).exp(),
        names=("sigma",),
        ordinary=[(1,), (0.25,)],
        regions={"narrow": [(1e-3,)], "wide": [(10,), (100,)]},
        ladder=log_spaced(5e-3, 4, count=4),
    ),
    "pareto": Sampler(
        law=stats.pareto,
        stream=lambda source, b: (source.exponential() / b).exp(),
        names=("b",),
        ordinary=[(3,), (1,)],
        regions={"narrow": [(1e3,)], "wide": [(0.1,), (1e-3,)]},
        ladder=log_spaced(0.01, 200, count=8),
    ),
    "rayleigh": Sampler(
        law=lambda scale: stats.rayleigh(scale=scale),
        stream=lambda source, scale: scale * (-2 * source.unit().log()).sqrt(),
        names=("scale",),
        ordinary=[(1,), (7.5,)],
        regions={"small": [(1e-30,), (1e-3,)], "large": [(1e30,), (1e4,)]},
    ),
    "weibull_min": Sampler(
        law=lambda scale, concentration: stats.weibull_min(concentration, scale=scale),
        stream=lambda source, scale, concentration: source.exponential() ** (1 / concentration) * scale,
        names=("scale", "concentration"),
        ordinary=[(2, 3), (1, 1), (0.5, 0.75)],
        regions={"narrow": [(1, 1e3)], "wide": [(1, 0.05)], "small": [(1e-30, 2)], "large": [(1e30, 2)]},
        ladder=[(1, concentration) for (concentration,) in log_spaced(0.2, 200, count=4)],
    ),
    "triangular": Sampler(
        law=_triangular_law,
        stream=_triangular,
        names=("left", "mode", "right"),
        ordinary=[(-2, 1, 3), (0, 0.125, 1)],
        regions={
            "mode_at_an_end": [(1, 1, 2), (1, 2, 2)],
            "narrow": [(1000, 1000.5, 1002)],
            "small": [(0, 1e-25, 3e-25), (0, 1e-3, 3e-3)],
            "large": [(0, 1e25, 3e25), (0, 1e3, 3e3)],
        },
    ),
    "truncated_normal": Sampler(
        law=stats.truncnorm,
        stream=_truncated_normal,
        names=("lower", "upper"),
        ordinary=[(-2, 2), (-0.5, 3), (1, 1.5)],
        regions={
            "unbounded": [(-INF, INF), (0, INF), (-INF, -1)],
            "narrow": [(-1e-3, 1e-3), (1, 1.03125)],
            "tail": [(3, 4)],
            "far_tail": [(6, 7), (-INF, -10)],
            "beyond_erfc": [(40, 41)],
        },
        promise=_strictly_between,
        infinite_parameters=True,
    ),
    "wald": Sampler(
        law=stats.invgauss,
        stream=_wald,
        names=("mean",),
        ordinary=[(1,), (0.25,), (3,)],
        regions={"small": [(1e-3,)], "large": [(1e4,), (1e8,)]},
        ladder=log_spaced(0.005, 15, count=4),
        stream_cost=3,
    ),
}
BASIC = ["uniform", "normal"]
OTHERS = [name for name in SAMPLERS if name not in BASIC]
WITH_MODES = ["gumbel", "normal", "truncated_normal"]


@harnesses(
    list(SAMPLERS),
    grid(dtype=["float32"], tier="smoke"),
    grid(primitive=["normal"], dtype=["bfloat16"], tier="smoke"),
    grid(primitive=BASIC, dtype=dtypes.FLOAT),
    grid(primitive=OTHERS, dtype=[*dtypes.HALF, "float64"], impl=[QUICK_IMPL]),
    grid(primitive=["uniform"], dtype=["float8_e4m3fn", "float8_e5m2"]),
    grid(primitive=WITH_MODES, dtype=["bfloat16", "float32"], mode=["high"]),
    grid(primitive=["gumbel", "normal"], dtype=["float32"], mode=["highest"]),
    grid(primitive=BASIC, dtype=["float32"], shape=SCALAR_AND_EMPTY),
    grid(primitive=["truncated_normal"], dtype=["float32"], shape=[PARAMETER_SHAPE]),
    grid(primitive=["normal"], dtype=["float32"], variant=["eager", "vmap", "sharded", "export"]),
    grid(primitive=["normal"], dtype=["float32"], impl=["rbg"]),
    grid(primitive=WITH_MODES, dtype=dtypes.FLOAT, mode=["high"], tier="full"),
    grid(primitive=["gumbel", "normal"], dtype=dtypes.FLOAT, mode=["highest"], tier="full"),
    grid(dtype=["float32"], shape=[(), LONG], tier="full"),
    grid(dtype=["float32"], variant=["sharded"], tier="full"),
    grid(primitive=["uniform", "triangular", "wald"], dtype=["float32"], variant=["vmap"], tier="full"),
    grid(primitive=BASIC, dtype=["float64"], shape=[LONG], tier="full"),
    grid(primitive=["normal"], dtype=["float32"], impl=["unsafe_rbg"], tier="full"),
)
def transform(
    primitive: str,
    dtype: str,
    variant: str,
    shape: Shape = SHAPE,
    mode: str | None = None,
    impl: str = DEFAULT,
) -> Harness:
    sampler = SAMPLERS[primitive]
    if mode:
        # The precise truncated normal is held to its law alone: nothing bounds the error of its inversion.
        stream = {"gumbel": Source.gumbel, "normal": Source.normal}.get(primitive)
        sampler = replace(sampler, stream=partial(stream, mode=mode) if stream else None)
    return elementwise(primitive, sampler, dtype, variant, shape, impl=impl, mode=mode)


@harnesses("uniform", grid(dtype=["float32"]), grid(dtype=dtypes.FLOAT, tier="full"), aspect="not_legacy")
def uniform_with_one_more_bit(dtype: str) -> Harness:
    sampler = Sampler(stats.uniform, lambda source: source.unit(extra_bits=1))
    return replace(
        elementwise("uniform", sampler, dtype, "jit", SHAPE),
        context=flags(jax_legacy_random_uniform=False),
        requires=Requires(api="jax.config.jax_legacy_random_uniform"),
    )


@harnesses("double_sided_maxwell", grid(dtype=["float32"], shape=[(), (2**12,)]), aspect="array_parameters")
def double_sided_maxwell(dtype: str, shape: Shape) -> Harness:
    """This sampler alone puts `shape` in front of the parameters' shape."""
    sampler = SAMPLERS["double_sided_maxwell"]
    loc, scale = np.array(sampler.ordinary, dtype).T

    def check(args: Any, draws: np.ndarray) -> Iterator[Measure]:
        for column, parameters in enumerate(sampler.ordinary):
            yield from judge(draws[..., column], sampler.law(*parameters), dtype)

    return sampler_harness(
        fn=lambda data, loc, scale: jax.random.double_sided_maxwell(wrap(data), loc, scale, shape, dtype),
        inputs={"ordinary": keyed(loc, scale)},
        check=check,
        returns=Spec(dtype, shape + loc.shape),
    )
