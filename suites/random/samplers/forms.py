"""Every sampler with parameters, under each option, in each of their forms: scalar, vector or broadcast."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator
from scipy import stats

from jax_conformance import Harness, Measure, Spec, grid, harnesses
from jax_conformance.suites.random._keys import DEFAULT
from jax_conformance.suites.random.samplers import discrete, gamma, transforms
from jax_conformance.suites.random.samplers._arguments import (
    given,
    key_data,
    keywords_of,
    sampler_harness,
    wrap,
)
from jax_conformance.suites.random.samplers._elementwise import Sampler, Shape, check_draws

COUNT = 1031
COMPARED = 1024
# These keep a count whole, and the parameters in their order.
FACTORS = (1, 0.8, 0.6)
# With no stream to compare, so few draws tell two laws apart only if they differ by this much.
FAR_FACTORS = (1, 0.2)
# For each form: the shape of the one parameter that it sets apart, that of the others, and that of the draws.
FORMS: dict[str, tuple[Shape, Shape, Shape]] = {
    "scalars": ((), (), (2 * COUNT,)),
    "vectors": ((2 * COUNT,), (2 * COUNT,), (2 * COUNT,)),
    "one_vector": ((2 * COUNT,), (), (2 * COUNT,)),
    "broadcast": ((COUNT, 1), (2,), (COUNT, 2)),
    "leading_axis": ((2,), (2,), (COUNT, 2)),
    # Draws that repeat along either end are then half the array apart, or neighbours, as `judge` pairs them.
    "size_one_axes": ((1, COUNT // 2, 1), (1, COUNT // 2, 1), (2, COUNT // 2, 2)),
}
# The samplers that have options, and the values that are not the default.
OPTIONS: list[tuple[list[str], dict[str, list[Any]]]] = [
    (["bernoulli", "truncated_normal", "categorical"], {"mode": ["high"]}),
    ([*gamma.APPROXIMATED, "poisson"], {"method": ["approximate"]}),
    (["multivariate_normal"], {"method": ["svd", "eigh"]}),
    (["categorical"], {"axis": [0]}),
]


def _pair(first: Any, second: Any) -> Any:
    return jnp.stack(jnp.broadcast_arrays(first, second), -1)


def _normal_pair(key: Any, mean: Any, variance: Any, shape: Shape | None = None, **options: Any) -> Any:
    covariance = variance[..., None, None] * np.array([[2, 0.5], [0.5, 1]], variance.dtype)
    return jax.random.multivariate_normal(key, _pair(-mean, mean), covariance, shape, **options)[..., 1]


def _category(key: Any, p: Any, shape: Shape | None = None, axis: int = -1, **options: Any) -> Any:
    logits = jnp.moveaxis(jnp.log(_pair(1 - p, p)), -1, axis)
    return jax.random.categorical(key, logits, axis, shape, **options)


def _successes(key: Any, n: Any, p: Any, shape: Shape | None = None, **options: Any) -> Any:
    """JAX documents that `n` must broadcast to the batch of `p`."""
    return jax.random.multinomial(key, n, _pair(p + 0 * n, 1 - p), shape=shape, **options)[..., 0]


# Samplers of vectors, each as the sampler of one coordinate.
MARGINALS: dict[str, tuple[Sampler, Callable[..., Any]]] = {
    "multivariate_normal": (
        Sampler(lambda mean, variance: stats.norm(mean, variance**0.5), None, ("mean", "variance"), [(3, 4)]),
        _normal_pair,
    ),
    "dirichlet": (
        Sampler(stats.beta, None, ("a", "b"), [(2, 5)], logarithms=gamma.rejection_logarithms),
        lambda key, a, b, shape=None: jax.random.dirichlet(key, _pair(a, b), shape)[..., 0],
    ),
    "categorical": (Sampler(stats.bernoulli, None, ("p",), [(0.8,)]), _category),
    "multinomial": (
        Sampler(
            stats.binom, None, ("n", "p"), [(10, 0.3)], logarithms=discrete.SAMPLERS["binomial"].logarithms
        ),
        _successes,
    ),
    "randint": (
        Sampler(stats.randint, None, ("low", "high"), [(-10, 20)]),
        lambda key, low, high, shape=(): jax.random.randint(key, shape, low.astype(int), high.astype(int)),
    ),
}
SAMPLERS = {
    **{name: each for module in (transforms, discrete) for name, each in module.SAMPLERS.items()},
    **gamma.SAMPLERS,
    **{name: sampler for name, (sampler, _) in MARGINALS.items()},
}
RESULTS = {"bernoulli": "bool", **dict.fromkeys(("geometric", "poisson", "categorical", "randint"), "int32")}
WITH_PARAMETERS = [name for name, each in SAMPLERS.items() if each.names]


def _grids(name: str, **options: list[Any]) -> Iterator[Any]:
    full = partial(grid, primitive=[name], dtype=["float32"], tier="full", **options)
    yield full(form=["scalars"], variant=["jit"] if options else ["jit", "vmap_each"])
    if SAMPLERS[name].broadcasts:
        yield full(form=["vectors", "leading_axis", "broadcast", "size_one_axes"])
        yield full(form=["vectors"], has_shape=[False])
        if (count := len(SAMPLERS[name].names)) > 1:
            yield full(form=["one_vector", "broadcast"], apart=range(count), has_shape=[False])


def _sampler(primitive: str, mode: str | None, method: str | None) -> Sampler:
    """As in their own cases, the other samplers' modes and methods are held to the law alone."""
    if primitive == "bernoulli":
        return discrete.bernoulli_sampler(mode)
    return replace(SAMPLERS[primitive], stream=None) if mode or method else SAMPLERS[primitive]


@harnesses(
    WITH_PARAMETERS,
    *(each for name in WITH_PARAMETERS for each in _grids(name)),
    *(each for names, options in OPTIONS for name in names for each in _grids(name, **options)),
    # Unrolled, it is too slow to compile in every form.
    grid(primitive=["multinomial"], dtype=["float32"], form=["size_one_axes"], unroll=[2], tier="full"),
    # Without replacement, a shape beyond the batch would ask for more picks than there are categories.
    grid(
        primitive=["categorical"],
        dtype=["float32"],
        form=["vectors"],
        has_shape=[True, False],
        replace=[False],
        axis=[None, 0],
        tier="full",
    ),
    aspect="forms",
)
def parameter_forms(
    primitive: str,
    dtype: str,
    form: str,
    apart: int = 0,
    has_shape: bool = True,
    mode: str | None = None,
    method: str | None = None,
    axis: int | None = None,
    unroll: int | None = None,
    replace: bool | None = None,
) -> Harness:
    sampler, (own, others, shape) = _sampler(primitive, mode, method), FORMS[form]
    options = given(mode=mode, method=method, axis=axis, unroll=unroll, replace=replace)
    function = MARGINALS[primitive][1] if primitive in MARGINALS else getattr(jax.random, primitive)
    out = RESULTS.get(primitive, dtype)

    def draw(data: Any, *parameters: Any) -> Any:
        sample = partial(function, wrap(data), **dict(zip(sampler.names, parameters, strict=True)), **options)
        if has_shape:
            return sample(shape=shape)
        try:
            return sample()
        except ValueError:
            # One whose shape is () by default may refuse larger parameters. It must not repeat a draw.
            if inspect.signature(function).parameters["shape"].default is None:
                raise
            return sample(shape=shape)

    def arguments(candidates: Sequence[float], choices: int, rng: Generator) -> tuple[np.ndarray, ...]:
        factors = rng.permutation(candidates)[:choices]
        return key_data(rng), *(
            np.asarray(value * rng.choice(factors, own if place == apart else others), dtype)
            for place, value in enumerate(sampler.ordinary[0])
        )

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        parameters = [np.broadcast_to(each, shape) for each in args[1:]]
        yield from check_draws(sampler, dtype, out, DEFAULT, COMPARED, (args[0], *parameters), draws)

    # Among equal parameters every draw is tested against its neighbours.
    inputs = {"equal": partial(arguments, FACTORS, 1)}
    if own:
        inputs["unlike"] = partial(arguments, FACTORS, 2)
    if own and not sampler.stream:
        inputs["far_apart"] = partial(arguments, FAR_FACTORS, 2)
    return sampler_harness(
        fn=draw,
        inputs=inputs,
        check=check,
        returns=Spec(out, shape),
        requires=keywords_of(primitive, options),
    )
