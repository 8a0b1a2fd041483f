"""Every sampler with parameters, in each form that they can take: scalar, vector or broadcast."""

import inspect
from collections.abc import Callable, Iterator, Sequence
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
from jax_conformance.suites.random.samplers._arguments import key_data, sampler_harness, wrap
from jax_conformance.suites.random.samplers._elementwise import Sampler, Shape, check_draws

COUNT = 1031
COMPARED = 1024
# For each form: the shape of the one parameter that it sets apart, that of the others, and that of the draws.
FORMS: dict[str, tuple[Shape, Shape, Shape]] = {
    "scalars": ((), (), (2 * COUNT,)),
    "vectors": ((2 * COUNT,), (2 * COUNT,), (2 * COUNT,)),
    "one_vector": ((2 * COUNT,), (), (2 * COUNT,)),
    "broadcast": ((COUNT, 1), (2,), (COUNT, 2)),
    "leading_axis": ((2,), (2,), (COUNT, 2)),
}


def _pair(first: Any, second: Any) -> Any:
    return jnp.stack(jnp.broadcast_arrays(first, second), -1)


def _normal_pair(key: Any, mean: Any, variance: Any, shape: Shape | None = None) -> Any:
    covariance = variance[..., None, None] * np.array([[2, 0.5], [0.5, 1]], variance.dtype)
    return jax.random.multivariate_normal(key, _pair(-mean, mean), covariance, shape)[..., 1]


def _successes(key: Any, n: Any, p: Any, shape: Shape | None = None) -> Any:
    """JAX documents that `n` must broadcast to the batch of `p`."""
    return jax.random.multinomial(key, n, _pair(p + 0 * n, 1 - p), shape=shape)[..., 0]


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
    "categorical": (
        Sampler(stats.bernoulli, None, ("p",), [(0.8,)]),
        lambda key, p, shape=None: jax.random.categorical(key, jnp.log(_pair(1 - p, p)), shape=shape),
    ),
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
BROADCASTING = [name for name in WITH_PARAMETERS if SAMPLERS[name].broadcasts]


def _grids() -> Iterator[Any]:
    full = partial(grid, dtype=["float32"], tier="full")
    yield full(form=["scalars"], variant=["jit", "vmap_each"])
    yield full(primitive=BROADCASTING, form=["vectors", "leading_axis"])
    yield full(primitive=BROADCASTING, form=["vectors"], has_shape=[False])
    for name in BROADCASTING:
        if (count := len(SAMPLERS[name].names)) > 1:
            yield full(
                primitive=[name], form=["one_vector", "broadcast"], apart=range(count), has_shape=[False]
            )
            yield full(primitive=[name], form=["broadcast"])


@harnesses(WITH_PARAMETERS, *_grids(), aspect="forms")
def parameter_forms(primitive: str, dtype: str, form: str, apart: int = 0, has_shape: bool = True) -> Harness:
    sampler, (own, others, shape) = SAMPLERS[primitive], FORMS[form]
    function = MARGINALS[primitive][1] if primitive in MARGINALS else getattr(jax.random, primitive)
    out = RESULTS.get(primitive, dtype)

    def draw(data: Any, *parameters: Any) -> Any:
        sample = partial(function, wrap(data), **dict(zip(sampler.names, parameters, strict=True)))
        if has_shape:
            return sample(shape=shape)
        try:
            return sample()
        except ValueError:
            # One whose shape is () by default may refuse larger parameters. It must not repeat a draw.
            if inspect.signature(function).parameters["shape"].default is None:
                raise
            return sample(shape=shape)

    def arguments(choices: int, rng: Generator) -> tuple[np.ndarray, ...]:
        """These factors keep a count whole, and the parameters in their order."""
        factors = rng.permutation([1, 0.8, 0.6])[:choices]
        return key_data(rng), *(
            np.asarray(value * rng.choice(factors, own if place == apart else others), dtype)
            for place, value in enumerate(sampler.ordinary[0])
        )

    def check(args: Sequence[np.ndarray], draws: np.ndarray) -> Iterator[Measure]:
        parameters = [np.broadcast_to(each, shape) for each in args[1:]]
        yield from check_draws(sampler, dtype, out, DEFAULT, COMPARED, (args[0], *parameters), draws)

    # Among equal parameters every draw is tested against its neighbours.
    inputs = {"equal": partial(arguments, 1)} | ({"unlike": partial(arguments, 2)} if own else {})
    return sampler_harness(fn=draw, inputs=inputs, check=check, returns=Spec(out, shape))
