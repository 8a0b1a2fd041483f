"""Integer arithmetic, bitwise operations and shifts, against Python's unbounded integers."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.suites.lax.elementwise._operations import (
    Operation,
    Shape,
    broadcast_grids,
    harness_of,
    usual_grids,
)
from jax_conformance.suites.lax.elementwise._regions import (
    any_bits,
    any_length,
    each,
    integer_edges,
)

SIZES = (2051, 2051)


def wrapped(exact: Callable[..., Any]) -> Callable[..., np.ndarray]:
    """Computes with Python's integers and keeps the low bits. A result of None is free.

    `exact` receives the width in bits, then one element of each operand.
    """

    def reference(*args: np.ndarray) -> np.ndarray:
        bits, operands = dtypes.bits(args[0].dtype), np.broadcast_arrays(*args)
        values = list(map(partial(exact, bits), *(operand.ravel().tolist() for operand in operands)))
        low = np.array([(value or 0) % 2**bits for value in values], f"uint{bits}").view(args[0].dtype)
        return np.ma.array(low, mask=[value is None for value in values]).reshape(operands[0].shape)

    return reference


def _quotient(bits: int, x: int, y: int) -> int | None:
    """Rounds towards zero. JAX leaves division by zero and MIN / -1 to the implementation."""
    if y == 0 or (x, y) == (-(2 ** (bits - 1)), -1):
        return None
    return abs(x) // abs(y) * (-1 if (x < 0) != (y < 0) else 1)


def _remainder(bits: int, x: int, y: int) -> int | None:
    quotient = _quotient(bits, x, y)
    return None if quotient is None else x - quotient * y


def _as_signed(bits: int, x: int) -> int:
    return int((x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1))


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


def row(exact: Callable[..., Any], arity: int, **more: Any) -> Operation:
    regions = {"any": each(*[any_bits] * arity), "special": each(*[integer_edges] * arity), **more}
    return Operation(wrapped(exact), each(*[any_length] * arity), regions, sizes=SIZES)


def shift(exact: Callable[..., Any]) -> Operation:
    regions = {"special": each(integer_edges, _within_width), "past_width": each(any_bits, _past_width)}
    capped = wrapped(lambda bits, x, amount: exact(bits, x, min(amount, bits)))
    return Operation(capped, each(any_bits, _within_width), regions, sizes=SIZES)


UNARY = {
    "neg": row(lambda bits, x: -x, 1),
    "sign": row(lambda bits, x: (x > 0) - (x < 0), 1),
    "square": row(lambda bits, x: x * x, 1),
    "one_minus_square": row(lambda bits, x: 1 - x * x, 1),
    "bitwise_not": row(lambda bits, x: ~x, 1),
    "population_count": row(lambda bits, x: (x % 2**bits).bit_count(), 1),
    "clz": row(lambda bits, x: bits - (x % 2**bits).bit_length(), 1),
}
BINARY = {
    "add": row(lambda bits, x, y: x + y, 2),
    "sub": row(lambda bits, x, y: x - y, 2),
    "mul": row(lambda bits, x, y: x * y, 2),
    "mulhi": row(lambda bits, x, y: x * y >> bits, 2),
    "div": row(_quotient, 2, divisible=_divisible),
    "rem": row(_remainder, 2, divisible=_divisible),
    "bitwise_and": row(lambda bits, x, y: x & y, 2),
    "bitwise_or": row(lambda bits, x, y: x | y, 2),
    "bitwise_xor": row(lambda bits, x, y: x ^ y, 2),
    "shift_left": shift(lambda bits, x, amount: x << amount),
    "shift_right_logical": shift(lambda bits, x, amount: x % 2**bits >> amount),
    # The top bit is copied in unsigned types too.
    "shift_right_arithmetic": shift(lambda bits, x, amount: _as_signed(bits, x) >> amount),
}
FUNCTIONS = UNARY | BINARY
LOGIC: dict[str, Callable[..., Any]] = {
    "bitwise_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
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
    return harness_of("abs", row(lambda bits, x: abs(x), 1), dtype)


@harnesses("integer_pow", grid(dtype=["int32"], y=[0, 1, 2, 31, 64]), grid(dtype=dtypes.INTEGER, y=[5]))
def integer_pow(dtype: str, y: int) -> Harness:
    return harness_of("integer_pow", row(lambda bits, x: x**y, 1), dtype, fn=partial(lax.integer_pow, y=y))


# Compilers turn these into a multiplication and shifts.
@harnesses(
    ["div", "rem"],
    grid(dtype=["int32"], y=[-8, -1, 1, 7, 8]),
    grid(dtype=["int8", "uint32", "int64"], y=[7, 8]),
    aspect="constant",
)
def constant_divisor(primitive: str, dtype: str, y: int) -> Harness:
    divisor = np.array(y, dtype)
    operation = replace(UNARY["neg"], reference=lambda x: BINARY[primitive].reference(x, divisor))
    return harness_of(primitive, operation, dtype, fn=lambda x: getattr(lax, primitive)(x, divisor))


@harnesses(list(LOGIC), grid(dtype=dtypes.BOOL))
def logic(primitive: str, dtype: str) -> Harness:
    operands = each(*[any_bits] * (1 if primitive in UNARY else 2))
    return harness_of(primitive, Operation(LOGIC[primitive], operands), dtype)
