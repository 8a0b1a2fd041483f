"""A result that is written over a donated argument, which the program may still have to read."""

import numpy as np
from jax import lax

from jax_conformance import Exact, Harness, families, grid, harnesses, inputs

# For each primitive: a function of two square matrices, and its reference. Whole numbers keep them exact.
_IN_PLACE = {
    "add": (lambda x, y: lax.add(x, x.T) + y, lambda x, y: x + x.T + y),
    "rev": (lambda x, y: lax.rev(x, (0, 1)) - y, lambda x, y: x[::-1, ::-1] - y),
    "transpose": (lambda x, y: (lax.transpose(y, (1, 0)), x), lambda x, y: (y.T, x)),
    "dot_general": (lambda x, y: lax.dot(x, x) + y, lambda x, y: x @ x + y),
    "cumsum": (lambda x, y: (lax.cumsum(x, 1), x + y), lambda x, y: (np.cumsum(x, 1), x + y)),
    "dynamic_update_slice": (
        lambda x, y: (lax.dynamic_update_slice(x, x[:-1], (1, 0)), y),
        lambda x, y: (np.concatenate([x[:1], x[:-1]]), y),
    ),
}


@harnesses(
    list(_IN_PLACE),
    grid(primitive=["add"], dtype=["float32"], n=[5], tier="smoke"),
    grid(dtype=["float32"], n=[5, 130]),
    aspect="donated",
)
def donated(primitive: str, dtype: str, n: int) -> Harness:
    fn, reference = _IN_PLACE[primitive]
    chosen = families((n, n), dtype, [inputs.with_ties, inputs.boolean], others=[(n, n)])
    return Harness(fn, chosen, reference, Exact(signed_zero=False), donated=(0, 1))
