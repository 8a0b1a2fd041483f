"""Reductions: the seven with names, the general `reduce`, and argmin and argmax."""

import math
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jax_conformance import Harness, dtypes, families, harnesses, inputs, oracle_for
from jax_conformance.harness.semantics.rules.folds import identity
from jax_conformance.suites.lax._families import compared, distinct, signed_zeros, special
from jax_conformance.suites.lax._folds import OPERATORS, fold_harness, from_identities
from jax_conformance.suites.lax._grids import (
    FINE_LADDER,
    GRADS,
    HIGH_RANK,
    KERNEL_DTYPES,
    LADDER,
    MATRIX,
    Shape,
    columns,
    crossed_gradients,
    every_variant,
    full,
    rows,
    smoke,
    standard,
)
from jax_conformance.suites.lax._judging import judged_by

ARITHMETIC = ("reduce_sum", "reduce_prod")
EXTREMES = ("reduce_max", "reduce_min")
BITWISE = ("reduce_and", "reduce_or", "reduce_xor")
REAL = ARITHMETIC + EXTREMES


@harnesses(
    REAL + BITWISE,
    smoke(primitive=REAL, shape=[(3, 5003)], axes=[(1,)]),
    smoke(primitive=REAL, dtype=["float32", "int32", "bfloat16"], shape=[(5, 6, 7)], axes=[(0, 2)]),
    smoke(primitive=["reduce_sum"], dtype=["float16", "float64", "complex64"], shape=[(129, 3)], axes=[(0,)]),
    smoke(primitive=BITWISE, dtype=["bool", "int32"], shape=[(3, 5003)], axes=[(1,)]),
    standard(primitive=ARITHMETIC, dtype=dtypes.NUMERIC, shape=[(9, 13)], axes=[(1,)]),
    standard(primitive=EXTREMES, dtype=dtypes.REAL, shape=[(9, 13)], axes=[(1,)]),
    standard(primitive=BITWISE, dtype=dtypes.BOOL + dtypes.INTEGER, shape=[(9, 13)], axes=[(1,)]),
    standard(primitive=REAL, shape=[(5, 6, 7)], axes=[(), (1,), (2, 1), (0, 1, 2)]),
    standard(primitive=REAL, shape=[(3, 0), (0, 3), *rows(LADDER), (5003, 3)], axes=[(1,)]),
    standard(primitive=REAL, shape=[*columns([129, 5003]), (130, 259)], axes=[(0,)]),
    standard(primitive=REAL, shape=[(4095,), (5000,)], axes=[(0,)]),
    standard(primitive=REAL, dtype=KERNEL_DTYPES, shape=[(66001,), (1031, 35)], axes=[(0,)]),
    standard(primitive=["reduce_sum"], dtype=dtypes.COMPLEX, shape=[(66001,), (1031, 35)], axes=[(0,)]),
    standard(
        primitive=REAL, dtype=["int8", "int32", *dtypes.HALF, "float64"], shape=[(3, 5003)], axes=[(1,)]
    ),
    standard(
        primitive=BITWISE,
        dtype=["bool", "uint8"],
        shape=[(3, 0), (3, 129), (66001, 1), (5003, 3)],
        axes=[(0, 1)],
    ),
    standard(primitive=REAL, shape=[HIGH_RANK], axes=[(3,), (0, 4, 6)]),
    *every_variant(primitive=REAL, shape=[MATRIX], axes=[(1,)]),
    *every_variant(["_y"], grad=False, primitive=BITWISE, dtype=["int32"], shape=[MATRIX], axes=[(1,)]),
    standard(primitive=ARITHMETIC, dtype=["complex64"], shape=[(5, 6, 7)], axes=[(0, 2)], variant=["grad"]),
    *crossed_gradients(["_y"], primitive=["reduce_sum", "reduce_max"], shape=[MATRIX], axes=[(1,)]),
    *crossed_gradients([], primitive=["reduce_prod", "reduce_min"], shape=[MATRIX], axes=[(1,)]),
    full(primitive=REAL, shape=rows(FINE_LADDER), axes=[(1,)]),
    full(primitive=["reduce_sum", "reduce_max"], shape=columns(FINE_LADDER), axes=[(0,)]),
)
def named_reduction(primitive: str, dtype: str, shape: Shape, axes: Shape, variant: str) -> Harness:
    fn = partial(getattr(lax, primitive), axes=axes)
    oracle, terms = oracle_for(primitive, dtype, axes=axes), math.prod(shape[axis] for axis in axes)
    return fold_harness(primitive.removeprefix("reduce_"), fn, oracle, shape, dtype, terms, variant)


@harnesses(
    "reduce",
    smoke(op=["sum"], shape=[(3, 5003)]),
    standard(op=["sum", "prod", "max", "min"], dtype=["float32", "int32"], shape=[(9, 13), (3, 5003)]),
    standard(op=["and", "or", "xor"], dtype=["uint8"], shape=[(9, 13)]),
    standard(op=["max"], shape=[HIGH_RANK], axes=[(0, 4, 6)]),
    *every_variant(op=["sum"], shape=[MATRIX], grad=False),
    # The derivative halves the axes again and again, and pads an odd length with the initial value.
    full(op=["sum", "prod", "max", "min"], shape=[(9, 3), (3, 6)], variant=["grad"]),
    full(op=["prod", "max"], shape=[(3, 2, 5)], axes=[(0, 2)], variant=["grad", "grad_vmap"]),
)
def reduce(op: str, dtype: str, shape: Shape, variant: str, axes: Shape = (1,)) -> Harness:
    def fn(x: Any) -> Any:
        # JAX would turn the bare operator into the reduction of that name.
        return lax.reduce(x, identity(op, dtype), lambda a, b: getattr(lax, OPERATORS[op])(a, b), axes)

    oracle = from_identities("reduce", [op], dtype, dimensions=axes)
    return fold_harness(op, fn, oracle, shape, dtype, math.prod(shape[axis] for axis in axes), variant)


@harnesses(
    "reduce",
    smoke(shape=[(3, 129)]),
    standard(dtype=["float32", "int8"], shape=[(9, 13), (3, 5003), (5003, 3)]),
    *every_variant(["y"], shape=[MATRIX], grad=False),
    full(shape=[(3, 5)], variant=["vmap_each", "grad", "grad_vmap"]),
    full(first=["prod", "max"], second=["sum", "prod"], shape=[(9, 3), (3, 6)], variant=["grad"]),
    aspect="variadic",
)
def variadic_reduce(
    dtype: str, variant: str, shape: Shape, first: str = "sum", second: str = "min"
) -> Harness:
    """Two operands at once, each with an operator of its own."""
    ops = first, second
    starts = tuple(identity(op, dtype) for op in ops)

    def combine(left: Any, right: Any) -> Any:
        return tuple(getattr(lax, OPERATORS[op])(a, b) for op, a, b in zip(ops, left, right, strict=True))

    return judged_by(
        from_identities("reduce", ops, dtype, dimensions=(1,)),
        fn=lambda *args: lax.reduce(args, starts, combine, (1,)),
        inputs=families(
            shape,
            dtype,
            [distinct] if variant in GRADS else [inputs.with_ties, inputs.boolean],
            others=[shape],
        ),
    )


@harnesses(
    ["argmax", "argmin"],
    smoke(shape=[(3, 5003)]),
    smoke(dtype=["int32", "bfloat16"], shape=[(37, 5)], axis=[0]),
    standard(dtype=dtypes.REAL, shape=[(9, 13)]),
    standard(shape=[(0, 3), *rows(LADDER), (5003, 3)]),
    standard(shape=columns([129, 5003]), axis=[0]),
    standard(dtype=KERNEL_DTYPES, shape=[(66001,), (1031, 35)], axis=[0]),
    standard(dtype=["int8", "float16", "float64"], shape=[(3, 5003)]),
    standard(shape=[(3, 127)], index=["int8", "uint8", "int16", "uint32", "int64"]),
    standard(shape=[(3, 256)], index=["uint8"]),
    standard(shape=[HIGH_RANK], axis=[0, 1, 5]),
    *every_variant(shape=[MATRIX], grad=False),
    full(shape=rows(FINE_LADDER)),
)
def arg_extreme(
    primitive: str, dtype: str, shape: Shape, variant: str, axis: int = 1, index: str = "int32"
) -> Harness:
    return judged_by(
        oracle_for(primitive, dtype, axes=(axis,), index_dtype=index),
        partial(getattr(lax, primitive), axis=axis, index_dtype=np.dtype(index)),
        families(shape, dtype, [*compared(variant), special, signed_zeros]),
    )
