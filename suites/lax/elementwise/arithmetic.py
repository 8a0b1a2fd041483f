"""Functions of two or more real arguments: arithmetic, powers, angles and multiply-adds."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Accumulated, Harness, Requires, Spec, dtypes, families, grid, harnesses, inputs
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    Operation,
    Shape,
    broadcast_grids,
    harness_of,
    usual_grids,
)
from jax_conformance.suites.lax.elementwise._oracles import pi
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
    reach = dtypes.finfo(dtype).nmant + 3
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
    return x, rng.uniform(-1.1, 1.1, size) * dtypes.finfo(dtype).maxexp / np.where(x == 1, 1, np.log2(x))


def _cancelling(rng: Generator, size: int, dtype: str) -> Operands:
    """c = -ab, rounded: what remains is the product's rounding error."""
    a, b = (dtypes.widen(dtypes.cast(signed(binades(2, 6))(rng, size, dtype), dtype)) for _ in range(2))
    return a, b, -a * b


def _just_off_a_tie(rng: Generator, size: int, dtype: str) -> Operands:
    """ab is within a hair of half a last place of c, which rounding twice turns into a tie."""
    eps = dtypes.eps(dtype)
    step = eps * rng.integers(1, 4, size)
    return (
        1 + step,
        (1 - step) * 128 * eps * rng.choice([-1, 1], size),
        signed(uniform(256, 512))(rng, size, dtype),
    )


def fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """ab + c in rational arithmetic, rounded once to the arguments' dtype."""
    wide = np.broadcast_arrays(*map(dtypes.widen, (a, b, c)))
    values = np.array(wide[0] * wide[1] + wide[2])
    for index in map(tuple, np.argwhere(np.isfinite(values))):
        x, y, z = (Fraction(operand[index]) for operand in wide)
        if exact := x * y + z:
            place = Fraction(_last_place(float(exact), a.dtype))
            values[index] = round(exact / place) * place
    return values


def _last_place(value: float, dtype: np.dtype) -> float:
    info = dtypes.finfo(dtype)
    return float(2.0 ** (max(int(np.frexp(value)[1]) - 1, info.minexp) - info.nmant))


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
TWO, THREE = each(ORDINARY, ORDINARY), each(ORDINARY, ORDINARY, ORDINARY)

# A sum or product rounded to float64 and then to a type of under half its digits is correctly rounded.
FUNCTIONS = {
    "add": Operation(np.add, TWO, PAIRS),
    "sub": Operation(np.subtract, TWO, PAIRS),
    "mul": Operation(np.multiply, TWO, PAIRS),
    "div": Operation(np.divide, TWO, PAIRS, 2.5),
    "rem": Operation(np.fmod, _fractional_quotient, {**PAIRS, "whole_quotient": _whole_quotient}),
    "pow": Operation(np.power, each(binades(-1, 1), ORDINARY), POWERS, 5),
    "atan2": Operation(np.arctan2, TWO, PAIRS, 4),
    "atan2pi": Operation(lambda y, x: np.arctan2(y, x) / pi(x), TWO, PAIRS, 5),
    "nextafter": Operation(
        lambda x, y: np.where(x == y, y, np.nextafter(x, y)), TWO, PAIRS, derivative=None, native=True
    ),
    "fma": Operation(fused, THREE, TRIPLES, derivative=None, native=True, sizes=(1027, 1027)),
    # Fused or not: half a place of the product, and half a place of the sum.
    "fmuladd": Operation(lambda a, b, c: a * b + c, THREE, TRIPLES, 1.01, 1.01, lambda a, b, c: a * b),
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


def of_one_operand(operation: Operation, **changes: Any) -> Operation:
    regions = {"any": each(ANY_NORMAL), "near_one": each(signed(near([1.0]))), "special": every(EDGE_VALUES)}
    return replace(operation, typical=each(ORDINARY), regions=regions, **changes)


# A compiler that knows an operand may rewrite the operation, and must keep its special values.
@harnesses(
    ["add", "mul", "div", "rem", "pow"],
    grid(primitive=["add", "mul"], dtype=["float32"], y=[0.0, 1.0]),
    grid(primitive=["div", "rem"], dtype=["float32"], y=[1.0, 3.0, 3e38]),
    grid(primitive=["pow"], dtype=["float32"], y=[-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0]),
    aspect="constant",
)
def constant_operand(primitive: str, dtype: str, y: float) -> Harness:
    general, constant = FUNCTIONS[primitive], dtypes.cast(y, dtype)
    operation = of_one_operand(general, reference=lambda x: general.reference(x, np.full_like(x, constant)))
    return harness_of(primitive, operation, dtype, fn=lambda x: getattr(lax, primitive)(x, constant))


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
    return harness_of("pow", Operation(np.power, each(ORDINARY, up_to(3)), regions, 5), dtype, shape)


@harnesses(
    "integer_pow",
    grid(dtype=["float32"], y=[-3, 13], tier="smoke"),
    grid(dtype=["float32"], y=[-16, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 64, 127]),
    grid(dtype=dtypes.FLOAT, y=[-3, 5]),
    grid(dtype=["float32"], y=[-2, 0, 1, 5], shape=[(33,)], variant=["grad"]),
    grid(dtype=["float32"], y=[5], shape=[BASE_SHAPE], variant=["eager", "vmap", "sharded", "export"]),
)
def integer_pow(dtype: str, y: int, shape: Shape | None = None) -> Harness:
    def reference(x: np.ndarray) -> np.ndarray:
        # x^-y is subnormal here, so a backend may have flushed it before taking the reciprocal.
        return np.ma.masked_where((y < 0) & (x != 0) & (abs(x) ** -y < dtypes.tiny(dtype)), x**y)

    # Documented as repeated multiplication: in any order, |y| - 1 roundings; then perhaps a division.
    ulps = max(abs(y) - 1, 0) + 2.5 * (y < 0)
    operation = of_one_operand(Operation(reference, TWO, ulps=ulps, half_ulps=ulps))
    return harness_of("integer_pow", operation, dtype, shape, fn=partial(lax.integer_pow, y=y))


@harnesses(
    "mul",
    grid(dtype=dtypes.HALF, out_dtype=["float32"]),
    grid(dtype=["float32"], out_dtype=["float64"]),
    grid(dtype=["int8", "uint8"], out_dtype=["int32"]),
    aspect="widening",
)
def widening_mul(dtype: str, out_dtype: str) -> Harness:
    return Harness(
        fn=partial(lax.mul, out_dtype=out_dtype),
        inputs=families(BASE_SHAPE, dtype, inputs.ALL, others=[BASE_SHAPE]),
        reference=lambda x, y: x.astype(out_dtype) * y.astype(out_dtype),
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
    return Harness(
        fn=lambda x, *coefficients: getattr(lax, primitive)(x, coefficients, unroll=unroll),
        inputs=families((260,), dtype, [inputs.normal], others=[(260,)] * terms, draws=2),
        reference=lambda x, *coefficients: np.polyval(np.array(coefficients[::-1]), x),
        # Horner's rule rounds twice a term; a complex product costs more.
        tolerance=Accumulated(terms * (3 if dtype in dtypes.COMPLEX else 2)),
        requires=Requires(api="jax.lax.polynomial"),
    )
