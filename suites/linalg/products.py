"""The products and rearrangements of `jax.numpy.linalg`, against NumPy's.

Whole numbers make every sum exact, so these cases judge axes, signs and conjugation. The `lax` suite judges
the rounding of the primitives underneath.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_conformance import Exact, Harness, families, grid, harnesses, inputs
from jax_conformance.suites.linalg._grids import COMPLEX64
from jax_conformance.suites.linalg._matrices import Shape

# For each function: its operands' shapes, and how to call it.
_CALLS: dict[str, tuple[list[Shape], Callable[..., Any]]] = {
    "cross": ([(3, 4), (3, 1)], lambda f, a, b: f(a, b, axis=0)),
    "diagonal": ([(2, 4, 5)], lambda f, a: f(a, offset=-1)),
    "matmul": ([(2, 1, 3, 4), (3, 4, 5)], lambda f, a, b: f(a, b)),
    "matrix_transpose": ([(2, 3, 3)], lambda f, a: f(a)),
    "multi_dot": ([(3,), (3, 4), (4, 4), (4, 2)], lambda f, *operands: f(operands)),
    "outer": ([(4,), (4,)], lambda f, a, b: f(a, b)),
    "tensordot": ([(3, 4, 3), (3, 3, 2)], lambda f, a, b: f(a, b, axes=((2, 0), (0, 1)))),
    "trace": ([(2, 4, 5)], lambda f, a: f(a, offset=1)),
    "vecdot": ([(4, 4), (4, 4)], lambda f, a, b: f(a, b, axis=0)),
}


@harnesses(list(_CALLS), grid(dtype=COMPLEX64), grid(dtype=["float64"], tier="full"))
def product(primitive: str, dtype: str) -> Harness:
    (first, *others), call = _CALLS[primitive]
    return Harness(
        fn=lambda *args: call(getattr(jnp.linalg, primitive), *args),
        inputs=families(first, dtype, [inputs.with_ties], others=others),
        reference=lambda *args: call(getattr(np.linalg, primitive), *args),
        tolerance=Exact(signed_zero=False),
    )
