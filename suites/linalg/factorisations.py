"""Cholesky, LU and QR, and the primitives that work on their factors."""

from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jax_conformance import Harness, grid, harnesses, oracle_for
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import (
    BLOCKED,
    BLOCKED_OBLONG,
    BLOCKED_TALL,
    BOTH,
    COMPLEX64,
    DOUBLE,
    FLOAT32,
    LAPACK,
    MANY,
    OBLONG,
    SINGLE,
    TALL,
    THIN,
    UNUSUAL,
    WIDE,
    thorough,
)
from jax_conformance.suites.linalg._matrices import Shape


@harnesses(
    "cholesky",
    *thorough(switches=(32, 33, 128, 129, 257, 515)),
    grid(dtype=COMPLEX64, n=[9], symmetrize_input=BOTH, tier="smoke"),
    grid(dtype=LAPACK, n=[9], symmetrize_input=[False]),
    grid(dtype=SINGLE, n=[BLOCKED], symmetrize_input=[False]),
)
def cholesky(dtype: str, n: int, batch: Shape = (), symmetrize_input: bool = True) -> Harness:
    fn = partial(lax.linalg.cholesky, symmetrize_input=symmetrize_input)
    return contracts.cholesky(fn, dtype, (*batch, n, n), symmetrize_input=symmetrize_input)


@harnesses(
    "cholesky_update",
    # The generic lowering is unrolled, and takes long to compile at any larger order.
    grid(dtype=FLOAT32, n=[7], tier="smoke"),
    grid(dtype=FLOAT32, n=[0, 1, 2, 4, 17]),
    grid(dtype=[*LAPACK, *UNUSUAL], n=[3]),
    grid(dtype=FLOAT32, n=[3], variant=["eager", "vmap"]),
    grid(dtype=["float32", "float64"], n=[33], tier="full"),
)
def cholesky_update(dtype: str, n: int) -> Harness:
    return contracts.cholesky_update(lax.linalg.cholesky_update, dtype, (n, n))


@harnesses(
    "lu",
    *thorough("shape", switches=(32, 33, 128, 129, 257, 515)),
    grid(dtype=COMPLEX64, shape=OBLONG, tier="smoke"),
    grid(dtype=LAPACK, shape=OBLONG),
    grid(dtype=FLOAT32, shape=THIN),
    grid(dtype=COMPLEX64, shape=BLOCKED_OBLONG),
    grid(dtype=FLOAT32, shape=OBLONG, batch=[(5,)]),
)
def lu(dtype: str, shape: Shape, batch: Shape = ()) -> Harness:
    return contracts.lu(lax.linalg.lu, dtype, (*batch, *shape))


@harnesses(
    "lu_pivots_to_permutation",
    grid(dtype=["int32"], swaps=[131], size=[140], batch=[(3,)], tier="smoke"),
    grid(dtype=["int32"], swaps=[0, 1, 4], size=[4, 300]),
    grid(dtype=["int32"], swaps=[1025], size=[1025]),
    grid(dtype=["int32"], swaps=[5], size=[5], batch=[MANY, (2, 3), (0,)]),
    grid(dtype=["int32"], swaps=[5], size=[7], variant=["vmap", "eager", "export"]),
    grid(dtype=["int32"], swaps=[5], size=[7], batch=[(8,)], variant=["sharded"]),
)
def lu_pivots_to_permutation(swaps: int, size: int, batch: Shape = ()) -> Harness:
    shape, rows = (*batch, swaps), np.arange(swaps)

    def between(low: Any, high: Any) -> Any:
        return lambda rng: (rng.integers(low, high, shape, np.int32, endpoint=True),)

    following = np.minimum(rows + 1, size - 1)
    return Harness(
        fn=partial(lax.linalg.lu_pivots_to_permutation, permutation_size=size),
        inputs={
            "later_rows": between(rows, size - 1),
            "any_rows": between(0, size - 1),
            "no_swaps": between(rows, rows),
            "next_row": between(following, following),
            "last_row": between(size - 1, size - 1),
        },
        reference=oracle_for("lu_pivots_to_permutation", "int32", permutation_size=size).reference,
    )


@harnesses(
    "qr",
    *thorough("shape", switches=(32, 33, 128, 129, 257)),
    grid(dtype=COMPLEX64, shape=OBLONG, full_matrices=BOTH, pivoting=BOTH, tier="smoke"),
    grid(dtype=FLOAT32, shape=OBLONG, full_matrices=BOTH, pivoting=BOTH),
    grid(dtype=DOUBLE, shape=[TALL], full_matrices=[False], pivoting=BOTH),
    grid(dtype=FLOAT32, shape=THIN, full_matrices=[False]),
    grid(dtype=FLOAT32, shape=[(0, 3), (3, 0), (1, 1), (150, 67)], pivoting=BOTH),
    grid(dtype=COMPLEX64, shape=BLOCKED_OBLONG, full_matrices=BOTH, pivoting=BOTH),
    grid(dtype=FLOAT32, shape=[(4, 3)], batch=[MANY], full_matrices=BOTH, pivoting=BOTH),
    grid(dtype=FLOAT32, shape=[TALL], pivoting=[True], variant=["vmap", "eager"]),
    grid(dtype=DOUBLE, shape=OBLONG, full_matrices=BOTH, pivoting=BOTH, tier="full"),
    grid(dtype=FLOAT32, shape=[(4100, 33)], full_matrices=[False], pivoting=BOTH, tier="full"),
)
def qr(
    dtype: str, shape: Shape, batch: Shape = (), full_matrices: bool = True, pivoting: bool = False
) -> Harness:
    options: dict[str, Any] = {"full_matrices": full_matrices, "pivoting": pivoting}
    return contracts.qr(partial(lax.linalg.qr, **options), dtype, (*batch, *shape), **options)


@harnesses(
    "householder_product",
    *thorough("shape", switches=(33, 129, 257)),
    grid(dtype=COMPLEX64, shape=[(13, 6)], reflectors=[4], tier="smoke"),
    grid(dtype=SINGLE, shape=[(13, 6), (150, 67)], reflectors=[None, 0, 1]),
)
def householder_product(
    dtype: str, shape: Shape, batch: Shape = (), reflectors: int | None = None
) -> Harness:
    fn = lax.linalg.householder_product
    return contracts.householder_product(fn, dtype, (*batch, *shape), reflectors=reflectors)


@harnesses(
    "ormqr",
    *thorough("shape", switches=(33, 129)),
    grid(dtype=COMPLEX64, shape=[TALL], left=BOTH, transpose=BOTH, tier="smoke"),
    grid(dtype=SINGLE, shape=OBLONG, left=BOTH, transpose=BOTH),
    grid(dtype=FLOAT32, shape=[(150, 67)], width=[1, 70], left=BOTH),
    grid(dtype=SINGLE, shape=[BLOCKED_TALL], left=BOTH, transpose=BOTH),
    grid(dtype=DOUBLE, shape=OBLONG, left=BOTH, transpose=BOTH, tier="full"),
)
def ormqr(
    dtype: str, shape: Shape, batch: Shape = (), width: int = 4, left: bool = True, transpose: bool = False
) -> Harness:
    options: dict[str, Any] = {"left": left, "transpose": transpose}
    fn = partial(lax.linalg.ormqr, **options)
    return contracts.ormqr(fn, dtype, (*batch, *shape), width=width, **options)


@harnesses(
    "symmetric_product",
    *thorough("shape", switches=(33, 257)),
    grid(dtype=FLOAT32, shape=[TALL], alpha=[-1.5], beta=[0.75], symmetrize_output=BOTH, tier="smoke"),
    grid(dtype=LAPACK, shape=[WIDE], alpha=[-1.5], beta=[0.1], symmetrize_output=BOTH),
    grid(dtype=FLOAT32, shape=[(5, 0), (5, 1), (5, 300)], beta=[1.0], batch=[(), (3,)]),
    grid(dtype=FLOAT32, shape=[(BLOCKED, 300)], alpha=[-1.5], beta=[0.75], symmetrize_output=BOTH),
)
def symmetric_product(
    dtype: str,
    shape: Shape,
    batch: Shape = (),
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Harness:
    options: dict[str, Any] = {"alpha": alpha, "beta": beta, "symmetrize_output": symmetrize_output}
    fn = partial(lax.linalg.symmetric_product, **options)
    return contracts.symmetric_product(fn, dtype, (*batch, *shape), **options)
