"""Functions of one real argument, over every band of magnitudes and around their landmarks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.harness.model.formats import limits
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    Operation,
    harness_of,
    oracle_of,
    usual_grids,
)
from jax_conformance.suites.lax.elementwise._regions import (
    BANDS,
    ORDINARY,
    SPECIAL,
    Draw,
    binades,
    each,
    every,
    near,
    off_whole,
    signed,
    uniform,
)


def _range_ends(inverse: Callable[[np.ndarray], Any]) -> Draw:
    """Around the arguments at which a function overflows and underflows."""
    return signed(near(lambda dtype: inverse(np.array([dtypes.huge(dtype), dtypes.tiny(dtype)]))))


def _halves(dtype: str) -> np.ndarray:
    """Small multiples of a half, and those around each power of two until fractions run out."""
    powers = 2.0 ** np.arange(limits(dtype).nmant + 2)
    return np.concatenate([np.arange(1, 65) / 2, powers - 0.5, powers + 0.5, powers + 1])


LANDMARKS = {
    "near_one": signed(near([1.0])),
    "near_halves": signed(near(_halves)),
    "near_half_pi": signed(near(np.pi / 2 * np.r_[1:65, 2 ** np.arange(7, 13) + 1])),
    "near_range_ends": _range_ends(np.abs),
    "near_exp_limits": _range_ends(np.log),
    "near_exp2_limits": _range_ends(np.log2),
    "near_sqrt_limits": _range_ends(np.sqrt),
    "near_gamma_roots": near([1.0, 1.4616321449683623, 2.0]),
    "near_gamma_poles": near(-np.arange(1.0, 33)),
}
POSITIVE, ABOVE_ONE, INSIDE = binades(-2, 3), uniform(1.25, 4), uniform(-0.8, 0.8)
OUTSIDE, FAR = signed(ABOVE_ONE), uniform(20, 40)
STEPS = off_whole(0.1, 0.4)


def row(typical: Draw, *landmarks: str, **rest: Any) -> Operation:
    draws: dict[str, Draw] = {**BANDS, **{name: LANDMARKS[name] for name in ("near_range_ends", *landmarks)}}
    regions = {name: each(draw) for name, draw in draws.items()} | {"special": every(SPECIAL)}
    return Operation(each(typical), regions, **rest)


# mpmath is the oracle in float64.
slow_row = partial(row, size_64=131)

# Each row: typical arguments, and landmarks.
FUNCTIONS = {
    "abs": row(ORDINARY),
    "neg": row(ORDINARY),
    "sign": row(ORDINARY),
    "floor": row(STEPS, "near_halves"),
    "ceil": row(STEPS, "near_halves"),
    "round": row(STEPS, "near_halves"),
    "is_finite": row(ORDINARY, derivative=None),
    "square": row(ORDINARY, "near_sqrt_limits"),
    "one_minus_square": row(ORDINARY, "near_one"),
    "reciprocal": row(ORDINARY),
    "sqrt": row(POSITIVE, "near_one"),
    "rsqrt": row(POSITIVE, "near_one"),
    "cbrt": row(ORDINARY, "near_one"),
    "exp": row(ORDINARY, "near_exp_limits"),
    "expm1": row(OUTSIDE, "near_exp_limits"),
    "exp2": row(ORDINARY, "near_exp2_limits"),
    "exp2m1": row(ORDINARY, "near_exp2_limits"),
    "log": row(POSITIVE, "near_one"),
    "log1p": row(ABOVE_ONE, "near_one"),
    "log2": row(POSITIVE, "near_one"),
    "log2p1": row(INSIDE, "near_one"),
    "logistic": row(ORDINARY, "near_exp_limits"),
    "sin": row(ORDINARY, "near_half_pi"),
    "cos": row(ORDINARY, "near_half_pi"),
    "tan": row(INSIDE, "near_half_pi"),
    "sinpi": row(ORDINARY, "near_halves"),
    "cospi": row(ORDINARY, "near_halves"),
    "tanpi": row(off_whole(-0.3, 0.3), "near_halves"),
    "asin": row(INSIDE, "near_one"),
    "acos": row(INSIDE, "near_one"),
    "atan": row(ORDINARY, "near_one"),
    "asinpi": row(INSIDE, "near_one"),
    "acospi": row(INSIDE, "near_one"),
    "atanpi": row(ORDINARY, "near_one"),
    "sinh": row(OUTSIDE, "near_exp_limits"),
    "cosh": row(ORDINARY, "near_exp_limits"),
    "tanh": row(ORDINARY),
    "asinh": row(ORDINARY, "near_sqrt_limits"),
    "acosh": row(ABOVE_ONE, "near_one", "near_sqrt_limits"),
    "atanh": row(signed(uniform(0.5, 0.8)), "near_one"),
    "erf": slow_row(INSIDE),
    "erfc": slow_row(INSIDE),
    "erf_inv": slow_row(INSIDE, "near_one"),
    "lgamma": slow_row(FAR, "near_gamma_roots", "near_gamma_poles"),
    "digamma": slow_row(FAR, "near_gamma_roots", "near_gamma_poles"),
    "bessel_i0e": slow_row(ORDINARY),
    "bessel_i1e": slow_row(ORDINARY),
}


@harnesses(
    list(FUNCTIONS),
    *usual_grids(FUNCTIONS, "float32", dtypes.FLOAT, in_depth=["exp", "floor", "tanh", "erf", "lgamma"]),
    grid(dtype=["float32"], shape=[(7,)], variant=["eager"]),
    grid(primitive=["exp", "log", "sqrt", "tanh"], dtype=["bfloat16", "float64"], tier="smoke"),
    # A series cut short can be exact in float32.
    grid(
        primitive=["expm1", "log1p", "sin", "atan", "erf", "lgamma", "digamma"],
        dtype=["float64"],
        tier="smoke",
    ),
)
def unary(primitive: str, dtype: str, shape: Shape | None = None) -> Harness:
    return harness_of(primitive, FUNCTIONS[primitive], dtype, shape)


@harnesses("round", grid(dtype=["float32"], tier="smoke"), grid(dtype=dtypes.FLOAT), aspect="to_even")
def round_to_even(dtype: str) -> Harness:
    method = lax.RoundingMethod.TO_NEAREST_EVEN
    fn, oracle = partial(lax.round, rounding_method=method), oracle_of("round", dtype, rounding_method=method)
    return harness_of("round", FUNCTIONS["round"], dtype, fn=fn, oracle=oracle)


@harnesses(
    [
        "cbrt",
        "cos",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log1p",
        "logistic",
        "rsqrt",
        "sin",
        "sqrt",
        "tan",
        "tanh",
    ],
    grid(dtype=["float32"]),
    aspect="highest_accuracy",
)
def highest_accuracy(primitive: str, dtype: str) -> Harness:
    fn = partial(getattr(lax, primitive), accuracy=lax.AccuracyMode.HIGHEST)
    oracle = oracle_of(primitive, dtype, accuracy=lax.AccuracyMode.HIGHEST)
    return harness_of(primitive, FUNCTIONS[primitive], dtype, BASE_SHAPE, fn=fn, oracle=oracle)


# A chunk is every 257th bit pattern: each one spans the domain, and an odd stride varies the last bits.
CHUNKS = 257
PIECE = 2**16


def chunk_patterns(chunk: int) -> dict[str, range]:
    """The chunk's bit patterns in pieces, each named after its band, so that limitations apply as usual."""
    pieces = {}
    for name, band in BANDS.items():
        patterns = band.patterns("float32")[chunk::CHUNKS]
        for number, start in enumerate(range(0, len(patterns), PIECE), 1):
            pieces[f"{name}#{number}"] = patterns[start : start + PIECE]
    return pieces


def _piece(patterns: range, rng: Generator) -> tuple[np.ndarray]:
    bits = np.arange(patterns.start, patterns.stop, patterns.step).astype(np.uint32)
    return (np.resize(bits, PIECE).view(np.float32),)


@harnesses(
    list(FUNCTIONS), grid(dtype=["float32"], chunk=range(CHUNKS), tier="exhaustive"), aspect="exhaustive"
)
def exhaustive(primitive: str, dtype: str, chunk: int) -> Harness:
    base = harness_of(primitive, FUNCTIONS[primitive], dtype, (PIECE,))
    pieces = {name: partial(_piece, patterns) for name, patterns in chunk_patterns(chunk).items()}
    return replace(base, inputs={**pieces, "special": base.inputs["special"]})
