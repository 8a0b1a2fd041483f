"""The gamma sampler, which rejects, and the scalar samplers that are built on it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import special, stats

from jax_conformance import Harness, Measure, Spec, at_most, dtypes, grid, harnesses
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.harness.semantics.registry import excess
from jax_conformance.suites.random._keys import DEFAULT
from jax_conformance.suites.random.samplers._arguments import keyed, sampler_harness, wrap
from jax_conformance.suites.random.samplers._elementwise import (
    FEW,
    LONG_FOR_REJECTION,
    SHORT,
    SMALL_SHAPES,
    Sampler,
    Shape,
    elementwise,
    log_spaced,
)
from jax_conformance.suites.random.samplers._streams import QUICK_IMPL, Source, rejection_logarithms

# The host's cost of one gamma, in uniforms.
GAMMA_COST = 10


def _beta(source: Source, a: Interval, b: Interval) -> Interval:
    x, y = (child.loggamma(shape) for child, shape in zip(source.split(), (a, b), strict=True))
    # The larger term is exactly 1, which intervals cannot know of x - max(x, y).
    first, second = (x - y).at_most(0).exp(), (y - x).at_most(0).exp()
    return first / (first + second)


def _chisquare(source: Source, df: Interval) -> Interval:
    return source.loggamma(df * 0.5).exp() * 2


def _f(source: Source, dfnum: Interval, dfden: Interval) -> Interval:
    below, above = source.split()
    x, y = _chisquare(above, dfnum), _chisquare(below, dfden)
    # A compiler may make the three divisions one, whose products overflow and underflow elsewhere.
    return ((x / dfnum) / (y / dfden)).hull((x * dfden) / (y * dfnum))


def _t(source: Source, df: Interval) -> Interval:
    normals, gammas = source.split()
    return normals.normal() * (df * 0.5 / gammas.gamma(df * 0.5)).sqrt()


def _of_shape(law: Any, stream: Any, name: str, scale: float = 1) -> Sampler:
    """Shapes below 1 take another path than the rest, so the ordinary ones lie on both sides."""
    regions = {"small": 0.05, "tiny": 1e-4, "large": 1e4, "huge": 1e8}
    return Sampler(
        law=law,
        stream=stream,
        names=(name,),
        ordinary=[(scale * a,) for a in (2.5, 1, 0.625, 30)],
        regions={region: [(scale * a,)] for region, a in regions.items()},
        ladder=log_spaced(1e-3, 1e6, count=16),
        stream_cost=GAMMA_COST,
    )


SAMPLERS = {
    "gamma": _of_shape(stats.gamma, Source.gamma, "a"),
    "loggamma": _of_shape(stats.loggamma, Source.loggamma, "a"),
    "chisquare": _of_shape(stats.chi2, _chisquare, "df", scale=2),
    "t": Sampler(
        law=stats.t,
        stream=_t,
        names=("df",),
        ordinary=[(5,), (1,)],
        regions={"small": [(0.0625,)], "large": [(1e4,)], "huge": [(1e8,)]},
        ladder=log_spaced(0.5, 1e6, count=12),
        stream_cost=GAMMA_COST,
    ),
    "beta": Sampler(
        law=stats.beta,
        stream=_beta,
        names=("a", "b"),
        ordinary=[(2, 5), (0.5, 0.75)],
        regions={
            "small": [(0.01, 0.02)],
            "large": [(1e4, 2e4)],
            "lopsided": [(0.05, 1e3)],
            "huge": [(1e8, 1e8)],
        },
        ladder=[(a, 1.5 * a) for (a,) in log_spaced(0.1, 1e5, count=8)],
        stream_cost=2 * GAMMA_COST,
    ),
    "f": Sampler(
        law=stats.f,
        stream=_f,
        names=("dfnum", "dfden"),
        ordinary=[(5, 12), (1, 1.5)],
        regions={"small": [(0.0625, 0.0625)], "large": [(1e4, 2e4)], "lopsided": [(1, 1e4)]},
        ladder=[(df, 1.5 * df) for (df,) in log_spaced(3, 1e5, count=8)],
        stream_cost=2 * GAMMA_COST,
    ),
    "generalized_normal": Sampler(
        law=stats.gennorm,
        stream=Source.generalized_normal,
        names=("p",),
        ordinary=[(2,), (0.75,), (4,)],
        regions={"small": [(0.125,)], "large": [(50,)]},
        ladder=log_spaced(0.25, 5, count=4),
        stream_cost=GAMMA_COST,
    ),
}
APPROXIMATED = ["gamma", "loggamma", "chisquare", "beta"]


@harnesses(
    list(SAMPLERS),
    grid(dtype=["float32"], shape=[FEW], impl=[QUICK_IMPL], tier="smoke"),
    grid(primitive=[name for name in SAMPLERS if name != "chisquare"], dtype=["float32"]),
    grid(primitive=["gamma"], dtype=["float64"]),
    grid(primitive=["gamma"], dtype=dtypes.HALF, shape=[FEW], impl=[QUICK_IMPL]),
    grid(primitive=["gamma"], dtype=["float32"], method=["approximate"]),
    grid(dtype=dtypes.FLOAT, tier="full"),
    grid(primitive=APPROXIMATED, dtype=dtypes.FLOAT, method=["approximate"], tier="full"),
    grid(primitive=["gamma", "beta", "t"], dtype=["float32"], shape=[LONG_FOR_REJECTION], tier="full"),
    grid(primitive=["gamma"], dtype=["float32"], shape=SMALL_SHAPES, tier="full"),
    grid(primitive=["gamma"], dtype=["float32"], variant=["vmap", "sharded"], tier="full"),
    grid(primitive=["gamma"], dtype=["float32"], shape=[FEW], impl=["rbg"], tier="full"),
)
def built_on_gamma(
    primitive: str,
    dtype: str,
    variant: str,
    shape: Shape = SHORT,
    method: str | None = None,
    impl: str = DEFAULT,
) -> Harness:
    # The approximation's coefficients are JAX's to choose, so it is held to the law alone.
    sampler = replace(SAMPLERS[primitive], stream=None) if method else SAMPLERS[primitive]
    sampler = replace(sampler, logarithms=rejection_logarithms)
    return elementwise(primitive, sampler, dtype, variant, shape, impl=impl, method=method)


# The series and the continued fraction behind the slope take tens of terms, each rounded.
SLOPE_EPS = 256


def check_slopes(dtype: str, args: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Iterator[Measure]:
    """A draw x moves with a so as to keep its quantile: dx/da = -(∂F/∂a) / density."""
    (_, a), (x, slopes) = args, outputs
    step = 1e-5 * np.minimum(a, np.sqrt(a))
    # Differenced in the nearer tail, where the probability keeps its digits.
    lower = special.gammainc(a + step, x) - special.gammainc(a - step, x)
    upper = special.gammaincc(a - step, x) - special.gammaincc(a + step, x)
    expected = -np.where(x < a, lower, upper) / (2 * step) / stats.gamma.pdf(x, a)
    errors = np.abs(slopes / expected - 1) / dtypes.eps(dtype)
    yield at_most(
        "slope",
        errors,
        SLOPE_EPS + excess("random_gamma_grad", dtype),
        lambda i: f"at x={x[i]}: observed {slopes[i]}, expected {expected[i]}",
    )


@harnesses("gamma", grid(dtype=["float32"], tier="full"), aspect="slope")
def gamma_slope(dtype: str) -> Harness:
    size = 1027

    def draw(data: Any, a: Any) -> Any:
        return jax.jvp(partial(jax.random.gamma, wrap(data), dtype=dtype), (a,), (jax.numpy.ones_like(a),))

    shapes = {"below_one": (0.4, 1), "ordinary": (1, 10), "large": (10, 100)}
    return sampler_harness(
        fn=draw,
        inputs={name: keyed(np.geomspace(*ends, size).astype(dtype)) for name, ends in shapes.items()},
        check=partial(check_slopes, dtype),
        returns=(Spec(dtype, (size,)),) * 2,
    )
