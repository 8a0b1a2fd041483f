"""rng_uniform, the one sampler that takes no key. Only its range and its distribution are promised."""

from functools import partial

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Spec, harnesses, oracle_for
from jax_conformance.suites.lax._grids import smoke, standard

DRAWS = 2**18
BOUNDS = {"from_zero": (0, 1000), "around_zero": (-3, 5)}


@harnesses("rng_uniform", smoke(), standard(dtype=["int32", "float64"]))
def rng_uniform(dtype: str) -> Harness:
    def bounds(ends: tuple[int, int], rng: Generator) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(end, dtype) for end in ends)

    return Harness(
        fn=partial(lax.rng_uniform, shape=(DRAWS,)),
        inputs={name: partial(bounds, ends) for name, ends in BOUNDS.items()},
        check=oracle_for("rng_uniform", dtype, dtype).check,
        returns=Spec(dtype, (DRAWS,)),
        deterministic=False,
    )
