"""Comparisons, and the operations that choose among their operands: min, max, clamp and select."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from jax_conformance import Harness, dtypes, grid, harnesses, oracle_for
from jax_conformance.suites.lax._grids import Shape
from jax_conformance.suites.lax.elementwise._operations import (
    BASE_SHAPE,
    LARGE_SHAPE,
    Operation,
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


def on_pairs(dtype: str, **rest: Any) -> Operation:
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
            return Operation(each(low, high), regions, **rest)
        case "c":
            tied = parts(among(-np.inf, -1, 1, 2, np.inf))
            return Operation(each(parts(low), parts(high)), {"ties": each(tied, tied)}, **rest)
        case "b":
            return Operation(each(any_bits, any_bits), **rest)
    regions = {"neighbours": _adjacent, "special": each(integer_edges, integer_edges)}
    return Operation(each(any_bits, any_bits), regions, **rest)


COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "eq_to", "lt_to", "le_to")
EXTREMA = ("max", "min")


def _pairwise(name: str, dtype: str) -> Operation:
    return on_pairs(dtype, **({} if name in EXTREMA else {"derivative": None}))


@harnesses(
    [*COMPARISONS, *EXTREMA],
    *usual_grids(
        {name: _pairwise(name, "float32") for name in (*COMPARISONS, *EXTREMA)},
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
    operation = Operation(typical, {} if variant == "grad" else regions)
    return harness_of("clamp", operation, dtype, shape, broadcast)


def _selection(dtype: str, which: str, cases: int, smooth: bool) -> Operation:
    def choice(rng: Generator, size: int, dtype: str) -> np.ndarray:
        return rng.integers(cases, size=size).astype(which)

    def operands(draw: Draw) -> Any:
        return each(choice, *[parts(draw) if dtype in dtypes.COMPLEX else draw] * cases)

    if not dtypes.is_inexact(dtype):
        return Operation(operands(any_bits))
    # A selection made by multiplying with a mask lets a NaN or an infinity through from the other case.
    return Operation(operands(ORDINARY), {} if smooth else {"special": operands(among(*VALUES))})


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
    numbered = oracle_for("select_n", "bool", dtype, dtype)
    reference = numbered.reference
    assert reference is not None
    oracle = replace(numbered, reference=lambda which, on_true, on_false: reference(which, on_false, on_true))
    return harness_of("select", _selection(dtype, "bool", 2, smooth=False), dtype, oracle=oracle)
