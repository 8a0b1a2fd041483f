"""The singular value and polar decompositions, and the functions that decide a rank."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax

from jax_conformance import Harness, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import (
    BLOCKED_OBLONG,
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
    at_full_precision,
    basic,
    batched,
    thorough,
    without_infinities,
)
from jax_conformance.suites.linalg._matrices import Shape

NAMED_ALGORITHMS = ("qr", "jacobi", "polar", "divide_and_conquer")
SVD_ALGORITHMS = ("default", *NAMED_ALGORITHMS)
# Large enough that the default cutoff lies clear above the rounding errors.
RANKED_TALL = (40, 23)
RANKED = (RANKED_TALL, (23, 40))


@harnesses(
    "svd",
    *thorough("shape", switches=(25, 26, 32, 33, 257), large=(1024, 1025)),
    grid(dtype=COMPLEX64, shape=OBLONG, full_matrices=BOTH, tier="smoke"),
    grid(dtype=FLOAT32, shape=[TALL], compute_uv=[False], algorithm=[None, "qr"], tier="smoke"),
    grid(dtype=SINGLE, shape=OBLONG, full_matrices=BOTH, compute_uv=BOTH),
    grid(dtype=DOUBLE, shape=[TALL], full_matrices=[False], compute_uv=BOTH),
    grid(dtype=FLOAT32, shape=THIN, full_matrices=[False]),
    grid(dtype=FLOAT32, shape=[(0, 3), (3, 0), (67, 40)], compute_uv=BOTH),
    grid(dtype=COMPLEX64, shape=BLOCKED_OBLONG, full_matrices=BOTH),
    grid(dtype=FLOAT32, shape=[(4, 3), (3, 4)], batch=[(40,)], full_matrices=BOTH),
    grid(dtype=SINGLE, shape=[(13, 6), (40, 67)], algorithm=NAMED_ALGORITHMS),
    grid(
        dtype=["float64"], shape=[(13, 6)], full_matrices=[False], compute_uv=BOTH, algorithm=SVD_ALGORITHMS
    ),
    grid(dtype=FLOAT32, shape=[(9, 9)], full_matrices=[False], compute_uv=BOTH, subset=[(0, 9), (1, 4)]),
    grid(dtype=FLOAT32, shape=[(2, 2), (3, 3)], infinite=[True]),
    grid(dtype=FLOAT32, shape=[(3, 3)], infinite=[True], algorithm=["qr"], compute_uv=[False]),
    grid(dtype=DOUBLE, shape=OBLONG, full_matrices=BOTH, algorithm=SVD_ALGORITHMS, tier="full"),
    grid(dtype=FLOAT32, shape=[(1025, 33)], full_matrices=[False], tier="full"),
)
def svd(
    dtype: str,
    shape: Shape,
    batch: Shape = (),
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset: tuple[int, int] | None = None,
    algorithm: str | None = None,
    infinite: bool = False,
) -> Harness:
    options: dict[str, Any] = {
        "full_matrices": full_matrices,
        "compute_uv": compute_uv,
        "subset_by_index": subset,
    }
    chosen = lax.linalg.SvdAlgorithm[algorithm.upper()] if algorithm else None
    harness = contracts.svd(
        partial(lax.linalg.svd, algorithm=chosen, **options), dtype, (*batch, *shape), **options
    )
    return harness if infinite else without_infinities(harness)


@harnesses(
    "qdwh",
    grid(dtype=FLOAT32, shape=[(37, 21)], tier="smoke"),
    grid(dtype=FLOAT32, shape=[(1, 1), (2, 2), (67, 67)]),
    grid(dtype=[*LAPACK, *UNUSUAL], shape=[(5, 3)]),
    grid(dtype=FLOAT32, shape=[(3, 3)], batch=[MANY]),
    grid(dtype=FLOAT32, shape=[(9, 9)], is_hermitian=[True]),
    grid(dtype=FLOAT32, shape=[(9, 6)], padding=[3]),
    grid(dtype=FLOAT32, shape=[(9, 6)], max_iterations=[2]),
    grid(dtype=SINGLE, shape=[(4, 4), (131, 131), (300, 257)], tier="full"),
)
def qdwh(
    dtype: str,
    shape: Shape,
    batch: Shape = (),
    is_hermitian: bool = False,
    padding: int = 0,
    max_iterations: int = 10,
) -> Harness:
    m, n = shape

    def fn(a: Array) -> tuple[Array, ...]:
        u, p, count, converged = lax.linalg.qdwh(
            jnp.pad(a, (0, padding), constant_values=7),
            is_hermitian=is_hermitian,
            max_iterations=max_iterations,
            dynamic_shape=(m, n) if padding else None,
        )
        return u[:m, :n], p[:n, :n], jnp.int32(count), converged

    options: dict[str, Any] = {"max_iterations": max_iterations, "is_hermitian": is_hermitian}
    return contracts.qdwh(batched(fn, batch), dtype, (*batch, *shape), **options)


@harnesses(
    "polar",
    grid(dtype=COMPLEX64, shape=[(6, 13)], side=["left"], method=["svd"], tier="smoke"),
    grid(dtype=COMPLEX64, shape=[(6, 13)], side=["left"], method=["qdwh"]),
    grid(dtype=FLOAT32, shape=[(13, 6)], side=["right"], method=["qdwh"]),
    grid(dtype=["float64"], shape=[(9, 9)], side=["left"], method=["qdwh", "svd"]),
    grid(dtype=SINGLE, shape=OBLONG, side=["left", "right"], method=["svd"]),
    grid(dtype=FLOAT32, shape=[(5, 5)], side=["right"], method=["svd"], variant=["vmap"]),
)
def polar(dtype: str, shape: Shape, side: str, method: str) -> Harness:
    fn = partial(jax.scipy.linalg.polar, side=side, method=method)
    return at_full_precision(contracts.polar(fn, dtype, shape, side=side))


@harnesses(
    ["matrix_rank", "pinv"],
    *basic("shape", sizes=(0, 1, 2, 4)),
    grid(dtype=FLOAT32, shape=[TALL], rtol=[0.1], tier="smoke"),
    grid(dtype=SINGLE, shape=RANKED, rtol=[None, 0.1]),
    grid(dtype=FLOAT32, shape=[(3, 3)], batch=[(2, 3)], rtol=[0.1]),
    grid(dtype=COMPLEX64, shape=[(24, 24)], hermitian=[True], rtol=[None, 0.1]),
    grid(dtype=["int32"], shape=[RANKED_TALL]),
)
def truncated(
    primitive: str,
    dtype: str,
    shape: Shape,
    batch: Shape = (),
    rtol: float | None = None,
    hermitian: bool = False,
) -> Harness:
    options: dict[str, Any] = {"rtol": rtol}
    if hermitian:
        options["hermitian"] = True
    fn = partial(getattr(jnp.linalg, primitive), **options)
    harness: Harness = getattr(contracts, primitive)(fn, dtype, (*batch, *shape), **options)
    return harness


@harnesses(
    "lstsq",
    *basic("shape"),
    grid(dtype=["float64"], shape=[TALL], tier="smoke"),
    grid(dtype=SINGLE, shape=RANKED, rcond=[None, 0.1]),
    grid(dtype=SINGLE, shape=[(0, 3), (3, 0)]),
    grid(dtype=FLOAT32, shape=[(300, 7)], variant=["jit", "eager"]),
)
def lstsq(dtype: str, shape: Shape, batch: Shape = (), rcond: float | None = None) -> Harness:
    fn = batched(partial(jnp.linalg.lstsq, rcond=rcond), batch)
    return contracts.lstsq(fn, dtype, (*batch, *shape), columns=2, rcond=rcond)
