"""Factorisations and solvers on huge batches. The matrices are easy, since indexing is what is tested."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jax_conformance import Harness, Residual, grid, harnesses
from jax_conformance.suites._huge import BYTES_31, ELEMENTS_24, ELEMENTS_31, MEMBERS_16, PERIOD, memberwise
from jax_conformance.suites.linalg._easy import PER_ROW, definite, lu, shuffled, with_sides


def bands(rng: np.random.Generator, n: int) -> tuple[np.ndarray, ...]:
    below, diagonal, above = rng.uniform(-1, 1, (3, PERIOD, n)).astype(np.float32)
    below[:, 0] = above[:, -1] = 0
    return rng.standard_normal((PERIOD, n, n), np.float32), below, diagonal + 4, above


def from_bands(b: np.ndarray, below: np.ndarray, diagonal: np.ndarray, above: np.ndarray) -> list[np.ndarray]:
    parts = zip((below, diagonal, above), (-1, 0, 1), strict=True)
    return [np.linalg.solve(sum(x[..., None] * np.eye(len(b[0]), k=k) for x, k in parts), b)]


def unsigned(fn: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a: list(map(abs, fn(a)))


class Row(NamedTuple):
    fn: Callable[..., Any]
    reference: Callable[..., Any]
    tables: Callable[..., tuple[np.ndarray, ...]]
    copies: float


ROWS = {
    "cholesky": Row(
        lambda a: [lax.linalg.cholesky(a, symmetrize_input=False)],
        lambda a: [np.linalg.cholesky(a)],
        definite,
        4,
    ),
    "lu": Row(lambda a: lax.linalg.lu(a)[:2], lu, shuffled, 4),
    "qr": Row(unsigned(lax.linalg.qr), unsigned(np.linalg.qr), definite, 6),
    "eigh": Row(unsigned(jnp.linalg.eigh), unsigned(np.linalg.eigh), definite, 6),
    "svd": Row(unsigned(lax.linalg.svd), unsigned(np.linalg.svd), definite, 8),
    "triangular_solve": Row(
        lambda a, b: [lax.linalg.triangular_solve(a, b, left_side=True, lower=True)],
        lambda a, b: [np.linalg.solve(np.tril(a), b)],
        with_sides(definite),
        5,
    ),
    "tridiagonal_solve": Row(
        lambda b, dl, d, du: [lax.linalg.tridiagonal_solve(dl, d, du, b)], from_bands, bands, 5
    ),
    "solve": Row(
        lambda a, b: [jnp.linalg.solve(a, b)], lambda a, b: [np.linalg.solve(a, b)], with_sides(shuffled), 7
    ),
}
# The others take minutes at 2^31 bytes.
QUICK = ["cholesky", "lu", "qr", "triangular_solve", "tridiagonal_solve"]


@harnesses(
    list(ROWS),
    grid(dtype=["float32"], past=[MEMBERS_16]),
    grid(dtype=["float32"], past=[ELEMENTS_24], tier="full"),
    grid(primitive=QUICK, dtype=["float32"], past=[BYTES_31, ELEMENTS_31], tier="full"),
    aspect="huge",
)
def huge_batch(primitive: str, past: str) -> Harness:
    row, n = ROWS[primitive], 4 if past == MEMBERS_16 else 16
    return memberwise(
        row.fn, row.reference, lambda rng: row.tables(rng, n), past, row.copies, Residual(PER_ROW * n)
    )


@harnesses(
    ["triangular_solve", "tridiagonal_solve", "solve"],
    grid(dtype=["float32"], past=[MEMBERS_16], tier="full"),
    aspect="huge-sides",
)
def many_sides(primitive: str, past: str) -> Harness:
    """One system, whose right-hand sides are the members."""
    row, n = ROWS[primitive], 4
    sides = 0 if primitive == "tridiagonal_solve" else 1

    def of_one_system(solver: Callable[..., Any]) -> Callable[..., Any]:
        def solved(*args: Any) -> list[Any]:
            first = (x[:, :, 0].T[None] if place == sides else x[:1] for place, x in enumerate(args))
            return [solver(*first)[0][0].T]

        return solved

    return memberwise(
        of_one_system(row.fn),
        of_one_system(row.reference),
        lambda rng: row.tables(rng, n),
        past,
        row.copies,
        Residual(PER_ROW * n),
    )
