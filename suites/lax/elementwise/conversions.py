"""Changes of type and of precision: convert_element_type, bitcast_convert_type and reduce_precision."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Spec, dtypes, grid, harnesses
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    LARGE_SHAPE,
    Operation,
    Shape,
    harness_of,
)
from jax_conformance.suites.lax.elementwise._regions import (
    ANY_NORMAL,
    ORDINARY,
    SPECIAL,
    Draw,
    among,
    any_bits,
    any_length,
    binades,
    each,
    integer_edges,
    near,
    parts,
    signed,
)

FLOAT8 = (
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
)
VARIANTS = ["eager", "vmap", "sharded", "export"]


def rounded(x: np.ndarray, mantissa_bits: int, min_exponent: int) -> np.ndarray:
    """To nearest, ties to even, in one step. No exponent is too large."""
    place = np.maximum(np.frexp(x)[1] - 1, min_exponent) - mantissa_bits
    return np.ldexp(np.rint(np.ldexp(x, -place)), place)


def _to_float(x: np.ndarray, dtype: str) -> np.ndarray:
    def to(values: np.ndarray, name: str) -> np.ndarray:
        return rounded(values, dtypes.finfo(name).nmant, dtypes.finfo(name).minexp)

    exact = dtypes.extend(x)
    right = to(exact, dtype)
    # Hardware reaches the narrow types through float32, and the specification does not forbid it.
    free = (right != to(to(exact, "float32"), dtype)) & np.isfinite(x) & (np.dtype(dtype).itemsize < 4)
    # The comparator must see that a value was subnormal before rounding, when a backend may flush it.
    right = np.where(
        (np.abs(exact) < dtypes.tiny(dtype)) & (np.abs(right) == dtypes.tiny(dtype)), exact, right
    )
    overflows = np.abs(right) > dtypes.huge(dtype)
    if "fn" in dtype:
        # These have no infinity: both NaN and saturation are in use.
        free |= overflows
    return np.ma.array(np.where(overflows, np.copysign(np.inf, right), right).astype(np.float64), mask=free)


def _to_integer(x: np.ndarray, dtype: str) -> np.ndarray:
    """Integers wrap. Floats are truncated; NaN and whatever then does not fit are left open."""
    if x.dtype.kind != "f":
        return x.astype(dtype)
    whole, limits = np.trunc(x), ml_dtypes.iinfo(dtype)
    fits = (whole >= limits.min) & (whole < float(limits.max + 1))
    return np.ma.array(np.where(fits, whole, 0).astype(dtype), mask=~fits)


def converted(x: np.ndarray, dtype: str) -> np.ndarray:
    match dtypes.kind(dtype):
        case "b":
            return np.asarray(x != 0)
        case "c":
            # The comparator rounds a float. An integer is rounded here, so that it is rounded once.
            return x.astype(np.complex128 if dtypes.is_inexact(x.dtype) else dtype)
        case "f":
            return _to_float(x.real, dtype)
    return _to_integer(x.real, dtype)


def _ties(mantissa_bits: int, low: int, high: int, rng: Generator, size: int, dtype: str) -> np.ndarray:
    """Midpoints between values of a narrower type with exponents in [low, high), and their neighbours."""
    odd = 2 * rng.integers(2**mantissa_bits, 2 ** (mantissa_bits + 1), size) + 1
    exponents, steps = rng.integers(low, high, size) - mantissa_bits - 1, rng.integers(-1, 2, size)
    if not dtypes.is_inexact(dtype):
        return ((odd << np.maximum(exponents, 0)) * rng.choice([-1, 1], size) + steps).astype(dtype)
    midpoints = np.ldexp(odd, exponents) * rng.choice([-1, 1], size)
    return np.asarray(midpoints + steps * dtypes.spacing(midpoints, dtype))


def _sources(dtype: str, to: str) -> dict[str, Draw]:
    if dtype == "bool" or dtype in FLOAT8:
        return {"typical": any_bits}
    draws: dict[str, Draw]
    if dtypes.is_inexact(dtype):
        draws = {"typical": ORDINARY, "any": any_bits, "special": among(*SPECIAL)}
    else:
        draws = {"typical": any_length, "any": any_bits, "special": integer_edges}
    if dtypes.is_inexact(to):
        info = dtypes.finfo(to)
        low, high = (info.minexp, info.maxexp) if dtypes.is_inexact(dtype) else (0, min(info.maxexp, 64))
        draws["ties"] = partial(_ties, info.nmant, low, high)
        if dtypes.is_inexact(dtype):
            draws["near_range_ends"] = signed(near([dtypes.tiny(to), dtypes.huge(to)]))
    elif dtypes.is_inexact(dtype) and to != "bool":
        bits = ml_dtypes.iinfo(to).bits
        draws["in_range"] = signed(binades(-2, bits))
        draws["near_whole"] = signed(near([*range(1, 9), 2.0 ** (bits - 1), 2.0**bits]))
    return {name: parts(draw) for name, draw in draws.items()} if dtype in dtypes.COMPLEX else draws


def _operation(reference: Any, draws: dict[str, Draw], **rest: Any) -> Operation:
    regions = {name: each(draw) for name, draw in draws.items()}
    return Operation(reference, regions.pop("typical"), regions, **rest)


def _sizes(dtype: str) -> tuple[int, int]:
    """Enough for every value of a type of up to 16 bits."""
    return 2051, 2**16 + 3 if np.dtype(dtype).itemsize == 2 else 2051


COMMON = ("bool", "int8", "int32", "uint32", "int64", *dtypes.FLOAT)


@harnesses(
    "convert_element_type",
    grid(
        dtype=["float32"],
        to=["bfloat16", "float16", "float8_e4m3fn", "int32", "uint32", "bool"],
        tier="smoke",
    ),
    grid(dtype=["int32", "uint32", "int64", "float64", "bfloat16"], to=["float32"], tier="smoke"),
    grid(dtype=COMMON, to=dtypes.REAL),
    grid(dtype=dtypes.REAL, to=COMMON),
    grid(dtype=["float32", "float64", "int32", *dtypes.COMPLEX], to=dtypes.COMPLEX),
    grid(dtype=dtypes.COMPLEX, to=["float32", "float64", "int32"]),
    grid(dtype=FLOAT8, to=["float32", "bfloat16"]),
    grid(dtype=["float32", "bfloat16"], to=FLOAT8),
    grid(dtype=["float32"], to=["bfloat16", "int32"], shape=[(), (0, 3), (15,), LARGE_SHAPE]),
    grid(dtype=["float32"], to=["bfloat16", "int32"], shape=[BASE_SHAPE], variant=VARIANTS),
    grid(dtype=[*dtypes.REAL, *FLOAT8], to=[*dtypes.REAL, *FLOAT8], tier="full"),
)
def convert_element_type(dtype: str, to: str, shape: Shape | None = None) -> Harness:
    operation = _operation(partial(converted, dtype=to), _sources(dtype, to), sizes=_sizes(dtype))
    fn = partial(lax.convert_element_type, new_dtype=to)
    return harness_of("convert_element_type", operation, dtype, shape, fn=fn, returns=Spec(to))


@harnesses(
    "bitcast_convert_type",
    grid(dtype=["float32"], to=["int32", "uint8"], tier="smoke"),
    grid(dtype=["uint8"], to=["float32"], tier="smoke"),
    grid(
        dtype=["uint8", "bfloat16", "float32", "int64"], to=["int8", "uint16", "float16", "int32", "float64"]
    ),
    grid(dtype=["uint8"], to=["float8_e4m3fn", "float8_e5m2"]),
    grid(dtype=["float32"], to=["uint8", "int32", "uint64"], variant=VARIANTS),
    grid(dtype=[*dtypes.INTEGER, *dtypes.FLOAT], to=[*dtypes.INTEGER, *dtypes.FLOAT], tier="full"),
)
def bitcast_convert_type(dtype: str, to: str) -> Harness:
    """A narrower type gains a last axis and a wider one consumes it, least significant part first."""
    ratio = np.dtype(to).itemsize / np.dtype(dtype).itemsize
    shape = (12, 345, int(ratio)) if ratio > 1 else (12, 345)

    def patterns(rng: Generator) -> tuple[np.ndarray]:
        x = any_bits(rng, int(np.prod(shape)), dtype).reshape(shape)
        # The host's widening would change a NaN's payload, and a backend may flush a subnormal.
        if dtypes.is_inexact(dtype):
            x[~(np.abs(dtypes.widen(x)) >= dtypes.tiny(dtype))] = -0.0
        return (x,)

    def reference(x: np.ndarray) -> np.ndarray:
        viewed = np.ascontiguousarray(
            dtypes.cast(x, dtype)[..., None] if ratio < 1 else dtypes.cast(x, dtype)
        ).view(to)
        return viewed[..., 0] if ratio > 1 else viewed

    return Harness(
        partial(lax.bitcast_convert_type, new_dtype=to), {"any": patterns}, reference, returns=Spec(to)
    )


def reduced(x: np.ndarray, dtype: str, exponent_bits: int, mantissa_bits: int) -> np.ndarray:
    """StableHLO's steps: round the mantissa, then overflow or flush what the exponent cannot hold."""
    info = dtypes.finfo(dtype)
    value = rounded(x, min(mantissa_bits, info.nmant), info.minexp)
    if exponent_bits >= info.nexp:
        return value
    bias = 2 ** (exponent_bits - 1) - 1
    value = np.where(np.abs(value) >= 2.0 ** (bias + 1), np.copysign(np.inf, value), value)
    return np.where(np.abs(value) < 2.0 ** (1 - bias), np.copysign(0, value), value)


@harnesses(
    "reduce_precision",
    grid(dtype=["float32"], exponent_bits=[5], mantissa_bits=[10], tier="smoke"),
    grid(dtype=["float32"], exponent_bits=[2, 5, 8, 11], mantissa_bits=[1, 7, 22, 23, 52]),
    grid(dtype=dtypes.FLOAT, exponent_bits=[4, 8], mantissa_bits=[3, 23]),
    grid(dtype=["float32"], exponent_bits=[5], mantissa_bits=[10], shape=[LARGE_SHAPE]),
    grid(dtype=["float32"], exponent_bits=[5], mantissa_bits=[10], shape=[BASE_SHAPE], variant=VARIANTS),
)
def reduce_precision(
    dtype: str, exponent_bits: int, mantissa_bits: int, shape: Shape | None = None
) -> Harness:
    top = min(2 ** (exponent_bits - 1), dtypes.finfo(dtype).maxexp)
    draws: dict[str, Draw] = {
        "typical": ORDINARY,
        "any": ANY_NORMAL,
        "ties": partial(_ties, mantissa_bits, -top, top),
        "near_range_ends": signed(near([2.0 ** (2 - top), 2.0**top])),
        "special": among(*SPECIAL),
    }
    widths: dict[str, Any] = {"exponent_bits": exponent_bits, "mantissa_bits": mantissa_bits}
    operation = _operation(partial(reduced, dtype=dtype, **widths), draws)
    return harness_of("reduce_precision", operation, dtype, shape, fn=partial(lax.reduce_precision, **widths))
