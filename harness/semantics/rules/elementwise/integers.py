"""Integer arithmetic, bitwise operations and shifts. Every result wraps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from jax_conformance.harness.model import dtypes
from jax_conformance.harness.semantics.rule import Rule
from jax_conformance.harness.semantics.rules.elementwise.bounds import Function, for_kinds, free
from jax_conformance.harness.semantics.unspecified import WIDE_SHIFT, AsXla, overflow_bound


def in_whole_bytes(x: np.ndarray) -> np.ndarray:
    """NumPy has few operations on int4 and its like."""
    kind = dtypes.kind(x.dtype)
    return x.astype(f"{kind}1") if kind in "iu" and x.dtype.kind == "V" else x


def _with_width(function: Function) -> Rule:
    """`function` is given the width in bits, and then the operands. Only its low bits are kept."""

    def reference(*operands: np.ndarray) -> Any:
        dtype = operands[0].dtype
        values = function(ml_dtypes.iinfo(dtype).bits, *map(in_whole_bytes, operands))
        return free(np.asarray(np.ma.getdata(values)).astype(dtype, copy=False), np.ma.getmask(values))

    return Rule(reference)


def wrapping(function: Function) -> Rule:
    return _with_width(lambda bits, *operands: function(*operands))


def arithmetic(function: Function) -> Rule:
    return replace(wrapping(function), bound=overflow_bound(function))


def _unsigned(bits: int, x: np.ndarray) -> np.ndarray:
    return np.asarray(x.view(f"u{x.itemsize}") & 2**bits - 1)


def _signed(bits: int, x: np.ndarray) -> np.ndarray:
    spare = dtypes.bits(x.dtype) - bits
    return np.asarray(x.view(f"i{x.itemsize}") << spare >> spare)


def _division(function: Function) -> Rule:
    """JAX leaves division by zero and MIN / -1 to the implementation."""

    def divide(bits: int, x: np.ndarray, y: np.ndarray) -> Any:
        undefined = (y == 0) | ((x == -(2 ** (bits - 1))) & (y == -1))
        return free(function(x, np.where(undefined, 1, y)), undefined)

    return _with_width(divide)


def _shift(function: Function) -> Rule:
    """NumPy too lets a shift by the width or more leave nothing but the sign."""

    def shift(bits: int, x: np.ndarray, amount: np.ndarray) -> Any:
        capped = np.minimum(_unsigned(bits, amount), bits).astype(np.uint8)
        return free(function(bits, x, capped), amount < 0)

    def is_too_far(x: np.ndarray, amount: np.ndarray) -> Any:
        return in_whole_bytes(amount) >= ml_dtypes.iinfo(x.dtype).bits

    return replace(_with_width(shift), bound=AsXla(topic=WIDE_SHIFT, is_open=is_too_far))


def _mulhi(bits: int, x: np.ndarray, y: np.ndarray) -> Any:
    if bits < 64:
        return x.astype(f"{x.dtype.kind}8") * y >> bits
    # Long multiplication in digits of 32 bits. A negative operand reads as 2^64 too much.
    a, b, low = _unsigned(bits, x), _unsigned(bits, y), 2**32 - 1
    first = (a >> 32) * (b & low) + ((a & low) * (b & low) >> 32)
    second = (a & low) * (b >> 32) + (first & low)
    high = (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)
    return high - np.where(x < 0, b, 0) - np.where(y < 0, a, 0)


def _clz(bits: int, x: np.ndarray) -> Any:
    filled = _unsigned(bits, x)
    for step in (1, 2, 4, 8, 16, 32):
        filled = filled | filled >> step
    return bits - np.bitwise_count(filled)


def _integer_pow(x: np.ndarray, *, y: int, operand_dtypes: Sequence[str]) -> Any:
    return np.asarray(in_whole_bytes(x).astype(np.uint64) ** np.uint64(y)).astype(operand_dtypes[0])


def _integer_pow_bound(y: int, operand_dtypes: Sequence[str]) -> Any:
    return overflow_bound(lambda x: x**y)(operand_dtypes)


_LOGIC = {"not": np.invert, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

RULES = {
    **{name: {"b": Rule(function), "iu": wrapping(function)} for name, function in _LOGIC.items()},
    **for_kinds(
        "iu",
        {
            "abs": arithmetic(np.abs),
            "neg": arithmetic(np.negative),
            "sign": wrapping(np.sign),
            "square": arithmetic(np.square),
            "one_minus_square": arithmetic(lambda x: np.subtract(1, np.square(x))),
            "integer_pow": Rule(_integer_pow, _integer_pow_bound),
            "mulhi": _with_width(_mulhi),
            # The quotient is rounded towards zero.
            "div": _division(lambda x, y: (x - np.fmod(x, y)) // y),
            "rem": _division(np.fmod),
            "population_count": _with_width(lambda bits, x: np.bitwise_count(_unsigned(bits, x))),
            "clz": _with_width(_clz),
            "shift_left": _shift(lambda bits, x, amount: _unsigned(bits, x) << amount),
            "shift_right_logical": _shift(lambda bits, x, amount: _unsigned(bits, x) >> amount),
            # The top bit is copied in unsigned types too.
            "shift_right_arithmetic": _shift(lambda bits, x, amount: _signed(bits, x) >> amount),
        },
    ),
}
