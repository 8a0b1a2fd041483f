"""Integer arithmetic, bitwise operations and shifts."""

from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses, oracle_for
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax.elementwise._operations import (
    Operation,
    broadcast_grids,
    harness_of,
    usual_grids,
    with_constant,
)
from jax_conformance.suites.lax.elementwise._regions import (
    any_bits,
    any_length,
    each,
    integer_edges,
)

SIZE = 2051


def _within_width(rng: Generator, size: int, dtype: str) -> np.ndarray:
    return rng.integers(dtypes.bits(dtype), size=size).astype(dtype)


def _past_width(rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Hardware takes the amount modulo the width, and a lowering must not."""
    bits = dtypes.bits(dtype)
    return np.maximum(any_length(rng, size, dtype), np.array(bits, dtype))


def _divisible(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    """Large multiples of the divisor and their neighbours, which a division in floating point gets wrong."""
    x, y = any_bits(rng, size, dtype), any_length(rng, size, dtype)
    return x // y * y + rng.integers(-1, 2, size).astype(dtype), y


def row(arity: int, **more: Any) -> Operation:
    regions = {"any": each(*[any_bits] * arity), "special": each(*[integer_edges] * arity), **more}
    return Operation(each(*[any_length] * arity), regions, size=SIZE, size_64=SIZE)


ONE_OPERAND = row(arity=1)
SHIFT = Operation(
    each(any_bits, _within_width),
    {"special": each(integer_edges, _within_width), "past_width": each(any_bits, _past_width)},
    size=SIZE,
    size_64=SIZE,
)
FUNCTIONS = {
    **dict.fromkeys(("neg", "sign", "square", "one_minus_square"), ONE_OPERAND),
    **dict.fromkeys(("bitwise_not", "population_count", "clz"), ONE_OPERAND),
    **dict.fromkeys(("add", "sub", "mul", "mulhi", "bitwise_and", "bitwise_or", "bitwise_xor"), row(arity=2)),
    **dict.fromkeys(("div", "rem"), row(arity=2, divisible=_divisible)),
    **dict.fromkeys(("shift_left", "shift_right_logical", "shift_right_arithmetic"), SHIFT),
}


@harnesses(
    list(FUNCTIONS),
    *usual_grids(FUNCTIONS, "int32", dtypes.INTEGER, in_depth=["div", "shift_left"]),
    *broadcast_grids("int32", primitive=["sub", "rem", "mulhi", "bitwise_xor", "shift_right_logical"]),
    grid(
        primitive=["div", "mulhi", "clz", "shift_right_arithmetic"], dtype=["uint8", "uint64"], tier="smoke"
    ),
)
def integer(primitive: str, dtype: str, shape: Shape | None = None, broadcast: str | None = None) -> Harness:
    return harness_of(primitive, FUNCTIONS[primitive], dtype, shape, broadcast)


@harnesses("abs", grid(dtype=dtypes.SIGNED))
def integer_abs(dtype: str) -> Harness:
    return harness_of("abs", ONE_OPERAND, dtype)


@harnesses("integer_pow", grid(dtype=["int32"], y=[0, 1, 2, 31, 64]), grid(dtype=dtypes.INTEGER, y=[5]))
def integer_pow(dtype: str, y: int) -> Harness:
    fn, oracle = partial(lax.integer_pow, y=y), oracle_for("integer_pow", dtype, y=y)
    return harness_of("integer_pow", ONE_OPERAND, dtype, fn=fn, oracle=oracle)


# Compilers turn these into a multiplication and shifts.
@harnesses(
    ["div", "rem"],
    grid(dtype=["int32"], y=[-8, -1, 1, 7, 8]),
    grid(dtype=["int8", "uint32", "int64"], y=[7, 8]),
    aspect="constant",
)
def constant_divisor(primitive: str, dtype: str, y: int) -> Harness:
    divisor = np.array(y, dtype)
    return harness_of(
        primitive,
        ONE_OPERAND,
        dtype,
        fn=lambda x: getattr(lax, primitive)(x, divisor),
        oracle=with_constant(primitive, dtype, divisor),
    )


@harnesses(["bitwise_not", "bitwise_and", "bitwise_or", "bitwise_xor"], grid(dtype=dtypes.BOOL))
def logic(primitive: str, dtype: str) -> Harness:
    operands = each(*[any_bits] * (1 if primitive == "bitwise_not" else 2))
    return harness_of(primitive, Operation(operands), dtype)
