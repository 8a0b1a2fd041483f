"""Changes of type and of precision: convert_element_type, bitcast_convert_type and reduce_precision."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from jax import lax
from numpy.random import Generator

from jax_conformance import Harness, Spec, dtypes, grid, harnesses, oracle_for
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax._judging import judged_by
from jax_conformance.suites.lax.elementwise._operations import BASE_SHAPE, LARGE_SHAPE, Operation, harness_of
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
SIZE = 2051
VARIANTS = ["eager", "vmap", "sharded", "export"]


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


def _operation(draws: dict[str, Draw], **rest: Any) -> Operation:
    regions = {name: each(draw) for name, draw in draws.items()}
    return Operation(regions.pop("typical"), regions, **rest)


def _size(dtype: str) -> int:
    """Enough for every value of a type of up to 16 bits."""
    return 2**16 + 3 if np.dtype(dtype).itemsize == 2 else SIZE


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
    operation = _operation(_sources(dtype, to), size=_size(dtype), size_64=SIZE)
    fn = partial(lax.convert_element_type, new_dtype=to)
    oracle = oracle_for("convert_element_type", dtype, new_dtype=to)
    return harness_of("convert_element_type", operation, dtype, shape, fn=fn, oracle=oracle, returns=Spec(to))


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
    ratio = np.dtype(to).itemsize / np.dtype(dtype).itemsize
    shape = (12, 345, int(ratio)) if ratio > 1 else (12, 345)

    def patterns(rng: Generator) -> tuple[np.ndarray]:
        x = any_bits(rng, int(np.prod(shape)), dtype).reshape(shape)
        # The host's widening would change a NaN's payload, and a backend may flush a subnormal.
        if dtypes.is_inexact(dtype):
            x[~(np.abs(dtypes.widen(x)) >= dtypes.tiny(dtype))] = -0.0
        return (x,)

    fn = partial(lax.bitcast_convert_type, new_dtype=to)
    oracle = oracle_for("bitcast_convert_type", dtype, new_dtype=to)
    return judged_by(oracle, fn, {"any": patterns}, returns=Spec(to))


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
    fn, oracle = partial(lax.reduce_precision, **widths), oracle_for("reduce_precision", dtype, **widths)
    return harness_of("reduce_precision", _operation(draws), dtype, shape, fn=fn, oracle=oracle)
