"""The reparameterised gradients of the samplers, element by element, in forward and in reverse mode."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.random import Generator
from scipy import stats

from jax_conformance import Harness, Measure, Spec, Ulp, dtypes, grid, harnesses
from jax_conformance.harness.semantics.composites.intervals import Interval
from jax_conformance.harness.semantics.registry import excess, excess_of_program
from jax_conformance.harness.semantics.rules.generators import KEY_WORDS
from jax_conformance.suites.random._keys import DEFAULT, flags, random_words
from jax_conformance.suites.random.samplers import _slopes, gamma, multivariate, transforms
from jax_conformance.suites.random.samplers._arguments import given, keywords_of, wrap
from jax_conformance.suites.random.samplers._elementwise import Parameters, Shape, log_spaced
from jax_conformance.suites.random.samplers._streams import QUICK_IMPL, Source, stream

INF = np.inf
# Each key has parameters of its own, and draws one vector of this size, or as many scalars.
KEYS, SIZE = 515, 3
# Arrays of parameters have this many rows, each of which is shared by this many vectors.
ROWS, SHARED = 67, 2
FORMULA_ULPS = 16
# How far a draw may lie from the point at which the device took its slope.
DRAW_ULPS = 8
SCALAR = transforms.SAMPLERS | gamma.SAMPLERS
STREAMS = {name: sampler.stream for name, sampler in SCALAR.items()} | {
    "dirichlet": lambda source, *alpha: multivariate.dirichlet_stream(source, _side_by_side(alpha)),
    "ball": lambda source, p: multivariate.ball_stream(_one_for_each_key(source), p, SIZE),
}


@dataclass(frozen=True)
class Pathwise:
    # `slopes(draws, *parts, *parameters)`, from `_slopes`.
    slopes: Callable[..., list[_slopes.Slope]]
    regions: Mapping[str, Sequence[Parameters]]
    ulps: float = FORMULA_ULPS
    # `parts(source, *parameters)` encloses the draws that this one combines.
    parts: Callable[..., Sequence[Interval]] = lambda source, *parameters: ()
    # `coarseness(draws, *parameters)` is the size whose ULP the draws have, if it is above their own.
    coarseness: Callable[..., Any] = lambda draws, *parameters: 0
    # Whether the slope is made from those of gamma draws, with shapes no larger than the parameters.
    on_gamma: bool = False


def _side_by_side(columns: Sequence[Interval]) -> Interval:
    return Interval.exactly(np.hstack([column.low for column in columns]), columns[0].dtype)


def _one_for_each_key(source: Source) -> Source:
    return Source.whole(source.key[:, 0], (), source.dtype, source.impl)


def _largest_parameter(draws: np.ndarray, *parameters: np.ndarray) -> Any:
    return np.abs(parameters).max(0)


def _of_shape(slopes: Any, scale: float = 1) -> Pathwise:
    regions: dict[str, Sequence[Parameters]] = {
        "ladder": log_spaced(scale * 0.25, scale * 100, count=24),
        "small": log_spaced(scale * 1e-4, scale * 0.1, count=8),
        "tiny": log_spaced(scale * 1e-16, scale * 1e-6, count=4),
        "large": log_spaced(scale * 300, scale * 1e4, count=4),
        # The sampler takes another path below 1.
        "ordinary": [(scale * a,) for a in (1, 0.999, 2)],
    }
    return Pathwise(slopes, regions=regions, ulps=gamma.SLOPE_EPS)


def _pairs(*values: float) -> list[Parameters]:
    return list(itertools.product(values, repeat=2))


def _f_parts(source: Source, dfnum: Interval, dfden: Interval) -> list[Interval]:
    below, above = source.split()
    return [above.loggamma(dfnum * 0.5), below.loggamma(dfden * 0.5)]


def _ball_parts(source: Source, p: Interval) -> list[Interval]:
    directions, radii = _one_for_each_key(source).split()
    # An interval for 1 / p would leave open which side of 1 the shape is on.
    shape = source.exactly(1 / p.low)
    return [directions.vectors(SIZE).split()[0].loggamma(shape), radii.exponential()[:, None]]


def _normal_parameters(scale: float) -> list[Parameters]:
    """A mean and the lower triangle of a covariance. Cholesky's factor is smooth at the identity too."""
    triangles = [(1, 0, 1, 0, 0, 1), (4, 1, 2, -1, 0.5, 3), (1, 0.75, 1, 0.5, 0.75, 1)]
    return [(0, scale, -scale / 2, *(scale**2 * entry for entry in each)) for each in triangles]


TRANSFORMS = {
    "uniform": Pathwise(
        _slopes.uniform,
        regions={"ordinary": [(0, 1), (-3, 5), (1, 2.5)], "small": [(0, 1e-30)], "large": [(-1e30, 1e29)]},
        coarseness=_largest_parameter,
    ),
    "lognormal": Pathwise(_slopes.lognormal, regions={"ladder": log_spaced(1e-3, 10, count=12)}),
    "pareto": Pathwise(_slopes.pareto, regions={"ladder": log_spaced(0.3, 1e3, count=12)}),
    "rayleigh": Pathwise(_slopes.rayleigh, regions={"ladder": log_spaced(1e-30, 1e30, count=13)}),
    "weibull_min": Pathwise(
        _slopes.weibull_min,
        regions={
            "ordinary": [(2, 3), (1, 1), (0.5, 2), (1, 0.5)],
            "ladder": [(3, each) for (each,) in log_spaced(0.3, 1e3, count=12)],
            "small": [(1e-20, 2)],
            "large": [(1e30, 2)],
        },
    ),
    "double_sided_maxwell": Pathwise(
        _slopes.double_sided_maxwell,
        regions={"ordinary": [(0, 1), (-2, 3)], "small": [(0, 1e-30)], "large": [(0, 1e30)]},
        coarseness=lambda draws, loc, scale: np.abs(loc),
    ),
    "triangular": Pathwise(
        _slopes.triangular,
        regions={
            "ordinary": [(-2, 1, 3), (0, 0.125, 1), (-1, 0, 1)],
            "ladder": [(0, size, 3 * size) for (size,) in log_spaced(1e-12, 1e12, count=7)],
            "mode_at_an_end": [(1, 1, 2), (1, 2, 2)],
        },
        coarseness=_largest_parameter,
    ),
    "truncated_normal": Pathwise(
        _slopes.truncated_normal,
        regions={
            "ordinary": [(-2, 2), (-0.5, 3), (1, 1.5), (0, 1)],
            "unbounded": [(-INF, INF), (0, INF), (-INF, -1), (-8, 9)],
            "narrow": [(-1e-3, 1e-3), (1, 1.03125)],
            "few_values": [(1, 1 + 2**-16)],
            "tail": [(3, 4), (-3.5, -2.5)],
        },
        # The draws are inverted from rounded probabilities.
        coarseness=lambda draws, *ends: (stats.norm.cdf(np.abs(ends).max(0)) - 0.5) / stats.norm.pdf(draws),
    ),
    "wald": Pathwise(_slopes.wald, regions={"ladder": log_spaced(1e-3, 1, count=12)}),
    "multivariate_normal": Pathwise(
        _slopes.multivariate_normal,
        regions={
            name: _normal_parameters(scale)
            for name, scale in {"ordinary": 1, "small": 1e-9, "large": 1e9}.items()
        },
        ulps=64,
        coarseness=lambda draws, *parameters: np.abs(draws).max(1, keepdims=True) + np.abs(parameters[1]),
    ),
}
ON_GAMMA = {
    "gamma": _of_shape(_slopes.gamma),
    "loggamma": _of_shape(_slopes.loggamma),
    "chisquare": _of_shape(_slopes.chisquare, scale=2),
    "generalized_normal": Pathwise(
        _slopes.generalized_normal, regions={"ladder": log_spaced(0.25, 3, count=12)}, ulps=gamma.SLOPE_EPS
    ),
    "t": Pathwise(
        _slopes.t,
        regions={"ladder": log_spaced(1, 200, count=16)},
        ulps=gamma.SLOPE_EPS,
        parts=lambda source, df: [source.split()[1].loggamma(df * 0.5)],
    ),
    "f": Pathwise(
        _slopes.f,
        regions={"ladder": _pairs(1, 2, 5, 30, 200)},
        ulps=gamma.SLOPE_EPS,
        parts=_f_parts,
    ),
    "beta": Pathwise(
        _slopes.beta,
        regions={
            "ladder": _pairs(0.25, 1, 2.5, 15, 100),
            "small": _pairs(1e-3, 0.02),
            "vanishing": [(2e-37, 2), (2, 2e-37)],
        },
        ulps=gamma.SLOPE_EPS,
        parts=lambda source, *shapes: [s.loggamma(a) for s, a in zip(source.split(), shapes, strict=True)],
    ),
    "dirichlet": Pathwise(
        _slopes.dirichlet,
        regions={
            "ladder": [(1, 1, 1), (0.5, 1, 2.5), (0.25, 6, 100), (15, 80, 40)],
            "small": [(1e-3, 2e-3, 4e-3), (0.02, 0.02, 0.02)],
            "vanishing": [(2e-37, 2, 4)],
        },
        ulps=gamma.SLOPE_EPS,
        parts=lambda source, *alpha: [source.loggamma(_side_by_side(alpha))],
    ),
    "ball": Pathwise(
        _slopes.ball, regions={"ladder": [(0.5,), (1,), (2,), (3,)]}, ulps=gamma.SLOPE_EPS, parts=_ball_parts
    ),
}
PATHWISE = TRANSFORMS | {name: replace(each, on_gamma=True) for name, each in ON_GAMMA.items()}


def _draw(primitive: str, dtype: str, options: Mapping[str, Any], key: Any, parameters: Any) -> Any:
    sampler = partial(getattr(jax.random, primitive), key, dtype=dtype, **options)
    if primitive == "multivariate_normal":
        return sampler(parameters[:SIZE], _slopes.symmetric(parameters[SIZE:], SIZE))
    if primitive == "dirichlet":
        return sampler(parameters)
    if primitive == "ball":
        return sampler(SIZE, parameters[0])
    return sampler(shape=(SIZE,), **dict(zip(SCALAR[primitive].names, parameters, strict=True)))


def _draw_broadcast(primitive: str, dtype: str, key: Any, parameters: Any) -> Any:
    """One call, whose parameters lack the first axis of the draws. A scalar's have one of size 1 too."""
    shape: Shape = (SHARED, ROWS)
    sampler = partial(getattr(jax.random, primitive), key, dtype=dtype)
    if primitive == "multivariate_normal":
        return sampler(parameters[:, :SIZE], _slopes.symmetric(parameters[:, SIZE:], SIZE), shape)
    if primitive == "dirichlet":
        return sampler(parameters, shape)
    columns, shape = parameters.T[..., None], (*shape, SIZE)
    if primitive == "double_sided_maxwell":
        # It puts `shape` in front of the parameters' shape.
        columns, shape = columns.repeat(SIZE, -1), (SHARED,)
    return sampler(shape=shape, **dict(zip(SCALAR[primitive].names, columns, strict=True)))


def judge_slopes(
    pathwise: Pathwise,
    observed: Mapping[str, np.ndarray],
    draws: np.ndarray,
    parts: Sequence[Interval],
    parameters: Sequence[np.ndarray],
    dtype: str,
) -> Iterator[Measure]:
    """A slope's unit is one ULP of its terms, and what the uncertainty of each draw changes it by."""
    middles = [draws, *((part.low + part.high) / 2 for part in parts)]
    coarseness = np.maximum(np.abs(draws), pathwise.coarseness(draws, *parameters))
    inherited = excess_of_program() / dtypes.eps(dtype)
    uncertainty = (DRAW_ULPS + inherited) * dtypes.spacing(coarseness, dtype) + dtypes.tiny(dtype)
    ends = [draws + uncertainty, *(part.high for part in parts)]

    def slopes_at(points: Sequence[np.ndarray]) -> np.ndarray:
        return np.moveaxis(np.array(pathwise.slopes(*points, *parameters)), 0, -1)

    (expected, sizes), eps = slopes_at(middles), dtypes.eps(dtype)
    ulps = pathwise.ulps + inherited
    if pathwise.on_gamma:
        # A gamma's slope has the error of log x - ψ(a), times up to 1.25 √a. A ULP may be half an eps.
        a = _largest_parameter(draws, *parameters)[..., None]
        sizes = sizes * (1 + 2.5 * np.sqrt(a) * np.log1p(a) * excess("log", dtype) / ulps)
    for i, end in enumerate(ends):
        moved = slopes_at([*middles[:i], end, *middles[i + 1 :]])[0]
        sizes = sizes + 2 * np.abs(moved - expected) / (ulps * eps)
    # The host leaves a gamma open after two rejections, and a draw that overflows has no slope.
    is_open = np.full(sizes.shape, (np.abs(draws) >= dtypes.huge(dtype))[..., None])
    if parts:
        is_open |= np.isnan(sizes)
    expected = np.ma.array(expected, mask=is_open)
    for mode, slopes in observed.items():
        yield Ulp(ulps, signed_zero=False).measure(f"slope-{mode}", slopes, expected, dtype, scale=sizes)


def _check(
    primitive: str, mode: str | None, source: Source, rows: np.ndarray, outputs: Any
) -> Iterator[Measure]:
    """`rows` has the parameters of each vector of draws."""
    pathwise, (draws, slopes), parameters = PATHWISE[primitive], outputs, list(rows.T[..., None])
    exact = list(map(source.exactly, parameters))
    parts = pathwise.parts(source, *exact)
    if not mode and (formula := STREAMS.get(primitive)):
        same = stream(draws, formula(source, *exact), np.arange(draws.size))
        yield same
        # With another stream the parts are other ones, and nothing is known of the slopes.
        if parts and not same.ok:
            return
    yield from judge_slopes(pathwise, slopes, draws, parts, parameters, source.dtype)


own_grad = partial(grid, variant=["own_grad"])


@harnesses(
    list(PATHWISE),
    own_grad(
        primitive=[*TRANSFORMS, "gamma", "loggamma", "beta", "dirichlet", "t"],
        dtype=["float32"],
        impl=[QUICK_IMPL],
    ),
    own_grad(primitive=["truncated_normal"], dtype=["float32"], impl=[QUICK_IMPL], mode=["high"]),
    own_grad(dtype=["float32", "float64"], impl=[QUICK_IMPL], tier="full"),
    own_grad(primitive=["uniform", "gamma"], dtype=["float32"], tier="full"),
    aspect="pathwise",
)
def pathwise_gradient(primitive: str, dtype: str, impl: str = DEFAULT, mode: str | None = None) -> Harness:
    options, regions = given(mode=mode), PATHWISE[primitive].regions

    def jacobians(data: Any, parameters: Any) -> Any:
        """Both from one pass, since a sampler that rejects is slow to compile."""
        draws, push = jax.linearize(partial(_draw, primitive, dtype, options, wrap(data, impl)), parameters)
        forward = jax.vmap(push, out_axes=1)(np.eye(len(parameters), dtype=dtype))
        (reverse,) = jax.vmap(jax.linear_transpose(push, parameters))(np.eye(SIZE, dtype=dtype))
        return draws, {"forward": forward, "reverse": reverse}

    def arguments(rows: Sequence[Parameters], rng: Generator) -> tuple[np.ndarray, ...]:
        parameters = np.resize(np.array(rows, dtype), (KEYS, len(rows[0])))
        return random_words(rng, KEYS, KEY_WORDS[impl]), parameters

    def check(args: Sequence[np.ndarray], outputs: Any) -> Iterator[Measure]:
        return _check(primitive, mode, Source.whole(args[0][:, None], (SIZE,), dtype, impl), args[1], outputs)

    count = len(next(iter(regions.values()))[0])
    return Harness(
        fn=jax.vmap(jacobians),
        inputs={name: partial(arguments, rows) for name, rows in regions.items()},
        check=check,
        returns=[Spec(dtype, (KEYS, SIZE)), *[Spec(dtype, (KEYS, SIZE, count))] * 2],
        requires=keywords_of(primitive, options),
        context=flags(jax_default_matmul_precision="highest"),
    )


@harnesses(
    list(PATHWISE),
    own_grad(dtype=["float32"], form=["vmap"], tier="full"),
    # JAX documents the p of a ball as a scalar.
    own_grad(
        primitive=[name for name in PATHWISE if name != "ball"],
        dtype=["float32"],
        form=["broadcast"],
        tier="full",
    ),
    aspect="pathwise",
)
def gradient_of_arrays(primitive: str, dtype: str, form: str) -> Harness:
    """Several draws share each parameter, by broadcasting or under `vmap`, so its gradient is a sum."""
    # The further regions test the formula, which is the same in every form.
    region, rows = next(iter(PATHWISE[primitive].regions.items()))
    vectors, count = SHARED * ROWS, len(rows[0])

    def draw(data: Any, parameters: Any) -> Any:
        keys = wrap(data, QUICK_IMPL)
        if form == "broadcast":
            return _draw_broadcast(primitive, dtype, keys, parameters)
        each_row = jax.vmap(partial(_draw, primitive, dtype, {}))
        return jax.vmap(each_row, (0, None))(keys, parameters)

    def jacobians(data: Any, parameters: Any) -> Any:
        """A row's draws depend on its own parameters alone, so one tangent or cotangent serves all rows."""
        draws, push = jax.linearize(partial(draw, data), parameters)
        tangents = np.eye(count, dtype=dtype)[:, None].repeat(ROWS, 1)
        cotangents = np.eye(SHARED * SIZE, dtype=dtype).reshape(-1, SHARED, 1, SIZE).repeat(ROWS, 2)
        forward = jax.vmap(push, out_axes=-1)(tangents)
        (reverse,) = jax.vmap(jax.linear_transpose(push, parameters))(cotangents)
        slopes = {"forward": forward, "reverse": reverse.reshape(SHARED, SIZE, ROWS, count).swapaxes(1, 2)}
        return jax.tree.map(lambda each: each.reshape(vectors, *each.shape[2:]), (draws, slopes))

    def arguments(rng: Generator) -> tuple[np.ndarray, ...]:
        keys = () if form == "broadcast" else (SHARED, ROWS)
        return random_words(rng, *keys, KEY_WORDS[QUICK_IMPL]), np.resize(
            np.array(rows, dtype), (ROWS, count)
        )

    def check(args: Sequence[np.ndarray], outputs: Any) -> Iterator[Measure]:
        data, parameters = args
        key, shape = (
            (data, (vectors, SIZE)) if form == "broadcast" else (data.reshape(vectors, 1, -1), (SIZE,))
        )
        source = Source.whole(key, shape, dtype, QUICK_IMPL)
        return _check(primitive, None, source, np.tile(parameters, (SHARED, 1)), outputs)

    return Harness(
        fn=jacobians,
        inputs={region: arguments},
        check=check,
        returns=[Spec(dtype, (vectors, SIZE)), *[Spec(dtype, (vectors, SIZE, count))] * 2],
        context=flags(jax_default_matmul_precision="highest"),
    )
