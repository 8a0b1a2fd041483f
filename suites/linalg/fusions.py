"""What a compiler may fold into a factorisation or a solve, at an order past one block."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from jax_conformance import Harness, Residual, grid, harnesses
from jax_conformance.suites.linalg import _easy

ORDER = 37


def _solved(a: Any, b: Any, **options: bool) -> Any:
    return lax.linalg.triangular_solve(a, b, left_side=True, lower=True, **options)


def _by_cholesky(a: Any, b: Any) -> Any:
    factor = lax.linalg.cholesky(a)
    return _solved(factor, _solved(factor, b), transpose_a=True)


# For each primitive and chain: its function of a matrix and right-hand sides, the reference, the matrices.
CHAINS: dict[tuple[str, str], tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]] = {
    ("cholesky", "solved"): (_by_cholesky, np.linalg.solve, _easy.definite),
    ("lu", "transposed"): (
        lambda a, b: lax.linalg.lu(a.T)[0],
        lambda a, b: _easy.lu(a.T[None])[0][0],
        _easy.shuffled,
    ),
    ("triangular_solve", "scaled"): (
        lambda a, b: 3 * _solved(2 * a, b / 4),
        lambda a, b: 3 * np.linalg.solve(2 * np.tril(a), b / 4),
        _easy.definite,
    ),
}


@harnesses(
    [primitive for primitive, _ in CHAINS],
    *(grid(primitive=[primitive], chain=[chain], dtype=["float32"]) for primitive, chain in CHAINS),
    aspect="fused",
)
def folded(primitive: str, chain: str) -> Harness:
    fn, reference, matrices = CHAINS[primitive, chain]

    def easy(rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return tuple(each[0] for each in _easy.with_sides(matrices)(rng, ORDER))

    return Harness(fn, {"easy": easy}, reference, Residual(_easy.PER_ROW * ORDER))
