"""Arguments that a sampler must refuse on every backend."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import random

from jax_conformance import Harness, Raises, grid, harnesses
from jax_conformance.suites.random.samplers._arguments import keyed, sampler_harness, wrap

# For each sampler and flaw: a call on a key and three positive floats, and what the error must say.
FLAWS: dict[tuple[str, str], tuple[Callable[[Any, Any], Any], str]] = {
    ("uniform", "integer_dtype"): (lambda key, x: random.uniform(key, (3,), "int32"), "float dtype"),
    ("normal", "integer_dtype"): (lambda key, x: random.normal(key, (3,), "int32"), "float or complex"),
    ("normal", "many_keys"): (lambda key, x: random.normal(random.split(key)), "single key"),
    ("randint", "float_dtype"): (lambda key, x: random.randint(key, (), 0, 3, "float32"), "integer dtypes"),
    ("bernoulli", "integer_p"): (lambda key, x: random.bernoulli(key, x.astype("int32")), "floating"),
    ("bernoulli", "unknown_mode"): (lambda key, x: random.bernoulli(key, x, mode="middling"), "mode"),
    ("gumbel", "unknown_mode"): (lambda key, x: random.gumbel(key, mode="middling"), "mode"),
    ("gamma", "narrower_shape"): (lambda key, x: random.gamma(key, x, (1,)), "shape"),
    ("truncated_normal", "other_shape"): (lambda key, x: random.truncated_normal(key, -x, x, (4,)), "shape"),
    ("beta", "narrower_dtype"): (lambda key, x: random.beta(key, x, x, dtype="float16"), "safely cast"),
    ("choice", "too_many"): (lambda key, x: random.choice(key, x, (4,), replace=False), "larger sample"),
    ("choice", "short_p"): (lambda key, x: random.choice(key, 4, p=x), "same size"),
    ("categorical", "too_many"): (
        lambda key, x: random.categorical(key, x, shape=(4,), replace=False),
        "replacement",
    ),
    ("permutation", "float_count"): (lambda key, x: random.permutation(key, x[0]), "integer"),
    ("dirichlet", "scalar_alpha"): (lambda key, x: random.dirichlet(key, x[0]), "ndim"),
    ("multivariate_normal", "vector_cov"): (lambda key, x: random.multivariate_normal(key, x, x), "ndim"),
}


@harnesses(
    sorted({primitive for primitive, _ in FLAWS}),
    *(grid(primitive=[primitive], flaw=[flaw], dtype=["float32"]) for primitive, flaw in FLAWS),
    aspect="invalid",
)
def refusal(primitive: str, flaw: str, dtype: str) -> Harness:
    call, message = FLAWS[primitive, flaw]
    return sampler_harness(
        fn=lambda data, x: call(wrap(data), x),
        inputs={"ordinary": keyed(np.array([0.25, 0.25, 0.5], dtype))},
        raises=Raises((TypeError, ValueError), message),
    )
