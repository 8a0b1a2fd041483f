"""Functions of one real argument, over every band of magnitudes and around their landmarks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from numpy.random import Generator
from scipy import special

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.suites.lax.elementwise import _oracles as oracles
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    SWEEP_SIZE,
    Operation,
    Shape,
    harness_of,
    usual_grids,
)
from jax_conformance.suites.lax.elementwise._oracles import cospi, ln2, pi, sinpi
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
    powers = 2.0 ** np.arange(dtypes.finfo(dtype).nmant + 2)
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


def row(
    reference: Callable[..., Any], ulps: float | None, typical: Draw, *landmarks: str, **rest: Any
) -> Operation:
    draws: dict[str, Draw] = {**BANDS, **{name: LANDMARKS[name] for name in ("near_range_ends", *landmarks)}}
    regions = {name: each(draw) for name, draw in draws.items()} | {"special": every(SPECIAL)}
    return Operation(reference, each(typical), regions, ulps, **rest)


def _digamma(x: np.ndarray) -> np.ndarray:
    """Free at the poles, where the limits from the two sides differ and libraries disagree."""
    return np.ma.masked_where((x <= 0) & (x == np.floor(x)), oracles.digamma(x))


def _lgamma_terms(x: np.ndarray) -> np.ndarray:
    """Left of zero the value is a difference, log|π / sin(πx)| - lgamma(1 - x), and it has roots."""
    return np.where(x < 0, 1 + np.abs(special.gammaln(1 - x)), 0)


def _digamma_terms(x: np.ndarray) -> np.ndarray:
    """The recurrence and the reflection subtract terms of size 1 and log|x|."""
    return 1 + np.where(x < 0, np.log1p(np.abs(x)), 0)


# mpmath is the oracle in float64.
slow_row = partial(row, sizes=(131, SWEEP_SIZE))

# Each row: the reference, ULP (docs/elementwise.md has the reasons), typical arguments, and landmarks.
FUNCTIONS = {
    "abs": row(np.abs, None, ORDINARY),
    "neg": row(np.negative, None, ORDINARY),
    "sign": row(lambda x: np.copysign(np.sign(x), x), None, ORDINARY),
    "floor": row(np.floor, None, STEPS, "near_halves"),
    "ceil": row(np.ceil, None, STEPS, "near_halves"),
    "round": row(oracles.round_away, None, STEPS, "near_halves"),
    "is_finite": row(np.isfinite, None, ORDINARY, derivative=None),
    "square": row(np.square, None, ORDINARY, "near_sqrt_limits"),
    "one_minus_square": row(
        lambda x: (1 - x) * (1 + x), 3, ORDINARY, "near_one", half_ulps=3, signed_zero=False
    ),
    "reciprocal": row(np.reciprocal, 2.5, ORDINARY),
    "sqrt": row(np.sqrt, 2.5, POSITIVE, "near_one"),
    "rsqrt": row(lambda x: 1 / np.sqrt(x), 4, POSITIVE, "near_one"),
    "cbrt": row(np.cbrt, 4, ORDINARY, "near_one"),
    "exp": row(np.exp, 4, ORDINARY, "near_exp_limits"),
    "expm1": row(np.expm1, 4, OUTSIDE, "near_exp_limits"),
    "exp2": row(np.exp2, 4, ORDINARY, "near_exp2_limits"),
    "exp2m1": row(
        lambda x: np.where(x < 1, np.expm1(x * ln2(x)), np.exp2(x) - 1), 4, ORDINARY, "near_exp2_limits"
    ),
    "log": row(np.log, 4, POSITIVE, "near_one"),
    "log1p": row(np.log1p, 4, ABOVE_ONE, "near_one"),
    "log2": row(np.log2, 4, POSITIVE, "near_one"),
    "log2p1": row(lambda x: np.log1p(x) / ln2(x), 4, INSIDE, "near_one"),
    # Documented as an exponential, a sum and a quotient, each of them rounded.
    "logistic": row(special.expit, 6, ORDINARY, "near_exp_limits", half_ulps=3),
    "sin": row(np.sin, 4, ORDINARY, "near_half_pi"),
    "cos": row(np.cos, 4, ORDINARY, "near_half_pi"),
    "tan": row(np.tan, 5, INSIDE, "near_half_pi"),
    "sinpi": row(sinpi, 4, ORDINARY, "near_halves"),
    "cospi": row(cospi, 4, ORDINARY, "near_halves"),
    "tanpi": row(lambda x: sinpi(x) / cospi(x), 5, off_whole(-0.3, 0.3), "near_halves"),
    "asin": row(np.arcsin, 4, INSIDE, "near_one"),
    "acos": row(np.arccos, 4, INSIDE, "near_one"),
    "atan": row(np.arctan, 4, ORDINARY, "near_one"),
    "asinpi": row(lambda x: np.arcsin(x) / pi(x), 4, INSIDE, "near_one"),
    "acospi": row(lambda x: np.arccos(x) / pi(x), 4, INSIDE, "near_one"),
    "atanpi": row(lambda x: np.arctan(x) / pi(x), 4, ORDINARY, "near_one"),
    "sinh": row(np.sinh, 4, OUTSIDE, "near_exp_limits"),
    "cosh": row(np.cosh, 4, ORDINARY, "near_exp_limits"),
    "tanh": row(np.tanh, 4, ORDINARY),
    "asinh": row(np.arcsinh, 4, ORDINARY, "near_sqrt_limits"),
    "acosh": row(np.arccosh, 5, ABOVE_ONE, "near_one", "near_sqrt_limits"),
    "atanh": row(np.arctanh, 4, signed(uniform(0.5, 0.8)), "near_one"),
    "erf": slow_row(oracles.erf, 4, INSIDE),
    "erfc": slow_row(oracles.erfc, 7, INSIDE),
    "erf_inv": slow_row(oracles.erf_inv, 7, INSIDE, "near_one"),
    "lgamma": slow_row(
        oracles.lgamma, 7, FAR, "near_gamma_roots", "near_gamma_poles", scale=_lgamma_terms, signed_zero=False
    ),
    "digamma": slow_row(_digamma, 7, FAR, "near_gamma_roots", "near_gamma_poles", scale=_digamma_terms),
    "bessel_i0e": slow_row(oracles.bessel_i0e, 8, ORDINARY),
    "bessel_i1e": slow_row(oracles.bessel_i1e, 8, ORDINARY),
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
    fn = partial(lax.round, rounding_method=lax.RoundingMethod.TO_NEAREST_EVEN)
    return harness_of("round", replace(FUNCTIONS["round"], reference=np.rint), dtype, fn=fn)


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
    return harness_of(primitive, FUNCTIONS[primitive], dtype, BASE_SHAPE, fn=fn)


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
