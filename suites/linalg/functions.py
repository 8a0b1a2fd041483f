"""Determinants, norms and functions of a matrix."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.suites.linalg import contracts
from jax_conformance.suites.linalg._grids import (
    COMPLEX64,
    DOUBLE,
    FLOAT32,
    LAPACK,
    MANY,
    OBLONG,
    SINGLE,
    UNUSUAL,
    at_full_precision,
    basic,
)
from jax_conformance.suites.linalg._matrices import Shape

INF = float("inf")
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, INF, -INF)
VECTOR_ORDERS = (0, 1, 2, 3, 0.5, -1, INF, -INF)
# Closed forms replace the factorisation at the smallest orders.
_DETERMINANTS = (
    *basic(sizes=(0, 1, 131)),
    grid(dtype=FLOAT32, n=[2, 3], batch=[MANY], tier="smoke"),
    grid(dtype=FLOAT32, n=[4], batch=[MANY]),
    grid(dtype=["float64", "complex64"], n=[1, 2, 3, 4], batch=[(16,)]),
    grid(dtype=UNUSUAL, n=[2, 4], batch=[(16,)]),
    grid(dtype=FLOAT32, n=[5], variant=["vmap", "eager"]),
)


@harnesses("det", *_DETERMINANTS)
def det(dtype: str, n: int, batch: Shape = ()) -> Harness:
    return contracts.det(jnp.linalg.det, dtype, (*batch, n, n))


@harnesses("slogdet", *_DETERMINANTS, grid(dtype=["float32", "float64"], n=[1, 2, 3, 33], method=["qr"]))
def slogdet(dtype: str, n: int, batch: Shape = (), method: str | None = None) -> Harness:
    return contracts.slogdet(partial(jnp.linalg.slogdet, method=method), dtype, (*batch, n, n))


@harnesses(
    "norm",
    grid(dtype=COMPLEX64, shape=[(13, 6)], ord=[None, 1], tier="smoke"),
    grid(dtype=[*LAPACK, *UNUSUAL], shape=[(4, 3)], ord=[None]),
    grid(dtype=FLOAT32, shape=[(0, 3), (1, 2), (67, 67), (2, 3, 4)], ord=[None]),
    grid(dtype=FLOAT32, shape=[(4, 3, 5)], ord=[1, -INF, 2], axis=[(2, 0)], keepdims=[False, True]),
    grid(dtype=FLOAT32, shape=[(4, 3, 5)], ord=[None, INF], axis=[1]),
)
def norm(dtype: str, shape: Shape, ord: Any, axis: Any = None, keepdims: bool = False) -> Harness:
    options = {"ord": ord, "axis": axis, "keepdims": keepdims}
    return contracts.norm(partial(jnp.linalg.norm, **options), dtype, shape, **options)


@harnesses(
    "matrix_norm",
    grid(dtype=FLOAT32, shape=[(3, 13, 6)], ord=["nuc"], tier="smoke"),
    grid(dtype=["float32", "complex128"], shape=[(3, 13, 6)], ord=MATRIX_ORDERS),
)
def matrix_norm(dtype: str, shape: Shape, ord: Any) -> Harness:
    return contracts.norm(partial(jnp.linalg.matrix_norm, ord=ord), dtype, shape, ord=ord, axis=(-2, -1))


@harnesses(
    "vector_norm",
    grid(dtype=FLOAT32, shape=[(5, 37)], ord=[2], tier="smoke"),
    grid(dtype=["float32", "complex128"], shape=[(5, 37)], ord=VECTOR_ORDERS),
    grid(dtype=FLOAT32, shape=[(2, 5000)], ord=[1, 2]),
)
def vector_norm(dtype: str, shape: Shape, ord: Any) -> Harness:
    return contracts.norm(partial(jnp.linalg.vector_norm, ord=ord, axis=-1), dtype, shape, ord=ord, axis=-1)


@harnesses(
    ["norm", "matrix_norm", "vector_norm"],
    grid(dtype=["float16"]),
    grid(dtype=["bfloat16"], tier="full"),
    aspect="range",
)
def norm_in_16_bits(primitive: str, dtype: str) -> Harness:
    """The norm fits the dtype, and the squares or their sum do not: in float16, from entries near 50."""
    shape, top, bottom = (7, 5), dtypes.huge(dtype) ** 0.5, dtypes.tiny(dtype) ** 0.5
    sizes = {"ordinary": 1, "squares_overflow": 2 * top, "sum_overflows": top / 4}
    sizes["squares_underflow"] = bottom / 100

    def draw(size: float, rng: Generator) -> tuple[np.ndarray]:
        return (dtypes.cast(rng.choice([-size, size], shape) * rng.uniform(1, 2, shape), dtype),)

    harness = contracts.norm(getattr(jnp.linalg, primitive), dtype, shape)
    return replace(harness, inputs={name: partial(draw, size) for name, size in sizes.items()})


@harnesses(
    "cond",
    *basic("shape"),
    grid(dtype=SINGLE, shape=[(9, 9)], p=["fro", 1, -1, 2, -2, INF, -INF]),
    grid(dtype=FLOAT32, shape=OBLONG),
)
def cond(dtype: str, shape: Shape, batch: Shape = (), p: Any = None) -> Harness:
    return contracts.cond(partial(jnp.linalg.cond, p=p), dtype, (*batch, *shape), p=p)


@harnesses(
    "matrix_power",
    *basic(),
    grid(dtype=COMPLEX64, n=[9], power=[-5, -1, 0, 1, 2, 3, 4, 13]),
    grid(dtype=["int32", *dtypes.HALF], n=[3], power=[3]),
)
def matrix_power(dtype: str, n: int, batch: Shape = (), power: int = 5) -> Harness:
    fn = partial(jnp.linalg.matrix_power, n=power)
    return at_full_precision(contracts.matrix_power(fn, dtype, (*batch, n, n), power=power))


@harnesses(
    "expm",
    grid(dtype=FLOAT32, n=[5], tier="smoke"),
    grid(dtype=FLOAT32, n=[1, 2, 37]),
    grid(dtype=["complex64", *DOUBLE], n=[4]),
    grid(dtype=FLOAT32, n=[3], batch=[(2, 3)]),
    grid(dtype=FLOAT32, n=[4], upper_triangular=[True]),
    grid(dtype=UNUSUAL, n=[3]),
    grid(dtype=FLOAT32, n=[131], tier="full"),
)
def expm(dtype: str, n: int, batch: Shape = (), upper_triangular: bool = False) -> Harness:
    fn = partial(jax.scipy.linalg.expm, upper_triangular=upper_triangular)
    return contracts.expm(fn, dtype, (*batch, n, n), upper_triangular=upper_triangular)


@harnesses(
    "sqrtm",
    grid(dtype=COMPLEX64, n=[9], tier="smoke"),
    grid(dtype=FLOAT32, n=[1, 2, 37]),
    grid(dtype=DOUBLE, n=[4]),
    grid(dtype=COMPLEX64, n=[3], variant=["vmap"]),
)
def sqrtm(dtype: str, n: int) -> Harness:
    return contracts.sqrtm(jax.scipy.linalg.sqrtm, dtype, (n, n))
