"""Comparisons, and the operations that choose among their operands: min, max, clamp and select."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    LARGE_SHAPE,
    Operation,
    Shape,
    broadcast_grids,
    harness_of,
    usual_grids,
)
from jax_conformance.suites.lax.elementwise._regions import (
    ANY_NORMAL,
    ORDINARY,
    SPECIAL,
    Draw,
    among,
    any_bits,
    each,
    every,
    integer_edges,
    neighbours,
    off_whole,
    parts,
    uniform,
)

VALUES = (*SPECIAL, 1, -1)


def _adjacent(rng: Generator, size: int, dtype: str) -> tuple[np.ndarray, ...]:
    """Large integers that differ by at most one, which a comparison in floating point confuses."""
    x = any_bits(rng, size, dtype)
    return x, x + rng.integers(-1, 2, size).astype(dtype)


def on_pairs(reference: Callable[..., Any], dtype: str, **rest: Any) -> Operation:
    low, high = off_whole(0.1, 0.4), off_whole(0.6, 0.9)
    regions: dict[str, Any]
    match dtypes.kind(dtype):
        case "f":
            signed_nan = (*VALUES, -np.nan)
            regions = {
                "any": each(ANY_NORMAL, ANY_NORMAL),
                "neighbours": neighbours,
                "special": every(signed_nan, signed_nan),
            }
            return Operation(reference, each(low, high), regions, **rest)
        case "c":
            tied = parts(among(-np.inf, -1, 1, 2, np.inf))
            return Operation(reference, each(parts(low), parts(high)), {"ties": each(tied, tied)}, **rest)
        case "b":
            return Operation(reference, each(any_bits, any_bits), **rest)
    regions = {"neighbours": _adjacent, "special": each(integer_edges, integer_edges)}
    return Operation(reference, each(any_bits, any_bits), regions, **rest)


def total_rank(x: np.ndarray) -> np.ndarray:
    """Integers in IEEE 754's total order: -NaN, -inf, ..., -0, +0, ..., +inf, +NaN."""
    if x.dtype.kind != "f":
        return x
    magnitude = np.abs(np.where(np.isnan(x), np.nan, x)).view(np.int64)
    return np.where(np.signbit(x), ~magnitude, magnitude)


def _in_total_order(compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: compare(total_rank(x), total_rank(y))


def extremum(wins: Callable[..., Any], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """IEEE 754's maximum and minimum: a NaN wins, and -0 is below +0. Complex values order by parts."""
    chosen = np.where(wins(total_rank(x), total_rank(y)), x, y)
    return np.where(np.isnan(x) | np.isnan(y), np.nan, chosen) if x.dtype.kind == "f" else chosen


COMPARISONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"{name}_to": _in_total_order(getattr(operator, name)) for name in ("eq", "lt", "le")},
}
EXTREMA: dict[str, Callable[..., Any]] = {
    "max": partial(extremum, operator.gt),
    "min": partial(extremum, operator.lt),
}
REFERENCES = COMPARISONS | EXTREMA


def _pairwise(name: str, dtype: str) -> Operation:
    return on_pairs(REFERENCES[name], dtype, **({} if name in EXTREMA else {"derivative": None}))


@harnesses(
    list(REFERENCES),
    *usual_grids(
        {name: _pairwise(name, "float32") for name in REFERENCES},
        "float32",
        dtypes.REAL,
        in_depth=["lt", "max", "min"],
    ),
    *broadcast_grids("float32", primitive=["eq", "le", "max", "min"]),
    grid(primitive=["eq", "ne", "max", "min"], dtype=dtypes.COMPLEX),
    grid(primitive=["lt", "ge", "max", "min"], dtype=["int32", "uint32"], tier="smoke"),
    grid(primitive=["max", "min"], dtype=["complex64"], tier="smoke"),
)
def pairwise(primitive: str, dtype: str, shape: Shape | None = None, broadcast: str | None = None) -> Harness:
    return harness_of(primitive, _pairwise(primitive, dtype), dtype, shape, broadcast)


def _clamp(low: np.ndarray, x: np.ndarray, high: np.ndarray) -> np.ndarray:
    """JAX's formula and StableHLO's differ at a NaN bound, and for x < low where the bounds cross."""
    clamped = np.where(x < low, low, np.where(x > high, high, x))
    free = np.isnan(low) | np.isnan(high) | ((x < low) & (high < low))
    return np.ma.array(clamped, mask=np.broadcast_to(free, clamped.shape))


@harnesses(
    "clamp",
    grid(dtype=["float32"], tier="smoke"),
    grid(dtype=[*dtypes.INTEGER, *dtypes.FLOAT]),
    grid(dtype=["float32"], shape=[(0, 3), (7,), LARGE_SHAPE]),
    grid(dtype=["float32"], shape=[BASE_SHAPE], variant=["eager", "vmap", "grad", "sharded", "export"]),
    grid(
        dtype=["float32"],
        shape=[BASE_SHAPE],
        broadcast=["scalar_first", "scalar_last"],
        variant=["jit", "vmap"],
    ),
    grid(dtype=["float32"], shape=[BASE_SHAPE], variant=["vmap"], vmap_only=[0, 1, 2]),
)
def clamp(dtype: str, variant: str, shape: Shape | None = None, broadcast: str | None = None) -> Harness:
    if dtypes.is_inexact(dtype):
        typical = each(uniform(-1.9, -1.6), off_whole(0.1, 0.3), uniform(1.6, 1.9))
        regions = {"any": each(*[ANY_NORMAL] * 3), "special": every(*[VALUES] * 3)}
    else:
        typical, regions = each(*[any_bits] * 3), {"special": each(*[integer_edges] * 3)}
    operation = Operation(_clamp, typical, {} if variant == "grad" else regions, signed_zero=False)
    return harness_of("clamp", operation, dtype, shape, broadcast)


def _selection(dtype: str, which: str, cases: int, smooth: bool) -> Operation:
    def choice(rng: Generator, size: int, dtype: str) -> np.ndarray:
        return rng.integers(cases, size=size).astype(which)

    def operands(draw: Draw) -> Any:
        return each(choice, *[parts(draw) if dtype in dtypes.COMPLEX else draw] * cases)

    def reference(index: np.ndarray, *values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(
            np.array(values), np.broadcast_to(index, values[0].shape)[None].astype(int), 0
        )[0]

    if not dtypes.is_inexact(dtype):
        return Operation(reference, operands(any_bits))
    # A selection made by multiplying with a mask lets a NaN or an infinity through from the other case.
    return Operation(reference, operands(ORDINARY), {} if smooth else {"special": operands(among(*VALUES))})


@harnesses(
    "select_n",
    grid(dtype=["float32"], which=["int32"], cases=[5], tier="smoke"),
    grid(dtype=dtypes.ALL, which=["bool"], cases=[2]),
    grid(dtype=["float32"], which=["int32"], cases=[1, 2, 3, 4, 17]),
    grid(dtype=["float32"], which=["int8", "uint8", "uint32", "int64"], cases=[3]),
    grid(dtype=["float32"], which=["int8", "uint8"], cases=[128], shape=[BASE_SHAPE], tier="full"),
    grid(dtype=["float32"], which=["int32"], cases=[3], shape=[(0, 3), (7,), LARGE_SHAPE]),
    grid(
        dtype=["float32"],
        which=["int32"],
        cases=[3],
        shape=[BASE_SHAPE],
        broadcast=[None, "scalar_first"],
        variant=["eager", "vmap", "grad", "sharded", "export"],
    ),
    grid(
        dtype=["float32"], which=["int32"], cases=[3], shape=[BASE_SHAPE], variant=["vmap"], vmap_only=[0, 2]
    ),
)
def select_n(
    dtype: str, variant: str, which: str, cases: int, shape: Shape | None = None, broadcast: str | None = None
) -> Harness:
    return harness_of("select_n", _selection(dtype, which, cases, variant == "grad"), dtype, shape, broadcast)


@harnesses("select", grid(dtype=["float32"], tier="smoke"), grid(dtype=["int32", "complex64"]))
def select(dtype: str) -> Harness:
    """The order of its operands is the reverse of select_n's."""
    numbered = _selection(dtype, "bool", 2, smooth=False)
    return harness_of("select", Operation(np.where, numbered.typical, numbered.regions), dtype)
