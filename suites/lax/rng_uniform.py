"""rng_uniform, the one sampler that takes no key. Only its range and its distribution are promised."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, at_most, harnesses, oracle_for
from jax_conformance.suites.lax._grids import smoke, standard

DRAWS = 2**18
# The empirical distribution strays by more than this once in 10^9 runs (Dvoretzky, Kiefer and Wolfowitz).
LARGEST_GAP = math.sqrt(math.log(2e9) / (2 * DRAWS))
BOUNDS = {"from_zero": (0, 1000), "around_zero": (-3, 5)}


@harnesses("rng_uniform", smoke(), standard(dtype=["int32", "float64"]))
def rng_uniform(dtype: str) -> Harness:
    in_range: Any = oracle_for("rng_uniform", dtype, dtype).check

    def bounds(ends: tuple[int, int], rng: Generator) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(end, dtype) for end in ends)

    def check(args: Any, draws: np.ndarray) -> Iterator[Measure]:
        low, high = args
        yield from in_range(args, draws)
        # Whole numbers, where a continuous and a discrete uniform distribution agree.
        cuts = np.arange(low, high + 1)
        below = np.searchsorted(np.sort(draws), cuts) / DRAWS
        yield at_most("distribution", np.abs(below - (cuts - low) / (high - low)), LARGEST_GAP)

    return Harness(
        fn=partial(lax.rng_uniform, shape=(DRAWS,)),
        inputs={name: partial(bounds, ends) for name, ends in BOUNDS.items()},
        check=check,
        returns=Spec(dtype, (DRAWS,)),
        deterministic=False,
    )
