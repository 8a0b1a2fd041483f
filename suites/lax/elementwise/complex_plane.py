"""Functions of complex arguments, around their branch cuts and over the whole plane."""

from functools import partial

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses, oracle_for
from jax_conformance.harness.model.formats import limits
from jax_conformance.harness.semantics.rules.elementwise.complex_plane import join
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax.elementwise._operations import BASE_SHAPE, Operation, harness_of, usual_grids
from jax_conformance.suites.lax.elementwise._regions import (
    ANY_NORMAL,
    ORDINARY,
    SPECIAL,
    Draw,
    among,
    binades,
    each,
    near,
    parts,
    signed,
    uniform,
)

SIZE, SIZE_64 = 2051, 1027


def _around(moduli: Draw) -> Draw:
    return lambda rng, size, dtype: moduli(rng, size, dtype) * np.exp(2j * np.pi * rng.random(size))


def _outer(start: float, end: float) -> Draw:
    """Moduli between two fractions of the exponent range; past a half, their squares do not fit."""

    def moduli(rng: Generator, size: int, dtype: str) -> np.ndarray:
        return np.exp2(rng.uniform(start, end, size) * limits(dtype).maxexp)

    return _around(moduli)


def _either_way(first: Draw, second: Draw) -> Draw:
    """One part from each draw, in random order."""

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        z = parts(first, second)(rng, size, dtype)
        return np.where(rng.random(size) < 0.5, z, join(z.imag, z.real))

    return draw


def _apart_from_exp_limits(wide: Draw) -> Draw:
    """Where exp overflows is a region of its own, and a limitation there should not depend on the seed."""

    def draw(rng: Generator, size: int, dtype: str) -> np.ndarray:
        z, limit = wide(rng, size, dtype), np.log(dtypes.huge(dtype))
        return join(
            *(np.where(np.abs(np.abs(part) - limit) < 4, part / 2, part) for part in (z.real, z.imag))
        )

    return draw


ALONG = signed(binades(-6, 6))
BESIDE = signed(binades(-40, -3))
CENTRAL = {
    "tiny": _outer(-0.75, -0.5),
    "small": _outer(-0.5, -0.03),
    "near_zero": _around(binades(-30, -2)),
    "moderate": _around(binades(-2, 3)),
    "large": _around(binades(3, 6)),
    "near_unit_circle": _around(near([1.0])),
    # The branch points and poles of the logarithms and the inverse functions: ±1 and ±i.
    "near_units": _either_way(signed(near([1.0])), BESIDE),
    "near_half_pi": _either_way(signed(near(np.pi / 2 * np.arange(1, 9))), BESIDE),
    # Every branch cut lies on an axis, and the sign of a zero chooses its side.
    "near_axes": _either_way(ALONG, BESIDE),
    "on_axes": _either_way(ALONG, among(0.0)),
    "on_axes_negative_zero": _either_way(ALONG, among(-0.0)),
    "zero": parts(among(0.0, -0.0)),
    "nan": parts(among(np.nan)),
}
WHOLE_PLANE = {
    **CENTRAL,
    "vast": _apart_from_exp_limits(_outer(0.05, 0.5)),
    "huge": _outer(0.5, 0.97),
    "lopsided": _apart_from_exp_limits(_either_way(ANY_NORMAL, ALONG)),
    "near_overflow": parts(signed(lambda rng, size, dtype: dtypes.huge(dtype) * rng.uniform(0.1, 1, size))),
    "near_exp_limits": _either_way(signed(near(lambda dtype: [np.log(dtypes.huge(dtype))])), ALONG),
}
# Off both axes, and clear of every branch point.
TYPICAL = parts(signed(uniform(0.3, 0.7)))
ANY_PARTS = {"any": parts(ANY_NORMAL), "special": parts(among(*SPECIAL, 1))}


def unary(draws: dict[str, Draw]) -> Operation:
    return Operation(
        each(TYPICAL), {name: each(draw) for name, draw in draws.items()}, size=SIZE, size_64=SIZE_64
    )


def binary(*names: str) -> Operation:
    draws = WHOLE_PLANE | ANY_PARTS
    regions = {name: each(draws[name], draws[name]) for name in names}
    return Operation(each(TYPICAL, TYPICAL), regions, size=SIZE, size_64=SIZE_64)


FUNCTIONS = {
    **dict.fromkeys(("real", "imag", "conj", "neg"), unary(ANY_PARTS)),
    **dict.fromkeys(("square", "one_minus_square", "exp2", "logistic"), unary(CENTRAL)),
    "reciprocal": unary(CENTRAL | {"huge": WHOLE_PLANE["huge"]}),
    **dict.fromkeys(("abs", "sign", "sqrt", "rsqrt"), unary(WHOLE_PLANE)),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "log2"), unary(WHOLE_PLANE)),
    **dict.fromkeys(("sin", "cos", "tan", "sinh", "cosh", "tanh"), unary(WHOLE_PLANE)),
    **dict.fromkeys(("asin", "acos", "atan", "asinh", "acosh", "atanh"), unary(WHOLE_PLANE)),
    **dict.fromkeys(("add", "sub"), binary("any", "moderate", "special")),
    "mul": binary("small", "moderate", "vast", "on_axes", "nan"),
    "div": binary("tiny", "small", "moderate", "vast", "huge", "on_axes", "nan"),
    "pow": binary("moderate", "near_unit_circle", "near_zero", "nan"),
    # Its value is open unless x is far right of y.
    "atan2": Operation(each(TYPICAL, parts(uniform(2, 4), uniform(-1, 1))), size=SIZE, size_64=SIZE_64),
}
SMOKE = [
    "real",
    "imag",
    "conj",
    "abs",
    "sign",
    "sqrt",
    "exp",
    "log",
    "log1p",
    "sin",
    "tanh",
    "mul",
    "div",
    "pow",
]


@harnesses(
    list(FUNCTIONS), *usual_grids(FUNCTIONS, "complex64", dtypes.COMPLEX, in_depth=["abs"], smoke=SMOKE)
)
def complex_function(primitive: str, dtype: str, shape: Shape | None = None) -> Harness:
    return harness_of(primitive, FUNCTIONS[primitive], dtype, shape)


@harnesses(
    "integer_pow",
    grid(dtype=dtypes.COMPLEX, y=[-3, 0, 2, 7]),
    grid(dtype=["complex64"], y=[3], shape=[(33,)], variant=["grad"]),
)
def complex_integer_pow(dtype: str, y: int, shape: Shape | None = None) -> Harness:
    operation = unary({name: CENTRAL[name] for name in ("moderate", "large", "on_axes")})
    fn, oracle = partial(lax.integer_pow, y=y), oracle_for("integer_pow", dtype, y=y)
    return harness_of("integer_pow", operation, dtype, shape, fn=fn, oracle=oracle)


@harnesses(
    "complex",
    grid(dtype=["float32"], tier="smoke"),
    grid(dtype=["float64"]),
    grid(dtype=["float32"], shape=[BASE_SHAPE], variant=["eager", "vmap", "sharded", "export"]),
    grid(dtype=["float32"], shape=[BASE_SHAPE], broadcast=["outer"]),
    grid(dtype=["float32"], shape=[(33,)], variant=["grad"]),
)
def complex_from_parts(dtype: str, shape: Shape | None = None, broadcast: str | None = None) -> Harness:
    regions = {"any": each(ANY_NORMAL, ANY_NORMAL), "special": each(among(*SPECIAL), among(*SPECIAL))}
    return harness_of("complex", Operation(each(ORDINARY, ORDINARY), regions), dtype, shape, broadcast)
