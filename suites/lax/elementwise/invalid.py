"""Operands that lax, which never promotes, must refuse."""

from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jax_conformance import Harness, Raises, grid, harnesses


def _refusal(fn: Any, message: str, *operands: tuple[tuple[int, ...], str]) -> Harness:
    return Harness(
        fn=fn,
        inputs={"ones": lambda rng: tuple(np.ones(shape, dtype) for shape, dtype in operands)},
        raises=Raises((TypeError, ValueError), message),
    )


UNARY = ["abs", "clz", "erf", "exp", "floor", "neg", "real"]
BINARY = ["bitwise_and", "complex", "lt", "rem", "shift_left"]


@harnesses(
    UNARY + BINARY,
    grid(primitive=["complex", "exp", "floor"], dtype=["int32"]),
    grid(primitive=["bitwise_and", "clz", "real", "shift_left"], dtype=["float32"]),
    grid(primitive=["erf", "lt", "rem"], dtype=["complex64"]),
    grid(primitive=["abs"], dtype=["uint32"]),
    grid(primitive=["neg"], dtype=["bool"]),
    aspect="invalid_dtype",
)
def wrong_dtype(primitive: str, dtype: str) -> Harness:
    operands = [((3,), dtype)] * (2 if primitive in BINARY else 1)
    return _refusal(getattr(lax, primitive), "does not accept dtype", *operands)


@harnesses(
    ["add", "eq", "max"], grid(dtype=["float32"], unlike=["dtype", "rank", "shape"]), aspect="invalid_pair"
)
def unlike_operands(primitive: str, dtype: str, unlike: str) -> Harness:
    other, message = {
        "dtype": (((2, 3), "float16"), "same dtypes"),
        "rank": (((3,), dtype), "same number of dimensions"),
        "shape": (((3, 2), dtype), "incompatible shapes"),
    }[unlike]
    return _refusal(getattr(lax, primitive), message, ((2, 3), dtype), other)


@harnesses("integer_pow", grid(dtype=["int32"]), aspect="invalid_negative")
def negative_power(dtype: str) -> Harness:
    return _refusal(partial(lax.integer_pow, y=-1), "negative powers", ((3,), dtype))


@harnesses("select_n", grid(dtype=["float32"]), aspect="invalid_third_case")
def boolean_among_three(dtype: str) -> Harness:
    return _refusal(lax.select_n, "boolean", ((3,), "bool"), *[((3,), dtype)] * 3)


@harnesses("bitcast_convert_type", grid(dtype=["uint8"]), aspect="invalid_shape")
def partial_word(dtype: str) -> Harness:
    return _refusal(partial(lax.bitcast_convert_type, new_dtype="float32"), "shape", ((3,), dtype))
