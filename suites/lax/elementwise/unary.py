"""Elementary functions of one real argument, in units in the last place."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Ulp, dtypes, grid, harnesses

# For each function: its reference, and the tolerance in ULP.
FUNCTIONS: dict[str, tuple[Callable[..., np.ndarray], float]] = {
    "exp": (np.exp, 4),
    "log": (np.log, 4),
    "sin": (np.sin, 4),
    "cos": (np.cos, 4),
    "sqrt": (np.sqrt, 2),
}


def _sweep(dtype: str, low: float, high: float, rng: Generator) -> tuple[np.ndarray]:
    return (dtypes.cast(np.exp2(rng.uniform(low, high, 8195)) * rng.choice([-1, 1], 8195), dtype),)


@harnesses(list(FUNCTIONS), grid(dtype=["float32"], tier="smoke"), grid(dtype=dtypes.FLOAT))
def elementary(primitive: str, dtype: str) -> Harness:
    reference, ulps = FUNCTIONS[primitive]
    return Harness(
        fn=getattr(lax, primitive),
        inputs={"small": partial(_sweep, dtype, -12, -3), "moderate": partial(_sweep, dtype, -3, 3)},
        reference=lambda x: reference(dtypes.extend(x)),
        tolerance=Ulp(ulps),
    )
