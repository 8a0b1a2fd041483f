"""Cumulative reductions, and `associative_scan`, from which some backends build them."""

from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.suites.lax._families import all_lowest, ascending, descending, nan_once, offset
from jax_conformance.suites.lax._folds import fold_harness
from jax_conformance.suites.lax._grids import (
    BATCHED_GRADS,
    FINE_LADDER,
    GRADS,
    HIGH_RANK,
    MATRIX,
    Shape,
    crossed,
    crossed_gradients,
    every_variant,
    full,
    rows,
    smoke,
    standard,
)
from jax_conformance.suites.lax._judging import judged_by

ARITHMETIC, EXTREMES = ("cumsum", "cumprod"), ("cummax", "cummin")
SCANS = ARITHMETIC + EXTREMES
BOTH_WAYS = (False, True)
# Shorter than the usual ladder: a scan compiles to a program that grows with its length.
LENGTHS = (0, 1, 2, 32, 129, 1025)
LONG_AXES = ({"shape": (3, 1031), "axis": 1}, {"shape": (1031, 3), "axis": 0})


@harnesses(
    SCANS,
    smoke(shape=[(3, 5003)]),
    smoke(shape=[(37, 5)], axis=[0], reverse=[True]),
    smoke(primitive=["cumsum"], dtype=["int32", "bfloat16"], shape=[(3, 300)], reverse=[True]),
    standard(dtype=["int8", "int32", "uint32", "int64", *dtypes.FLOAT], shape=[(5, 13)]),
    standard(primitive=ARITHMETIC, dtype=dtypes.COMPLEX, shape=[(5, 13)]),
    standard(shape=rows(LENGTHS)),
    standard(shape=[(1025, 3)], axis=[0, 1], reverse=[True]),
    *crossed(LONG_AXES, dtype=["int64", "bfloat16", "float64"], reverse=BOTH_WAYS),
    standard(
        primitive=["cumsum"],
        dtype=["int32", "float32", "float64"],
        shape=[(1031, 3)],
        axis=[0],
        reverse=BOTH_WAYS,
    ),
    standard(primitive=["cumsum", "cummax"], shape=[(66001,)], axis=[0]),
    standard(
        primitive=["cumsum"], dtype=["int8", "int32", *dtypes.HALF, "float64", "complex64"], shape=[(3, 5003)]
    ),
    standard(shape=[HIGH_RANK], axis=[4]),
    *every_variant(["y", "_y"], shape=[MATRIX]),
    standard(shape=[MATRIX], reverse=[True], variant=["grad"], primitive=ARITHMETIC),
    standard(shape=[(4, 1028)], reverse=BOTH_WAYS, variant=["sharded"], layout=["xy"], primitive=["cumsum"]),
    *crossed_gradients(["_y"], primitive=["cumsum"], shape=[MATRIX]),
    full(primitive=["cumprod", *EXTREMES], shape=[MATRIX], variant=BATCHED_GRADS),
    full(primitive=["cumprod", *EXTREMES], shape=[MATRIX], variant=["sharded_grad"], layout=["y", "_y"]),
    full(primitive=["cumsum", "cummax"], shape=rows(FINE_LADDER)),
    full(primitive=["cumsum", "cummax"], shape=[(66001,)], axis=[0], reverse=[True]),
    full(dtype=dtypes.INTEGER, shape=[(5, 13)]),
)
def cumulative(
    primitive: str, dtype: str, shape: Shape, variant: str, axis: int = 1, reverse: bool = False
) -> Harness:
    return fold_harness(
        primitive.removeprefix("cum"),
        partial(getattr(lax, primitive), axis=axis, reverse=reverse),
        oracle_for(primitive, dtype, axis=axis, reverse=reverse),
        shape,
        dtype,
        shape[axis],
        variant,
    )


@inputs.family("f")
def spread(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """So far apart that no one shift serves every prefix."""
    return 500 * rng.standard_normal(shape)


@inputs.family("f")
def sparse(rng: Generator, shape: Shape, dtype: str) -> np.ndarray:
    """Mostly -inf, which adds nothing."""
    return np.where(rng.random(shape) < 3 / max(*shape, 1), rng.standard_normal(shape), -np.inf)


@harnesses(
    "cumlogsumexp",
    smoke(shape=[(3, 1025)]),
    smoke(shape=[(37, 5)], axis=[0], reverse=[True]),
    standard(dtype=dtypes.FLOAT, shape=[(5, 7)], reverse=BOTH_WAYS),
    standard(shape=rows([0, 1, 5003])),
    *every_variant(["y", "_y"], shape=[MATRIX]),
    full(shape=[MATRIX], variant=BATCHED_GRADS),
    full(shape=[MATRIX], variant=["sharded_grad"], layout=["_y"]),
)
def cumlogsumexp(dtype: str, shape: Shape, variant: str, axis: int = 1, reverse: bool = False) -> Harness:
    others = [sparse, offset, spread, ascending, descending, all_lowest, inputs.with_infinities, nan_once]
    return judged_by(
        oracle_for("cumlogsumexp", dtype, axis=axis, reverse=reverse),
        fn=partial(lax.cumlogsumexp, axis=axis, reverse=reverse),
        inputs=families(shape, dtype, [inputs.normal, *([] if variant in GRADS else others)]),
    )


@harnesses(
    "associative_scan",
    smoke(dtype=["int32"], shape=[(3, 13)]),
    standard(dtype=["int32"], shape=rows([1, 8, 13]), reverse=BOTH_WAYS),
    standard(dtype=["int32"], shape=[MATRIX], variant=["vmap"]),
    full(dtype=["int32"], shape=[MATRIX], variant=["sharded"], layout=["_y"]),
)
def associative_scan(dtype: str, shape: Shape, reverse: bool = False) -> Harness:
    """Composes the maps h → a·h + b. That does not commute, so the order of the operands shows."""

    def compose(first: Any, second: Any) -> Any:
        (a1, b1), (a2, b2) = first, second
        return a1 * a2, b1 * a2 + b2

    def fn(a: Any, b: Any) -> Any:
        _, states = lax.associative_scan(compose, (a, b), reverse, axis=1)
        return states

    def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        states, state = np.empty_like(b), np.zeros_like(b[:, 0])
        for step in reversed(range(shape[1])) if reverse else range(shape[1]):
            states[:, step] = state = a[:, step] * state + b[:, step]
        return states

    return Harness(fn, families(shape, dtype, [inputs.normal, inputs.large], others=[shape]), reference)
