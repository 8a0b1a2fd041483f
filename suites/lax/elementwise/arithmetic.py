"""Functions of two or more real arguments: arithmetic, powers, angles and multiply-adds."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Requires, Spec, dtypes, families, grid, harnesses, inputs, oracle_for
from jax_conformance.harness.model.formats import limits
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax._judging import judged_by
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    Operation,
    broadcast_grids,
    harness_of,
    usual_grids,
    with_constant,
)
from jax_conformance.suites.lax.elementwise._regions import (
    ANY_NORMAL,
    ORDINARY,
    SPECIAL,
    Region,
    among,
    binades,
    each,
    every,
    near,
    neighbours,
    off_whole,
    signed,
    uniform,
)

Operands = tuple[np.ndarray, ...]


def _overlapping(rng: Generator, size: int, dtype: str) -> Operands:
    """Any magnitude, and a second operand whose digits overlap the first's, or just fail to."""
    reach = limits(dtype).nmant + 3
    x = ANY_NORMAL(rng, size, dtype)
    return tuple(rng.permuted([x, x * signed(binades(-reach, 0))(rng, size, "float64")], axis=0))


def _fractional_quotient(rng: Generator, size: int, dtype: str) -> Operands:
    y = signed(uniform(1, 2))(rng, size, dtype)
    return y * off_whole(0.2, 0.8)(rng, size, dtype), y


def _whole_quotient(rng: Generator, size: int, dtype: str) -> Operands:
    """Multiples of the divisor and their neighbours, where a rounded quotient is off by one."""
    y = dtypes.widen(dtypes.cast(ORDINARY(rng, size, dtype), dtype))
    return y * near(np.arange(-40.0, 41))(rng, size, dtype), y


def _to_any_result(base: Callable[..., np.ndarray], rng: Generator, size: int, dtype: str) -> Operands:
    """Exponents that take x^y over the whole range, and a little past both ends."""
    x = dtypes.widen(dtypes.cast(base(rng, size, dtype), dtype))
    return x, rng.uniform(-1.1, 1.1, size) * limits(dtype).maxexp / np.where(x == 1, 1, np.log2(x))


def _cancelling(rng: Generator, size: int, dtype: str) -> Operands:
    """c = -ab, rounded: what remains is the product's rounding error."""
    a, b = (dtypes.widen(dtypes.cast(signed(binades(2, 6))(rng, size, dtype), dtype)) for _ in range(2))
    return a, b, -a * b


def _just_off_a_tie(rng: Generator, size: int, dtype: str) -> Operands:
    """ab is very nearly half a ULP of c, which rounding twice turns into a tie."""
    eps = dtypes.eps(dtype)
    step = eps * rng.integers(1, 4, size)
    return (
        1 + step,
        (1 - step) * 128 * eps * rng.choice([-1, 1], size),
        signed(uniform(256, 512))(rng, size, dtype),
    )


EDGE_VALUES = (*SPECIAL, 1, -1, 0.5, -0.5, 2, -2, 3, -3)
PAIRS: dict[str, Region] = {
    "any": each(ANY_NORMAL, ANY_NORMAL),
    "overlapping": _overlapping,
    "neighbours": neighbours,
    "special": every(EDGE_VALUES, EDGE_VALUES),
}
POWERS: dict[str, Region] = {
    "any_result": partial(_to_any_result, binades(-np.inf, np.inf)),
    "base_near_one": partial(_to_any_result, near([1.0])),
    "whole_exponent": each(ORDINARY, among(*range(-40, 41))),
    "any": PAIRS["any"],
    "special": PAIRS["special"],
}
TRIPLES: dict[str, Region] = {
    "spread": each(*[signed(binades(-6, 6))] * 3),
    "cancelling": _cancelling,
    "just_off_a_tie": _just_off_a_tie,
    "special": every(*[(*SPECIAL, 1, -1)] * 3),
}
TWO_ORDINARY, THREE_ORDINARY = each(ORDINARY, ORDINARY), each(ORDINARY, ORDINARY, ORDINARY)

OF_ONE_OPERAND = Operation(
    each(ORDINARY),
    {"any": each(ANY_NORMAL), "near_one": each(signed(near([1.0]))), "special": every(EDGE_VALUES)},
)

FUNCTIONS = {
    **dict.fromkeys(("add", "sub", "mul", "div"), Operation(TWO_ORDINARY, PAIRS)),
    "rem": Operation(_fractional_quotient, {**PAIRS, "whole_quotient": _whole_quotient}),
    "pow": Operation(each(binades(-1, 1), ORDINARY), POWERS),
    **dict.fromkeys(("atan2", "atan2pi"), Operation(TWO_ORDINARY, PAIRS)),
    "nextafter": Operation(TWO_ORDINARY, PAIRS, derivative=None),
    "fma": Operation(THREE_ORDINARY, TRIPLES, derivative=None, size=1027, size_64=1027),
    "fmuladd": Operation(THREE_ORDINARY, TRIPLES),
}


@harnesses(
    list(FUNCTIONS),
    *usual_grids(FUNCTIONS, "float32", dtypes.FLOAT, in_depth=["add", "div", "pow"]),
    *broadcast_grids("float32"),
    grid(primitive=["add", "mul", "div"], dtype=["bfloat16", "float64"], tier="smoke"),
)
def arithmetic(
    primitive: str, dtype: str, shape: Shape | None = None, broadcast: str | None = None
) -> Harness:
    return harness_of(primitive, FUNCTIONS[primitive], dtype, shape, broadcast)


# A compiler that knows an operand may rewrite the operation, and must keep its special values.
@harnesses(
    ["add", "mul", "div", "rem", "pow"],
    grid(primitive=["add", "mul"], dtype=["float32"], y=[0.0, 1.0]),
    grid(primitive=["div", "rem"], dtype=["float32"], y=[1.0, 3.0, 3e38]),
    grid(primitive=["pow"], dtype=["float32"], y=[-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0]),
    aspect="constant",
)
def constant_operand(primitive: str, dtype: str, y: float) -> Harness:
    constant = dtypes.cast(y, dtype)
    return harness_of(
        primitive,
        OF_ONE_OPERAND,
        dtype,
        fn=lambda x: getattr(lax, primitive)(x, constant),
        oracle=with_constant(primitive, dtype, constant),
    )


@harnesses(
    "pow",
    grid(dtype=dtypes.FLOAT),
    grid(dtype=["float32"], shape=[(33,)], variant=["grad"]),
    aspect="integer_exponent",
)
def pow_integer_exponent(dtype: str, shape: Shape | None = None) -> Harness:
    def up_to(limit: int) -> Callable[..., np.ndarray]:
        return lambda rng, size, dtype: rng.integers(-limit, limit + 1, size, np.int32)

    regions = {"far": each(ORDINARY, up_to(100)), "special": each(among(*EDGE_VALUES), up_to(3))}
    return harness_of("pow", Operation(each(ORDINARY, up_to(3)), regions), dtype, shape)


@harnesses(
    "integer_pow",
    grid(dtype=["float32"], y=[-3, 13], tier="smoke"),
    grid(dtype=["float32"], y=[-16, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 64, 127]),
    grid(dtype=dtypes.FLOAT, y=[-3, 5]),
    grid(dtype=["float32"], y=[-2, 0, 1, 5], shape=[(33,)], variant=["grad"]),
    grid(dtype=["float32"], y=[5], shape=[BASE_SHAPE], variant=["eager", "vmap", "sharded", "export"]),
)
def integer_pow(dtype: str, y: int, shape: Shape | None = None) -> Harness:
    fn, oracle = partial(lax.integer_pow, y=y), oracle_for("integer_pow", dtype, y=y)
    return harness_of("integer_pow", OF_ONE_OPERAND, dtype, shape, fn=fn, oracle=oracle)


@harnesses(
    "mul",
    grid(dtype=dtypes.HALF, out_dtype=["float32"]),
    grid(dtype=["float32"], out_dtype=["float64"]),
    grid(dtype=["int8", "uint8"], out_dtype=["int32"]),
    aspect="widening",
)
def widening_mul(dtype: str, out_dtype: str) -> Harness:
    oracle = oracle_for("mul", dtype, dtype, out_dtype=out_dtype)
    return judged_by(
        oracle,
        fn=partial(lax.mul, out_dtype=out_dtype),
        inputs=families(BASE_SHAPE, dtype, inputs.ALL, others=[BASE_SHAPE]),
        returns=Spec(out_dtype),
    )


@harnesses(
    "polynomial",
    grid(dtype=["float32"], terms=[12], tier="smoke"),
    grid(dtype=["float32"], terms=[1, 2, 8, 9, 21]),
    grid(dtype=["float32"], terms=[12], unroll=[1, 5, 12]),
    grid(dtype=[*dtypes.INEXACT, "int32"], terms=[4]),
    grid(dtype=["float32"], terms=[4, 12], variant=["eager", "vmap", "grad", "sharded", "export"]),
)
def polynomial(primitive: str, dtype: str, terms: int, unroll: int | None = None) -> Harness:
    oracle = oracle_for(primitive, *[dtype] * (terms + 1))
    return judged_by(
        oracle,
        fn=lambda x, *coefficients: getattr(lax, primitive)(x, coefficients, unroll=unroll),
        inputs=families((260,), dtype, [inputs.normal], others=[(260,)] * terms, draws=2),
        requires=Requires(api="jax.lax.polynomial"),
    )
