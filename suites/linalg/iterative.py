"""The Krylov solvers of `jax.scipy.sparse.linalg`, on easy systems of every size of number."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax.numpy as jnp
import jax.scipy.sparse.linalg
import numpy as np
from jax import Array
from numpy.random import Generator

from jax_conformance import Harness, Measure, Spec, at_most, dtypes, grid, harnesses, holds
from jax_conformance.harness.semantics.rules.linalg.arrays import frobenius, magnitude, relative
from jax_conformance.suites.linalg import _matrices as matrices
from jax_conformance.suites.linalg._contracts.common import rounded
from jax_conformance.suites.linalg._grids import BOTH, FLOAT32, at_full_precision

# More than the 20 vectors that `gmres` keeps, so that no solver ends for want of directions.
ORDER = 37
# A solver stops by a residual of its own, which is updated rather than computed, or is preconditioned.
SLACK = 4


def _sizes(dtype: str) -> dict[str, tuple[float, float]]:
    """Those of A and of b. In reverse mode b is a cotangent, whose size is not the caller's to choose."""
    scales = {name: size(dtype) for name, size in matrices.SCALES.items()}
    return {
        "ordinary": (1, 1),
        "zero_b": (1, 0),
        **{f"{name}_b": (1, size) for name, size in scales.items()},
        "small_a": (scales["small"], 1),
        "large_a": (scales["large"], 1),
        # The squares of b fit the dtype, and its products with x do not.
        "large_a_small_b": (scales["large"], scales["small"] ** 1.6),
    }


@harnesses(
    ["cg", "bicgstab", "gmres"],
    grid(dtype=FLOAT32, preconditioned=[True]),
    grid(dtype=["float32", "complex128"], preconditioned=BOTH, tier="full"),
)
def krylov(primitive: str, dtype: str, preconditioned: bool) -> Harness:
    """JAX documents ‖b − Ax‖ ≤ tol · ‖b‖. The preconditioner is the inverse of A's diagonal."""
    tol = dtypes.eps(dtype) ** 0.5

    def fn(a: Array, b: Array) -> Array:
        inverse = (lambda r: r / jnp.diagonal(a)) if preconditioned else None
        x: Array = getattr(jax.scipy.sparse.linalg, primitive)(a, b, tol=tol, M=inverse)[0]
        return x

    def draw(a_size: float, b_size: float, rng: Generator) -> list[np.ndarray]:
        a = matrices.well_conditioned_definite(rng, (ORDER, ORDER), dtype)
        if primitive != "cg":
            a = a + matrices.normal(rng, a.shape, dtype) / (2 * ORDER)
        return [a * a_size, matrices.normal(rng, (ORDER,), dtype) * b_size]

    def check(args: Sequence[np.ndarray], x: np.ndarray) -> Iterator[Measure]:
        yield holds("finite", np.isfinite(x), "the solution is NaN or infinite")
        if np.isfinite(x).all():
            a, b = args[0], args[1][:, None]
            unit = magnitude(b)
            residual = relative(frobenius((b - a @ x[:, None]) / unit), frobenius(b / unit))
            yield at_most("residual", residual / tol, SLACK)

    inputs = rounded({name: partial(draw, *sizes) for name, sizes in _sizes(dtype).items()}, dtype)
    return at_full_precision(Harness(fn=fn, inputs=inputs, check=check, returns=Spec(dtype, (ORDER,))))
